"""Cluster samples that have three views, then classify corrupted ones and find the corruption."""

import tempfile
from pathlib import Path

import numpy as np
import zarr

import dasksub


def main(folder: Path) -> None:
    # Three sensors, of different sizes and units, that saw the same 3,000 samples.
    store = zarr.create_group(folder / "views.zarr")
    views = []
    for at, (width, unit) in enumerate([(60, 1.0), (80, 1e4), (100, 1e-3)]):
        X, y = dasksub.make_subspaces(3000, width, n_clusters=6, outliers=0, random_state=at)
        views.append(unit * X)
        store.create_array(f"view{at}", data=views[at])

    clustering = dasksub.SRMPClustering().fit(folder / "views.zarr", out=folder / "clusters.zarr")
    accuracy = dasksub.clustering_accuracy(y, clustering.labels_)
    print(f"{clustering.n_clusters_} clusters, {accuracy:.1%} right")

    rng = np.random.default_rng(0)
    gallery, queries = [view[::10] for view in views], [view[5::10].copy() for view in views]
    broken = [rng.random(view.shape) < 0.3 for view in queries]
    for view, where in zip(queries, broken, strict=True):
        view[where] = 30 * view.std() * rng.standard_normal(where.sum())
    for loss in "squared", "welsch":
        classifier = dasksub.SRMPClassifier(loss=loss).fit(gallery, y[::10])
        print(f"{loss} loss, 30% of entries wrong: {classifier.score(queries, y[5::10]):.1%} right")

    codes = dasksub.srmp(gallery, queries, n_nonzero=5, weights=True)
    agreement = np.mean((codes.weights0.values < 0.1) == broken[0])
    print(f"the weights tell wrong entries from sound ones for {agreement:.1%} of the first view")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(scratch))
