"""Completing rows that lack some values, by a mixture of low-rank densities."""
