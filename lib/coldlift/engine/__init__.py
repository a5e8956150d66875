"""The daily jobs and the slot, on any backend."""
