"""A whole 2DLPP fit on MNIST from Zarr, against scikit-learn's search for the graph alone."""

import tempfile
from pathlib import Path

import numpy as np
import scipy.linalg
import zarr
from harness import baselines, describe_machine, real_data, report, timed
from sklearn.neighbors import NearestNeighbors

import dasksub

K = 5


def main(store):
    images = real_data("mnist")["X"][:60_000]
    zarr.create_array(store, data=images, chunks=(5000, 28, 28))
    dasksub.TwoDLPP().fit(images[:8000])
    ours, model = timed(lambda: dasksub.TwoDLPP(8, K, search="exact").fit(store), 3)
    report("dasksub, whole fit", f"{ours:.2f} s")

    rows = images.reshape(len(images), -1).astype(np.float32)
    theirs, (distances, _) = timed(lambda: NearestNeighbors(n_neighbors=K).fit(rows).kneighbors())
    report("NearestNeighbors, graph alone", f"{theirs:.1f} s")
    report("speed-up", f"{theirs / ours:.1f}", 3, theirs >= 3 * ours)

    graph = dasksub.knn_graph(store, K)
    same = np.isclose(graph.distances, distances, rtol=1e-5).mean()
    report("distances that agree", f"{same:.4%}", "100%", same == 1)
    expected = baselines().lpp2d(images, graph.heat_kernel(), 8)
    angle = scipy.linalg.subspace_angles(expected, model.components_).max()
    report("angle to the baseline's subspace", f"{angle:.1e}", "1e-6", angle < 1e-6)


if __name__ == "__main__":
    describe_machine()
    with tempfile.TemporaryDirectory() as folder:
        main(Path(folder, "mnist.zarr"))
