"""Samples from a union of subspaces, for demonstrations, tests and benchmarks."""

from collections.abc import Iterator

import numpy as np
from numpy.typing import DTypeLike

from dasksub.data.labels import UNLABELLED
from dasksub.data.location import PathLike
from dasksub.data.outputs import Output
from dasksub.data.source import spans

_CHUNK_VALUES = 1 << 22


def _chunks(
    n: int, d: int, k: int, dim: int, noise: float, outliers: float, seed: int, dtype: DTypeLike
) -> Iterator[tuple[slice, np.ndarray, np.ndarray]]:
    rng = np.random.default_rng(seed)
    bases = np.linalg.qr(rng.standard_normal((k, d, dim))).Q.mT / np.sqrt(dim)
    n_inliers = n - round(outliers * n)
    for start, stop in spans(n, max(1, _CHUNK_VALUES // d)):
        index = np.arange(start, stop)
        y = np.where(index < n_inliers, index * k // max(n_inliers, 1), -1).astype(np.int32)
        X = rng.standard_normal((len(y), d)) * (np.where(y < 0, 1, noise) / np.sqrt(d))[:, None]
        for label in np.unique(y[y >= 0]):
            members = y == label
            X[members] += rng.standard_normal((np.count_nonzero(members), dim)) @ bases[label]
        yield slice(start, stop), X.astype(dtype), y


def make_subspaces(
    n_samples: int,
    n_features: int = 128,
    *,
    n_clusters: int = 10,
    subspace_dim: int = 5,
    noise: float = 0.05,
    outliers: float = 0.1,
    dtype: DTypeLike = np.float32,
    random_state: int = 0,
    out: PathLike | None = None,
    overwrite: bool = False,
) -> tuple[np.ndarray, np.ndarray] | None:
    """Samples of about unit length from random subspaces, sorted by class, and their labels.

    `noise` is the length of each sample's Gaussian noise. A share `outliers` of the samples point
    anywhere; they come last, labelled -1. With `out`, the arrays are streamed to that Zarr group
    as `X` and `y`, and nothing is returned. `overwrite` replaces an earlier data set there.
    """
    chunks = _chunks(
        n_samples, n_features, n_clusters, subspace_dim, noise, outliers, random_state, dtype
    )
    if out is None:
        _, samples, labels = zip(*chunks, strict=True)
        return np.concatenate(samples), np.concatenate(labels)
    rows = max(1, _CHUNK_VALUES // n_features)
    with Output(out, "data set", overwrite=overwrite) as output:
        X = output.create("X", (n_samples, n_features), dtype, rows, ("sample", "feature"))
        y = output.create("y", (n_samples,), np.int32, rows, ("sample",), {UNLABELLED: -1})
        for span, values, classes in chunks:
            X[span], y[span] = values, classes
    return None
