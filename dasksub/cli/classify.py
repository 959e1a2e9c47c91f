"""`dasksub fit` for the classifiers, and `dasksub score`."""
