"""LRR's solvers, and the solution that they give."""
