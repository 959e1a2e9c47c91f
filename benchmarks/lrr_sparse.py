"""LRR on sparse and wide data, from AnnData in Zarr, beside its peers. scanpy is optional.

python benchmarks/lrr_sparse.py [--rows 200000 1000000] [--peers-up-to 200000] [--no-real]
"""

import argparse
import importlib.util
import tempfile
import warnings
from pathlib import Path

import anndata
import numpy as np
import pandas as pd
import psutil
import scipy.sparse
import zarr
from harness import data_folder, describe_machine, peak_bytes, real_data, report, timed
from sklearn.cluster import KMeans
from sklearn.decomposition import TruncatedSVD
from sklearn.metrics import adjusted_rand_score

import dasksub
from dasksub.engine.launch import local_client

WORDS, ENTRIES, TOPICS, TOPIC_WORDS, TOPICAL = 20_000, 300, 20, 600, 100
RUN_ROWS = 20_000


def documents(n_rows, rng, vocabularies):
    """A third of each row's words are its topic's, and the rest are drawn from all alike."""
    topics = rng.integers(TOPICS, size=n_rows)
    own = vocabularies[topics[:, None], rng.integers(TOPIC_WORDS, size=(n_rows, TOPICAL))]
    words = np.hstack([own, rng.integers(WORDS, size=(n_rows, ENTRIES - TOPICAL))])
    words = np.sort(words.astype(np.int32)).ravel()
    counts = np.log1p(rng.geometric(0.5, words.size)).astype(np.float32)
    starts = np.arange(0, words.size + 1, ENTRIES, np.int32)
    rows = scipy.sparse.csr_array((counts, words, starts), (n_rows, WORDS))
    rows.sum_duplicates()
    return rows, topics


def write_topics(path, n_rows):
    """An AnnData store, written in runs so that it is never in memory. It gives the topics."""
    rng, truth = np.random.default_rng(0), []
    vocabularies = np.array([rng.choice(WORDS, TOPIC_WORDS, False) for _ in range(TOPICS)])
    names = pd.DataFrame(index=[f"row{at}" for at in range(n_rows)])
    words = pd.DataFrame(index=[f"word{at}" for at in range(WORDS)])
    anndata.AnnData(obs=names, var=words).write_zarr(path)
    group = zarr.open_group(path, use_consolidated=False)
    for start in range(0, n_rows, RUN_ROWS):
        rows, topics = documents(min(RUN_ROWS, n_rows - start), rng, vocabularies)
        truth.append(topics)
        if start:
            anndata.io.sparse_dataset(group["X"]).append(rows)
        else:
            layout = {"chunks": (1 << 19,), "shards": None, "indptr_dtype": np.int64}
            anndata.io.write_elem(group, "X", rows, dataset_kwargs=layout)
    return np.concatenate(truth)


def svd_and_k_means(rows, n_clusters):
    points = TruncatedSVD(100, random_state=0).fit_transform(rows)
    return KMeans(n_clusters, random_state=0).fit_predict(points)


def leiden(rows):
    import scanpy

    cells = anndata.AnnData(scipy.sparse.csr_matrix(rows))
    scanpy.pp.pca(cells, 50)
    scanpy.pp.neighbors(cells)
    scanpy.tl.leiden(cells, flavor="igraph", n_iterations=2, directed=False)
    return cells.obs["leiden"].cat.codes.to_numpy()


def busy_seconds():
    """The processor time of this process and its workers."""
    me = psutil.Process()
    return sum(sum(each.cpu_times()[:2]) for each in (me, *me.children(recursive=True)))


def measured(function):
    """Its seconds, those with its processor time in words, and its result."""
    before = busy_seconds()
    seconds, result = timed(function)
    return seconds, f"{seconds:.1f} s ({busy_seconds() - before:.1f} s of processor time)", result


def planted(folder, client, n_rows, with_peers, with_scanpy):
    print(f"{n_rows:,} x {WORDS:,} with {ENTRIES} entries a row, on 2 workers of 1.5 GB")
    data, out = folder / f"topics{n_rows}.zarr", folder / f"clusters{n_rows}.zarr"
    truth = write_topics(data, n_rows)
    ours, time, model = measured(lambda: dasksub.lrr(data, client=client, out=out))
    right = dasksub.clustering_accuracy(truth, np.asarray(model.labels_))
    report("LRR", f"{time}, {model.n_clusters_} clusters, {model.n_passes_} solver passes")
    report("right", f"{right:.2%}", "99%", right >= 0.99)
    report("the driver's peak so far", f"{peak_bytes() / 1e9:.2f} GB")
    if not with_peers:
        return
    rows = anndata.io.read_elem(zarr.open_group(data, use_consolidated=False)["X"])
    theirs, time, labels = measured(lambda: svd_and_k_means(rows, TOPICS))
    right = dasksub.clustering_accuracy(truth, labels)
    report("TruncatedSVD(100) and KMeans in memory", f"{time}, {right:.2%} right")
    report("LRR is faster by", f"{theirs / ours:.1f}", 5, theirs >= 5 * ours)
    if with_scanpy:
        _, time, labels = measured(lambda: leiden(rows))
        right = dasksub.clustering_accuracy(truth, labels)
        report("scanpy's PCA, neighbours and Leiden", f"{time}, {right:.2%} right")


def compare(title, data, rows, truth, with_scanpy):
    """The ARI of each method, by name."""
    print(title)
    count, scores = len(set(truth)), {}
    methods = {
        "LRR": lambda: dasksub.lrr(data).labels_,
        "LRR, given the count": lambda: dasksub.lrr(data, n_clusters=count).labels_,
        "TruncatedSVD(100) and KMeans, given the count": lambda: svd_and_k_means(rows, count),
    }
    for name, method in (
        methods | ({"Leiden": lambda: leiden(rows)} if with_scanpy else {})
    ).items():
        seconds, labels = timed(method)
        scores[name] = adjusted_rand_score(truth, labels)
        report(name, f"ARI {scores[name]:.3f}, {len(set(labels))} clusters, {seconds:.1f} s")
    return scores


def real(with_scanpy):
    path = data_folder() / "raw/pbmc68k_reduced.zarr"
    cells = anndata.read_zarr(path)
    scores = compare(path.name, path, cells.X, cells.obs["bulk_labels"], with_scanpy)
    if with_scanpy:
        lead = scores["LRR"] - scores["Leiden"]
        report("LRR's lead over Leiden", f"{lead:.3f}", 0, lead >= 0)
    labels = real_data("banking77")
    train = int(labels["n_train"])
    rows = scipy.sparse.load_npz(data_folder() / "banking77_tfidf.npz").tocsr()[:train]
    compare("banking77_tfidf", rows, rows, labels["y"][:train], with_scanpy)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, nargs="*", default=[200_000, 1_000_000])
    parser.add_argument("--peers-up-to", type=int, default=200_000)
    parser.add_argument("--no-real", action="store_true")
    options, with_scanpy = parser.parse_args(), bool(importlib.util.find_spec("scanpy"))
    warnings.filterwarnings("ignore", "Consolidated metadata")
    warnings.simplefilter("ignore", dasksub.UnclearClustersWarning)
    describe_machine()
    if options.rows:
        with tempfile.TemporaryDirectory() as name, local_client(2, memory_limit="1.5GB") as client:
            # Workers load their libraries and compiled loops in their first job.
            write_topics(Path(name, "first.zarr"), 2000)
            dasksub.lrr(Path(name, "first.zarr"), client=client, n_clusters=TOPICS)
            for n_rows in options.rows:
                planted(Path(name), client, n_rows, n_rows <= options.peers_up_to, with_scanpy)
    if not options.no_real:
        real(with_scanpy)
