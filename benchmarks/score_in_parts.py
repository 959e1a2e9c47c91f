"""Models that no worker of 1 GB can hold, fitted and scored on two of them."""

import tempfile
from pathlib import Path

import numpy as np
import zarr
from harness import describe_machine, gemm_rate, peak_bytes, report, timed

import dasksub
from dasksub.engine.launch import local_client


def main(client):
    workers, peak, rng = set(client.nthreads()), gemm_rate(np.float64), np.random.default_rng(0)
    for model, n_classes, size, n_queries, passes in [
        (dasksub.AbsCRC(0.01, 0.2), 50, 10_000, 4000, 1),
        (dasksub.CRC(0.01), 60_000, 6, 1500, 2),
    ]:
        y = np.arange(n_classes * size + n_queries) % n_classes
        X = rng.standard_normal((len(y), 128), np.float32)
        X += rng.standard_normal((n_classes, 128), np.float32)[y]
        with tempfile.TemporaryDirectory() as folder:
            gallery, queries, out = (Path(folder, name) for name in ("X", "queries", "out"))
            zarr.create_array(gallery, data=X[n_queries:], chunks=(16384, 128))
            zarr.create_array(queries, data=X[:n_queries], chunks=(1000, 128))
            fitting, _ = timed(
                lambda m=model, g=gallery, y=y[n_queries:]: m.fit(g, y, client=client)
            )
            seconds, result = timed(
                lambda m=model, q=queries, o=out: dasksub.score(m, q, out=o, client=client)
            )
            same = np.mean(result["label"][:200].to_numpy() == model.predict(X[:200]))
        weights = n_classes * size * 128
        report(
            f"{type(model).__name__}, {n_classes:,} x {size:,}, {8 * weights / 1e6:.0f} MB",
            f"fit {fitting:.1f} s; {n_queries / seconds:.0f} queries/s with the sending, "
            f"{2 * passes * weights * n_queries / seconds / peak:.0%} of float64 GEMM; "
            f"{same:.0%} the same as the whole model",
        )
    lost = len(workers - set(client.nthreads()))
    report("workers killed", lost, 0, not lost)
    report("peak of a worker", f"{max(client.run(peak_bytes).values()) / 1e9:.2f} GB")


if __name__ == "__main__":
    describe_machine()
    with local_client(2, "1GB") as client:
        main(client)
