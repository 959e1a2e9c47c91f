"""Low-rank representation."""
