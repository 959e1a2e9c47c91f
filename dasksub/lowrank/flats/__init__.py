"""Subspaces of a known dimension, fitted to choose and refine a clustering."""
