"""2DLPP on up to a million images of 32 x 32, on two workers of 2 GB.

The images are MNIST digits, shifted by up to two pixels, with their own contrast and noise.
Pass "float32" to store them as 4 GB, more than the workers have.
"""

import sys
import tempfile
from pathlib import Path

import numpy as np
import zarr
from harness import describe_machine, real_data, report, timed

import dasksub
from dasksub.engine.launch import local_client

SIZES, CHUNK, K = (250_000, 500_000, 1_000_000), 5000, 5


def write_images(store, n, dtype):
    digits = np.pad(real_data("mnist")["X"], ((0, 0), (4, 4), (4, 4)))
    shifted = np.lib.stride_tricks.sliding_window_view(digits, (32, 32), axis=(1, 2))
    rng = np.random.default_rng(0)
    picks = np.unravel_index(rng.permutation(25 * len(digits))[:n], shifted.shape[:3])
    array = zarr.create_array(store, shape=(n, 32, 32), dtype=dtype, chunks=(CHUNK, 32, 32))
    for start in range(0, n, CHUNK):
        images = shifted[tuple(axis[start : start + CHUNK] for axis in picks)]
        images = images * rng.uniform(0.7, 0.9, (CHUNK, 1, 1)).astype(np.float32)
        images += 16 + 4 * rng.standard_normal(images.shape, np.float32)
        array[start : start + CHUNK] = images.clip(0, 255)


def true_recall(store, graph, n_rows=500):
    """Against a plain float64 search for rows that the fit did not choose."""
    array = zarr.open_array(store, mode="r")
    chosen = np.sort(np.random.default_rng(99).choice(array.shape[0], n_rows, replace=False))
    queries = array.oindex[chosen].reshape(n_rows, -1).astype(float)
    best, where = np.empty((n_rows, 0)), np.empty((n_rows, 0), int)
    for start in range(0, array.shape[0], 4 * CHUNK):
        rows = array[start : start + 4 * CHUNK].reshape(-1, 1024).astype(float)
        numbers = np.arange(start, start + len(rows))
        far = np.where(chosen[:, None] == numbers, np.inf, np.vecdot(rows, rows) / 2)
        best = np.c_[best, far - queries @ rows.T]
        where = np.c_[where, np.broadcast_to(numbers, far.shape)]
        order = best.argpartition(K, axis=1)[:, :K]
        best, where = np.take_along_axis(best, order, 1), np.take_along_axis(where, order, 1)
    return (where[:, :, None] == graph.indices[chosen][:, None, :]).any(axis=2).mean()


def main(folder, client, dtype):
    seconds = []
    for n in (20_000, *SIZES):  # the first warms the workers up
        store = folder / f"{n}.zarr"
        write_images(store, n, dtype)
        model = dasksub.TwoDLPP(8, K, search="approximate")
        seconds.append(timed(lambda m=model, s=store: m.fit(s, client=client))[0])
        report(f"{n:,} images", f"{seconds[-1]:.1f} s, own estimate of recall {model.recall_:.1%}")
    power = np.log(seconds[-1] / seconds[1]) / np.log(SIZES[-1] / SIZES[0])
    report("time grows as n to the power", f"{power:.2f}", "under 1.3", power < 1.3)
    recall = true_recall(store, dasksub.knn_graph(store, K, client=client))
    report("recall", f"{recall:.1%}", "90%", recall >= 0.9)


if __name__ == "__main__":
    describe_machine()
    with tempfile.TemporaryDirectory() as folder, local_client(2, "2GB") as client:
        main(Path(folder), client, sys.argv[1] if sys.argv[1:] else "uint8")
