"""A million rows from Zarr to Zarr on two workers, against one Dask SVD of the same store."""

import tempfile
from pathlib import Path

import dask
import dask.array as da
import numpy as np
import zarr
from distributed import wait
from harness import describe_machine, gemm_rate, report, timed
from sklearn.metrics import roc_auc_score

import dasksub
from dasksub.engine.launch import local_client

N, D = 1_000_000, 128


def main(folder, client):
    data, out = folder / "samples.zarr", folder / "clusters.zarr"
    # As a user would store it: Zarr's default compression, and chunks of whole rows.
    X, y = dasksub.make_subspaces(N, D)
    zarr.create_array(data, data=X, chunks=(50_000, D))
    del X

    def svd():
        wait(dask.persist(*da.linalg.svd(da.from_zarr(data))))

    def singular_values():
        da.linalg.svd(da.from_zarr(data))[1].compute()

    def fit(**options):
        return dasksub.lrr(data, client=client, out=out, overwrite=True, **options)

    singular_values()
    fit(lam=200 / N, n_clusters=10)
    theirs, _ = timed(svd, 3)
    report(
        "dask.array.linalg.svd", f"{theirs:.1f} s; {timed(singular_values, 3)[0]:.1f} s without U"
    )
    for title, options, allowed in [
        ("lam and k given", {"lam": 200 / N, "n_clusters": 10}, 1),
        ("all defaults", {}, 2),
    ]:
        print(title)
        ours, model = timed(lambda options=options: fit(**options), 3)
        accuracy = dasksub.clustering_accuracy(y, np.asarray(model.labels_))
        auc = roc_auc_score(y < 0, np.asarray(model.outlier_scores_))
        report("seconds", f"{ours:.1f} with {model.n_passes_} solver passes")
        report("share of the SVD's time", f"{ours / theirs:.2f}", allowed, ours <= allowed * theirs)
        report("accuracy", f"{accuracy:.2%}", "99.5%", accuracy >= 0.995)
        report("outlier AUC", f"{auc:.4f}", 0.999, auc >= 0.999)
        report("clusters", model.n_clusters_, 10, model.n_clusters_ == 10)

    print("one more solver pass")
    short, long = (
        timed(lambda tol=tol: fit(lam=200 / N, n_clusters=10, tol=tol), 3) for tol in (0.5, 3e-4)
    )
    seconds = (long[0] - short[0]) / (long[1].n_passes_ - short[1].n_passes_)
    report(
        "seconds", f"{seconds:.2f}, {3 * N * D * D / seconds / gemm_rate():.0%} of the GEMM rate"
    )


if __name__ == "__main__":
    describe_machine()
    with tempfile.TemporaryDirectory() as folder, local_client(2) as client:
        main(Path(folder), client)
