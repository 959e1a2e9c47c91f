"""Per-class scores turned into labels, in memory or streamed to Zarr."""
