"""What LRR chooses: lam, the graph, the clusters and the outliers."""
