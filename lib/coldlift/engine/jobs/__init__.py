"""One module for each daily job."""
