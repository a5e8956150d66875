"""The rules of staged trials: grading, admission, stage evaluation and outage detection."""
