"""Store one small model of each kind, and its answers, as `python -m tests.formats.record`.

Run it once for each new format version. The archives of earlier versions are never rewritten.
"""

import json
import shutil
import tempfile
from pathlib import Path

import numpy as np
from sklearn.pipeline import make_pipeline

import dasksub
from dasksub.data.outputs import FORMAT_VERSION


def fitted_models(images, y):
    models = {
        "lrr": dasksub.LRR(3),
        "lrr_flats": dasksub.LRR(3, affine=True, subspace_dim=2),
        "lrr_l1": dasksub.LRR(3, error="l1", dictionary=images[::2], affinity_power=4),
        "crc": dasksub.CRC(),
        "abscrc": dasksub.AbsCRC(),
        "dsl": dasksub.DSL(),
        "kernel_dsl": dasksub.DSL(kernel="rbf"),
        "srmp_classifier": dasksub.SRMPClassifier(),
        "srmp_clustering": dasksub.SRMPClustering(n_clusters=3),
        "2dlpp_pipeline": make_pipeline(dasksub.TwoDLPP(n_components=2), dasksub.CRC()),
    }
    return {name: model.fit(images, y) for name, model in models.items()}


if __name__ == "__main__":
    archive = Path(__file__).with_name(f"format_{FORMAT_VERSION}.tar.xz")
    assert not archive.exists(), f"{archive.name} is already recorded"
    X, codes = dasksub.make_subspaces(72, 12, n_clusters=3, subspace_dim=2, outliers=0)
    images, y = X.reshape(-1, 3, 4), np.array(["oak", "ash", "elm"])[codes]
    queries = images[1::12]
    with tempfile.TemporaryDirectory() as folder:
        answers = {}
        for name, model in fitted_models(images[::2], y[::2]).items():
            dasksub.save(model, Path(folder, name))
            found = dasksub.score(model, queries)
            answers[name] = {key: found[key].values.tolist() for key in ("label", "score")}
        recorded = {"queries": queries.tolist(), "answers": answers}
        Path(folder, "recorded.json").write_text(json.dumps(recorded))
        shutil.make_archive(str(archive).removesuffix(".tar.xz"), "xztar", folder)
