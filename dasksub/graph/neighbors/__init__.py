"""Nearest neighbours, in memory and over pairs of blocks."""
