"""`dasksub fit` for SRMP, and `dasksub cluster`."""
