"""Commands that analyze a warehouse or a log."""
