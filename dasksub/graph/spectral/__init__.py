"""Affinity graphs, their spectra and their cuts."""
