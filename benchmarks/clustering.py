"""The clusterers' defaults on the labelled sets of `reference/suite.py`, beside its peers.

    python benchmarks/clustering.py [given] [views] [counted] [seeds] [whole] [speed=OTHER_CHECKOUT]

A lead is the accuracy less that of the better peer. `counted` needs igraph, which is GPL.
"""

import json
import os
import random
import subprocess
import sys
import warnings
from functools import cache

import numpy as np
from harness import baselines, real_data, report, timed
from scipy.stats import spearmanr
from sklearn.metrics import adjusted_rand_score
from sklearn.neighbors import kneighbors_graph
from sklearn.preprocessing import normalize

import dasksub
from dasksub import clustering_accuracy

baselines()
import suite  # noqa: E402

SETS = suite.NAMES + suite.UNEVEN
GROUPS = {
    "27 sets": suite.NAMES,
    "7 uneven sets": suite.UNEVEN,
    "the half that was tuned on": SETS[::2],
    "the other half": SETS[1::2],
}


@cache
def peers(name):
    _, X, y = suite.load(name)
    return [100 * clustering_accuracy(y, labels) for labels in suite.peers(X, y.max() + 1)]


@cache
def fitted(name, estimator="LRR", counted=False, seed=0):
    """The accuracy, ARI, count, mean stability and verdict of one fit."""
    views, X, y = suite.load(name)
    model = getattr(dasksub, estimator)(None if counted else y.max() + 1, random_state=seed)
    labels = model.fit_predict(X if estimator == "LRR" else views)
    agreement = 100 * clustering_accuracy(y, labels), adjusted_rand_score(y, labels)
    return *agreement, model.n_clusters_, model.stability_.mean(), model.summary()["verdict"]


def leads(estimator):
    for group, names in GROUPS.items():
        found = [fitted(name, estimator)[0] - max(peers(name)) for name in names]
        report(f"{estimator}, {group}", f"lead {np.mean(found):+.1f}, worst {min(found):+.1f}")
    accuracy, _, _, stability, verdict = map(
        np.array, zip(*(fitted(name, estimator) for name in SETS), strict=True)
    )
    report("rank correlation of stability and accuracy", f"{spearmanr(stability, accuracy)[0]:.2f}")
    for word in "clear", "unclear":
        some = accuracy[verdict == word]
        report(
            word,
            f"{len(some)} sets, {some.mean():.0f}% right, {some.min():.0f} to {some.max():.0f}",
        )


def given():
    print("| Data | k | LRR | Stability | k-means | kNN spectral |\n|---|--:|--:|--:|--:|--:|")
    for name in SETS:
        accuracy, _, k, stability, _ = fitted(name)
        others = " | ".join(f"{each:.1f}" for each in peers(name))
        print(f"| `{name}` | {k} | {accuracy:.1f} | {stability:.2f} | {others} |", flush=True)
    leads("LRR")


def views():
    print(*(f"{name} {fitted(name, 'SRMPClustering')[0]:.1f};" for name in SETS))
    leads("SRMPClustering")


def counted():
    import igraph

    rows = {}
    for name in SETS:
        _, X, y = suite.load(name)
        edges = np.column_stack(kneighbors_graph(normalize(X), 10).nonzero())
        random.seed(0)
        leiden = igraph.Graph(len(X), edges).simplify().community_leiden("modularity").membership
        _, ari, k, *_ = fitted(name, counted=True)
        near = [abs(np.log2(each / (y.max() + 1))) <= 1 for each in (k, max(leiden) + 1)]
        rows[name] = ari, adjusted_rand_score(y, leiden), *near
        print(
            f"{name}: {k} of {y.max() + 1}, ARI {ari:.2f}, Leiden {rows[name][1]:.2f}", flush=True
        )
    for group, names in GROUPS.items():
        ari, theirs, near, their_near = np.mean([rows[name] for name in names], axis=0)
        report(group, f"ARI {ari:.3f} ({theirs:.3f}); within twofold {near:.0%} ({their_near:.0%})")


def seeds():
    spreads = [np.ptp([fitted(name, seed=seed)[0] for seed in range(3)]) for name in SETS]
    report(
        "three seeds within 3 points", f"{np.sum(np.less_equal(spreads, 3))} of {len(SETS)} sets"
    )
    for seed in 1, 2:
        for group in "27 sets", "7 uneven sets":
            found = [fitted(name, seed=seed)[0] - max(peers(name)) for name in GROUPS[group]]
            report(f"seed {seed}, {group}", f"lead {np.mean(found):+.1f}, worst {min(found):+.1f}")


def whole():
    """All of MNIST, and Hopkins155 with nothing said of its subspaces."""
    data = real_data("mnist")
    seconds, model = timed(lambda: dasksub.lrr(data["X"], n_clusters=10))
    right, flagged = clustering_accuracy(data["y"], model.labels_), model.outliers_.mean()
    report("mnist", f"{right:.1%} right, {flagged:.2%} flagged, {seconds:.0f} s")
    data, errors = real_data("hopkins155"), []
    for name in {key.partition("/")[0] for key in data}:
        X, y = data[f"{name}/X"], data[f"{name}/labels"]
        fits = (dasksub.lrr(X, n_clusters=k) for k in (len(set(y)), None))
        errors.append([1 - clustering_accuracy(y, model.labels_) for model in fits])
    report("Hopkins155's error", "{:.1%} with k, {:.1%} without".format(*np.mean(errors, axis=0)))


def seconds():
    """Prints the time of each default fit, with whichever dasksub is first on the path."""
    dasksub.lrr(np.random.default_rng(0).random((3000, 20), np.float32), n_clusters=3)
    found = {}
    for name in SETS:
        _, X, y = suite.load(name)
        found[name] = timed(lambda X=X, y=y: dasksub.lrr(X, n_clusters=y.max() + 1))[0]
    print(json.dumps(found))


def speed(other):
    for who, path in ("this checkout", os.environ.get("PYTHONPATH", "")), (other, other):
        command, env = [sys.executable, __file__, "seconds"], os.environ | {"PYTHONPATH": path}
        found = json.loads(subprocess.check_output(command, env=env))
        slowest = max(found, key=found.get)
        report(who, f"{sum(found.values()):.0f} s in all; {slowest} {found[slowest]:.1f} s")


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    parts = {part.__name__: part for part in (given, views, counted, seeds, whole, seconds, speed)}
    for word in sys.argv[1:] or ["given", "views", "counted", "seeds"]:
        name, *arguments = word.split("=")
        parts[name](*arguments)
