"""`dasksub convert` and `dasksub plot`."""
