"""100,000 x 20,000 float32 (8 GB) with `max_rank`, on two workers of 2 GB."""

import tempfile
from pathlib import Path

import numpy as np
import zarr
from harness import describe_machine, report, timed
from sklearn.metrics import roc_auc_score

import dasksub
from dasksub.engine.launch import local_client

if __name__ == "__main__":
    describe_machine()
    with tempfile.TemporaryDirectory() as folder, local_client(2, "2GB") as client:
        data, workers = Path(folder, "samples.zarr"), set(client.nthreads())
        dasksub.make_subspaces(100_000, 20_000, out=data)
        seconds, model = timed(lambda: dasksub.lrr(data, client=client, max_rank=100))
        y = np.asarray(zarr.open_array(data / "y", mode="r")[:])
        report("seconds", f"{seconds:.0f}")
        report("share of the squared norm kept", f"{model.row_space_share_:.1%}")
        report("clusters", model.n_clusters_)
        report("accuracy", f"{dasksub.clustering_accuracy(y, model.labels_):.2%}")
        report("outlier AUC", f"{roc_auc_score(y < 0, model.outlier_scores_):.4f}")
        report("workers killed", len(workers - set(client.nthreads())))
