"""Outlier scores from a small model of a sample, which needs no clustering."""
