import numpy as np
import xarray as xr

import dasksub


def assert_same_clusters(store, expected, **options):
    """The result in the store is the model's, up to the rounding of other blocks."""
    result = xr.open_zarr(store, **options)
    inliers = ~expected.outliers_
    found = result["label"].to_numpy()
    assert dasksub.clustering_accuracy(expected.labels_[inliers], found[inliers]) > 0.999
    np.testing.assert_allclose(result["outlier_score"], expected.outlier_scores_, atol=0.02)
