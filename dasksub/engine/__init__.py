"""Reduce and map over blocks of rows, on a Dask client or on threads."""
