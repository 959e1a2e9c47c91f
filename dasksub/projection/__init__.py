"""Two-dimensional locality preserving projections."""
