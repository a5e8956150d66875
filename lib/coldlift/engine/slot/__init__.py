"""The steps of one pacing slot."""
