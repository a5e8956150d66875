"""The papers' rules, as pure functions on NumPy arrays. "Eq." alone refers to AliBoost."""

RECENT_DAYS = 7  # the length of every recent window
