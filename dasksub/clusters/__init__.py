"""From landmarks to clusters: a table of candidate cuts, one score, a count and a verdict."""
