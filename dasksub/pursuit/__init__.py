"""Simultaneous robust matching pursuit: sparse coding, classification and clustering."""
