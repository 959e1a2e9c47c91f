"""Queries per second from Zarr to Zarr on two workers, against the plain NumPy classifiers.

Name some of the galleries as arguments to run only those.
"""

import os
import sys
import tempfile
from pathlib import Path

import numpy as np
import zarr
from harness import baselines, describe_machine, gemm_rate, real_data, report, timed

import dasksub
from dasksub.classify.collaborative import SmallClasses, TurnedClasses
from dasksub.engine.blas import blas_threads
from dasksub.engine.launch import local_client

LAM, B = 0.01, 0.2
TARGETS = {"CRC": 20, "AbsCRC": 3, "DSL": 2.5}
# Each job gets enough queries for about this many operations.
OPERATIONS = 6e11
BASELINE_ROWS = 500


def subspaces(n_classes, size):
    """With so much noise that many queries are close calls."""
    X, y = dasksub.make_subspaces(
        n_classes * size + 50_000, n_clusters=n_classes, noise=2.0, outliers=0
    )
    order = np.random.default_rng(0).permutation(len(y))
    order = order[np.argsort(y[order], kind="stable")]
    enrolled = np.arange(len(y)) - np.searchsorted(y, y) < size
    queries = np.random.default_rng(1).permutation(order[~enrolled])
    return X[order[enrolled]], y[order[enrolled]], X[queries]


def images(name, enrolled):
    data = real_data(name)
    X = data["X"].reshape(len(data["X"]), -1).astype(np.float32)
    return X[enrolled], data["y"][enrolled], np.delete(X, enrolled, axis=0)


GALLERIES = {
    "target": lambda: subspaces(50, 1000),
    "mnist": lambda: images("mnist", slice(60_000)),
    "yaleb": lambda: images("yaleb_32x32", slice(0, None, 2)),
    "many-classes": lambda: subspaces(10_000, 5),
}


def operations(model):
    """Those of one query's matrix products, as the scorer does them."""
    scorer = model._scorer()
    weights = sum(
        p.weights.size * (1 + isinstance(p, SmallClasses | TurnedClasses)) for p in scorer.pieces
    )
    return 2 * (weights + getattr(scorer.basis, "size", 0))


def throughput(model, queries, client, n_queries):
    """Queries per second, and the labels of the first of them."""
    with tempfile.TemporaryDirectory() as folder:
        data, out = Path(folder, "queries.zarr"), Path(folder, "scores.zarr")
        rows = queries[np.arange(n_queries) % len(queries)]
        zarr.create_array(data, data=rows, chunks=(min(n_queries // 16, 32768), rows.shape[1]))
        dasksub.score(model, rows[:8192], out=out, client=client)  # loads the compiled loops
        seconds, result = timed(
            lambda: dasksub.score(model, data, out=out, client=client, overwrite=True)
        )
        return n_queries / seconds, result["label"][: len(queries)].to_numpy()


def in_batches(predict, queries):
    batches = range(0, len(queries), BASELINE_ROWS)
    return np.concatenate([predict(queries[at : at + BASELINE_ROWS]) for at in batches])


def compare(gallery, client, peak):
    X, y, queries = GALLERIES[gallery]()
    print(f"{gallery}: {X.shape[0]:,} x {X.shape[1]} in {y.max() + 1:,} classes")
    mu = float(X.var(axis=0).sum())
    with blas_threads(os.cpu_count()):
        crc, dsl = baselines().CRC(X, y, LAM), baselines().DSL(X, y, mu)
    contests = [
        (dasksub.CRC(LAM), crc.predict),
        (dasksub.AbsCRC(LAM, B), lambda rows: crc.predict_abs(rows, B)),
        (dasksub.DSL(mu), dsl.predict),
    ]
    for model, reference in contests:
        name = type(model).__name__
        fit_seconds, _ = timed(lambda model=model: model.fit(X, y))
        n_queries = 16 * int(OPERATIONS / operations(model) / 16)
        rate, labels = throughput(model, queries, client, n_queries)
        some = queries[: {"target": 20_000 if name == "DSL" else 5000}.get(gallery, 1500)]
        with blas_threads(os.cpu_count()):
            seconds, expected = timed(lambda f=reference, rows=some: in_batches(f, rows))
            one = timed(lambda model=model: model.predict(queries[:1]), repeats=200)[0]
        ratio, same = rate * seconds / len(some), np.mean(labels[: len(some)] == expected)
        judged = gallery == "target"
        report(
            name,
            f"{rate:,.0f} of {n_queries:,} queries/s, {rate * operations(model) / peak:.0%} of "
            f"GEMM; baseline {len(some) / seconds:,.0f}/s; {ratio:.1f} times; {same:.2%} the same; "
            f"fit {fit_seconds:.1f} s",
            TARGETS[name] if judged else None,
            ratio >= TARGETS[name] and same >= 0.999,
        )
        report(f"{name}, one query", f"{one * 1e3:.2f} ms", "1 ms" if judged else None, one < 1e-3)
        if judged and name == "CRC":
            *larger, _ = subspaces(50, 10_000)
            later, _ = throughput(dasksub.CRC(LAM).fit(*larger), queries, client, n_queries)
            report(
                "CRC, ten times the gallery", f"{later:,.0f}/s", "no slower", later > 0.95 * rate
            )


if __name__ == "__main__":
    describe_machine()
    peak = gemm_rate()
    with local_client(2, "4GB") as client:
        for gallery in sys.argv[1:] or GALLERIES:
            compare(gallery, client, peak)
