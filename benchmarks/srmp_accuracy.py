"""SRMP's accuracy with default options: recovering supports, corrupted faces, and clustering."""

import numpy as np
from harness import real_data, report, timed
from srmp_signals import exact_share, sparse_signals

import dasksub


def recovery():
    print("Exact supports: 3 views, 256 atoms, 8 in use, 30% gross errors")
    for size in 3, 10, 100:
        atoms, signals, truth = sparse_signals(5000, 256, [100, 120, 140], 8, gross=0.3, size=size)
        shares = {
            loss: exact_share(dasksub.srmp(atoms, signals, n_nonzero=8, loss=loss).support, truth)
            for loss in ("welsch", "cauchy", "huber", "squared")
        }
        text = ", ".join(f"{loss} {share:.1%}" for loss, share in shares.items())
        report(f"errors of {size} deviations", text, "welsch 98%", shares["welsch"] >= 0.98)


def faces():
    print("Yale B, trained on even rows, with 30% of each query's pixels replaced by noise")
    data, rng = real_data("yaleb_32x32"), np.random.default_rng(0)
    X, y = data["X"], data["y"]
    noise = rng.integers(256, size=X[1::2].shape)
    queries = np.where(rng.random(noise.shape) < 0.3, noise, X[1::2])
    model = dasksub.SRMPClassifier().fit(X[::2], y[::2])
    seconds, accuracy = timed(lambda: model.score(queries, y[1::2]))
    report("welsch", f"{accuracy:.1%} in {seconds:.1f} s", "96%", accuracy >= 0.96)
    report("welsch, clean queries", f"{model.score(X[1::2], y[1::2]):.1%}")
    squared = dasksub.SRMPClassifier(loss="squared").fit(X[::2], y[::2])
    report("squared", f"{squared.score(queries, y[1::2]):.1%}")


def clustering():
    print("Clustering, with only k given")
    for name, target in ("mv_handwritten", 0.975), ("mv_msrcv1", 0.8), ("mv_bbcsport", 0.965):
        data = real_data(name)
        views = [data[f"view{at}"] for at in range(len(data)) if f"view{at}" in data]
        y = data["y"]
        model = dasksub.SRMPClustering(len(np.unique(y)))
        seconds, _ = timed(lambda model=model, views=views: model.fit(views), 3)
        accuracy = dasksub.clustering_accuracy(y, model.labels_)
        k = dasksub.SRMPClustering().fit(views).n_clusters_
        text = f"{accuracy:.1%} in {seconds:.2f} s; estimates k = {k} of {model.n_clusters}"
        report(name, text, f"{target:.1%}", accuracy >= target)


if __name__ == "__main__":
    recovery()
    faces()
    clustering()
