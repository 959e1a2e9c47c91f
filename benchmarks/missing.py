"""missing="fill" beside scikit-learn's imputers. Name parts to run only those."""

import sys
import tempfile
import time
import warnings
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np
import zarr
from harness import peak_bytes, real_data, report, timed
from lrr_paper import hopkins
from sklearn.impute import KNNImputer, SimpleImputer
from sklearn.metrics import roc_auc_score

import dasksub
from dasksub.engine.launch import local_client

IMPUTERS = SimpleImputer, KNNImputer
# The share of the values that is missing, and the points of accuracy that it may cost on average.
ALLOWED = {0.3: 1, 0.5: 5}
N, D = 1_000_000, 128


def punched(X, share):
    return np.where(np.random.default_rng(0).random(X.shape, np.float32) < share, np.nan, X)


def accuracy(y, model):
    return 100 * dasksub.clustering_accuracy(y, np.asarray(model.labels_))


def load(name):
    data = real_data(name)
    return data["X"].reshape(len(data["y"]), -1), data["y"]


def clustered_sets():
    X, y = load("yale_caltech_rebuilt")
    yield "Yale-Caltech's faces", X[y >= 0], y[y >= 0]
    yield "`salinas_a`", *load("salinas_a")
    yield "`uci_optdigits`", *load("uci_optdigits")
    yield "20 subspaces", *dasksub.make_subspaces(4000, 64, n_clusters=20, outliers=0)


def entries():
    print(
        "| Data | Missing | Whole | Filled | SimpleImputer | KNNImputer | Flagged: whole | filled |"
    )
    found = {share: [] for share in ALLOWED}
    for name, X, y in clustered_sets():
        X, k = X.astype(np.float32), y.max() + 1
        whole = dasksub.lrr(X, n_clusters=k)
        for share, rows in found.items():
            gaps = punched(X, share)
            ours = dasksub.lrr(gaps, n_clusters=k, missing="fill")
            peers = [dasksub.lrr(each().fit_transform(gaps), n_clusters=k) for each in IMPUTERS]
            rows.append([accuracy(y, model) for model in (whole, ours, *peers)])
            cells = [f"{each:.1f}" for each in rows[-1]]
            cells += [f"{model.outliers_.mean():.1%}" for model in (whole, ours)]
            print(f"| {name} | {share:.0%} | {' | '.join(cells)} |", flush=True)
    for share, rows in found.items():
        whole, ours, *peers = np.mean(rows, axis=0)
        most = ALLOWED[share]
        report(f"points lost at {share:.0%}", f"{whole - ours:.1f}", most, whole - ours <= most)
        report("mean accuracy", f"{ours:.1f}", f"over {np.round(peers, 1)}", ours > max(peers))


def tracks():
    """Each track loses its first or its last frames: any number of them up to 30%."""
    rng, errors = np.random.default_rng(0), []
    for X, y in hopkins().values():
        n_frames = X.shape[1] // 2
        frames = np.arange(X.shape[1]) // 2
        lost = rng.integers(int(0.3 * n_frames) + 1, size=(len(X), 1))
        ends = np.where(rng.random((len(X), 1)) < 0.5, frames, n_frames - 1 - frames)
        gaps = np.where(ends < lost, np.nan, X)
        options = {"n_clusters": len(np.unique(y)), "affine": True, "subspace_dim": 3}
        models = [dasksub.lrr(X, **options), dasksub.lrr(gaps, missing="fill", **options)]
        models += [dasksub.lrr(each().fit_transform(gaps), **options) for each in IMPUTERS]
        errors.append([100 - accuracy(y, model) for model in models])
    names = "whole", "filled", *(each.__name__ for each in IMPUTERS)
    for name, each in zip(names, np.transpose(errors), strict=True):
        report(
            f"Hopkins155's error, {name}", f"mean {each.mean():.2f}%, median {np.median(each):.2f}%"
        )


def views():
    data = real_data("mv_handwritten")
    whole, y = [data[f"view{at}"].astype(np.float32) for at in range(6)], data["y"]
    lacking = np.random.default_rng(0).random((6, len(y), 1)) < 1 / 3
    lacking[0, lacking.all(axis=0)] = False
    gaps = [np.where(lacks, np.nan, view) for lacks, view in zip(lacking, whole, strict=True)]
    report("SRMP clustering, whole", f"{accuracy(y, dasksub.SRMPClustering(10).fit(whole)):.1f}")
    ours = accuracy(y, dasksub.SRMPClustering(10, missing="fill").fit(gaps))
    report("a third of the views missing", f"{ours:.1f}", 93, ours >= 93)
    ends = np.cumsum([view.shape[1] for view in whole[:-1]])
    for each in IMPUTERS:
        filled = np.split(each().fit_transform(np.hstack(gaps)), ends, axis=1)
        report(each.__name__, f"{accuracy(y, dasksub.SRMPClustering(10).fit(filled)):.1f}")


def write_store(path, share):
    X, y = dasksub.make_subspaces(N, D)
    zarr.create_array(path, data=punched(X, share), chunks=(50_000, D))
    return y


def processor_seconds(client):
    return time.process_time() + sum(client.run(time.process_time).values())


def fit_store(path, y, missing):
    with local_client(2) as client:
        options = {"client": client, "missing": missing, "overwrite": True}
        options["out"] = path.with_name("clusters.zarr")
        dasksub.lrr(zarr.open_array(path)[::400], **options)  # which loads the compiled loops
        before = processor_seconds(client)
        seconds, model = timed(lambda: dasksub.lrr(path, **options))
        used = processor_seconds(client) - before
        peaks = peak_bytes(), max(client.run(peak_bytes).values())
        auc = roc_auc_score(y < 0, np.asarray(model.outlier_scores_))
        report(
            f"missing={missing!r}",
            f"{seconds:.1f} s, {used:.1f} s of processor time, "
            f"driver {peaks[0] / 1e9:.2f} GB, worker {peaks[1] / 1e9:.2f} GB, "
            f"{model.n_clusters_} clusters, accuracy {accuracy(y, model):.2f}, AUC {auc:.4f}",
        )
    return seconds, used, *peaks


def in_a_new_process(function, *arguments):
    """So that each peak of memory is its own."""
    with ProcessPoolExecutor(1) as pool:
        return pool.submit(function, *arguments).result()


def million():
    found = []
    for share, missing in (0, "error"), (0.2, "fill"):
        with tempfile.TemporaryDirectory() as folder:
            y = in_a_new_process(write_store, path := Path(folder, "samples.zarr"), share)
            found.append(in_a_new_process(fit_store, path, y, missing))
    wall, used, driver, worker = np.divide(found[1], found[0])
    report("times the whole store's time", f"{wall:.1f}; of the processor {used:.1f}", 4, wall <= 4)
    report("times its memory", f"driver {driver:.2f}, worker {worker:.2f}")


if __name__ == "__main__":
    warnings.simplefilter("ignore", dasksub.UnclearClustersWarning)
    parts = {part.__name__: part for part in (entries, tracks, views, million)}
    for name in sys.argv[1:] or parts:
        parts[name]()
