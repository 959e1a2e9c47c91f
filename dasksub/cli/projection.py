"""`dasksub fit` for 2DLPP, and `dasksub transform`."""
