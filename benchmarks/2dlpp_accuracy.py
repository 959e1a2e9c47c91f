"""Recognition by 1-NN: 2DLPP beside the paper's rivals on ORL, and its two scalings on six sets."""

import numpy as np
import scipy.linalg
from harness import real_data, report
from sklearn.decomposition import PCA
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.neighbors import KNeighborsClassifier

import dasksub

# Each class trains on its first so many images, or on every other one.
SPLITS = {
    "orl": 5,
    "cmu_faces": 9,
    "caltech_faces": 5,
    "yaleb_32x32": None,
    "mnist": 300,
    "uci_optdigits": 200,
}


def load(name):
    data = real_data(name)
    X, y = data["X"][:6000], data["y"][:6000]
    rank = np.empty(len(y), int)
    for label in np.unique(y):
        rank[y == label] = np.arange(np.sum(y == label))
    train = rank < SPLITS[name] if SPLITS[name] else rank % 2 == 0
    return X.reshape(-1, 8, 8) if X.ndim == 2 else X, y, train


def accuracy(features, y, train):
    features = features.reshape(len(y), -1).astype(float)
    nearest = KNeighborsClassifier(1, algorithm="brute").fit(features[train], y[train])
    return nearest.score(features[~train], y[~train])


def lpp(points, train):
    """Locality preserving projections of vectors, on the same kind of graph as 2DLPP's."""
    weights, rows = dasksub.knn_graph(points[train]).heat_kernel(), points[train]
    B = rows.T @ (weights.sum(axis=1)[:, None] * rows)
    vectors = scipy.linalg.eigh(B - rows.T @ (weights @ rows), B)[1]
    return points @ (vectors / np.linalg.norm(vectors, axis=0))


def orl():
    X, y, train = load("orl")
    rows = X.reshape(len(X), -1).astype(float)
    points = PCA(160, svd_solver="full").fit(rows[train]).transform(rows)

    def lda(leading):
        return LinearDiscriminantAnalysis().fit(leading[train], y[train]).transform(leading)

    print("ORL, first five images train; each method at its best size on the test images")
    report("raw pixels", f"{accuracy(rows, y, train):.1%}")
    sizes = range(20, 161, 20)
    for name, candidates in {
        "PCA": [points],
        "PCA+LDA": [lda(points[:, :size]) for size in sizes],
        "PCA+LPP": [lpp(points[:, :size], train) for size in sizes],
    }.items():
        best, size = max(
            (accuracy(features[:, :size], y, train), -size)
            for features in candidates
            for size in {*range(10, features.shape[1], 10), features.shape[1]}
        )
        report(name, f"{best:.1%} with {-size} features")
    for size in range(1, 9):
        found = accuracy(dasksub.TwoDLPP(size).fit(X[train]).transform(X), y, train)
        report(f"2DLPP, 112 x {size}", f"{found:.1%}", *(("92%", found >= 0.92) * (size == 8)))


def scalings():
    print("Defaults: raw pixels, scaling='unit', scaling='constraint'")
    for name in SPLITS:
        X, y, train = load(name)
        models = [dasksub.TwoDLPP(scaling=s).fit(X[train]) for s in ("unit", "constraint")]
        found = [accuracy(f, y, train) for f in (X, *(model.transform(X) for model in models))]
        report(name, ", ".join(f"{share:.1%}" for share in found))


if __name__ == "__main__":
    orl()
    scalings()
