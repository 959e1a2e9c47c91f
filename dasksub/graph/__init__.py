"""Nearest neighbours, spectral clustering and the number of clusters."""
