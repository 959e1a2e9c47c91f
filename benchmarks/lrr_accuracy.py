"""LRR's defaults, given only k, beside k-means and kNN spectral clustering.

Name data sets to run only those.
"""

import re
import sys
import warnings

import numpy as np
from harness import real_data, timed
from sklearn.cluster import KMeans, SpectralClustering
from sklearn.metrics import roc_auc_score

import dasksub

REAL = (
    "yale_caltech_rebuilt yaleb10_lrr mnist orl salinas_a yaleb_32x32 cmu_faces caltech_faces "
    "mv_handwritten mv_msrcv1 mv_bbcsport uci_sonar uci_ionosphere uci_wdbc uci_wine "
    "uci_pendigits uci_letter uci_optdigits"
)
TARGETS = {"yale_caltech_rebuilt": 97, "yaleb10_lrr": 95, "mnist": 70, "orl": 84, "salinas_a": 85}
# scikit-learn's spectral clustering gets a sample of this many rows, as it cannot take more.
PEER_ROWS = 10_000


def load(name):
    data = real_data(name)
    views = [data[key] for key in sorted(data) if re.fullmatch(r"X|view\d+", key)]
    return np.hstack([view.reshape(len(view), -1) for view in views]), data["y"]


def labelled_pixels():
    X, y = load("salinas_a")
    return X[y >= 0], y[y >= 0]


def uneven():
    X, y = dasksub.make_subspaces(25_000, 64, n_clusters=5, outliers=0)
    kept = np.arange(len(y)) % 5000 < np.array([5000, 1500, 500, 150, 50])[y]
    return X[kept], y[kept]


MADE = {
    "salinas_a_labelled": labelled_pixels,
    "dependent": lambda: dasksub.make_subspaces(5000, 20, n_clusters=10, outliers=0),
    "uneven": uneven,
    "100_clusters": lambda: dasksub.make_subspaces(10_000, 128, n_clusters=100, subspace_dim=3),
    "no_outliers": lambda: dasksub.make_subspaces(5000, 128, outliers=0),
}


def peers(X, y, k):
    """The peers are spared the outliers and the unlabelled rows."""
    rows = np.random.default_rng(0).permutation(np.flatnonzero(y >= 0))[:PEER_ROWS]
    spectral = SpectralClustering(k, affinity="nearest_neighbors", random_state=0)
    with warnings.catch_warnings(action="ignore"):
        for peer in spectral, KMeans(k, n_init=3, random_state=0):
            yield 100 * dasksub.clustering_accuracy(
                y[rows], peer.fit_predict(X[rows].astype(float))
            )


def main(names):
    print("| Data | Shape | k | LRR | kNN spectral | k-means | Flagged | AUC | Seconds | Missed |")
    print("|---|---|--:|--:|--:|--:|--:|--:|--:|---|")
    for name in names:
        X, y = MADE[name]() if name in MADE else load(name)
        k = len(np.unique(y[y >= 0]))
        seconds, model = timed(lambda X=X, k=k: dasksub.lrr(X, n_clusters=k))
        ours = 100 * dasksub.clustering_accuracy(y, model.labels_)
        spectral, kmeans = peers(X, y, k)
        # In the hyperspectral scene -1 means unlabelled; elsewhere it marks an outlier.
        has_outliers = (y < 0).any() and name != "salinas_a"
        auc = f"{roc_auc_score(y < 0, model.outlier_scores_):.4f}" if has_outliers else ""
        target = max(TARGETS.get(name, 0), spectral - 1)
        print(
            f"| `{name}` | {len(X):,} x {X.shape[1]:,} | {k} | {ours:.1f} | {spectral:.1f} | "
            f"{kmeans:.1f} | {model.outliers_.mean():.1%} | {auc} | {seconds:.1f} | "
            f"{'' if ours >= target else f'{target:.1f}'} |",
            flush=True,
        )


if __name__ == "__main__":
    main(sys.argv[1:] or [*REAL.split(), *MADE])
