"""Store one small model of each kind, with its outputs, as `python -m tests.formats.record`.

Run it once for each format version, with the release that first writes it. Never rewrite one.
"""

import shutil
import tempfile
from pathlib import Path

import numpy as np
import scipy.sparse
import xarray as xr
from sklearn.decomposition import PCA
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import Normalizer, StandardScaler

import dasksub
from dasksub.data.outputs import FORMAT_VERSION
from tests.formats.answers import answers_of, queries_for

X, CODES = dasksub.make_subspaces(180, 12, n_clusters=3, subspace_dim=2, outliers=0.05)
IMAGES, NAMES = X.reshape(-1, 3, 4), np.array(["oak", "ash", "elm"])[CODES]
SPARSE = X[:90] * (abs(X[:90]) > np.median(abs(X)))
GROWING = ("scores.zarr", "scores.parquet", "scores.csv")


def unfitted_models(images, version):
    first = {
        "lrr": dasksub.LRR(),
        "lrr_paper": dasksub.LRR(3, lam=0.5, affinity_power=2, outlier_threshold=0.3),
        "lrr_flats": dasksub.LRR(3, affine=True, subspace_dim=2),
        "lrr_l1": dasksub.LRR(3, error="l1", dictionary=images[::2], affinity_power=4),
        "lrr_fro": dasksub.LRR(3, error="fro", max_rank=8),
        "lrr_alm": dasksub.LRR(3, lam=0.5, solver="alm"),
        "crc": dasksub.CRC(),
        "crc_plain": dasksub.CRC(lam=0.01, regularized_residual=False),
        "abscrc": dasksub.AbsCRC(),
        "dsl": dasksub.DSL(),
        "dsl_first": dasksub.DSL(mu=0.1, anchor="first"),
        "rbf_dsl": dasksub.DSL(kernel="rbf"),
        "poly_dsl": dasksub.DSL(kernel="poly"),
        "srmp_classifier": dasksub.SRMPClassifier(),
        "srmp_clustering": dasksub.SRMPClustering(n_clusters=3),
        "views_classifier": dasksub.SRMPClassifier(n_neighbors=25, standardize=True),
        "views_clustering": dasksub.SRMPClustering(n_clusters=3, loss="huber"),
        "2dlpp": dasksub.TwoDLPP(2, project="both"),
        "2dlpp_pipeline": make_pipeline(dasksub.TwoDLPP(n_components=2), dasksub.CRC()),
    }
    second = {
        "crc_weighted": dasksub.CRC(class_weight={"oak": 2.0, "elm": 0.5}, keep_rows=True),
        "dsl_weighted": dasksub.DSL(class_weight={"oak": 3.0}, keep_rows=True),
        "srmp_weighted": dasksub.SRMPClassifier(class_weight={"oak": 3.0}),
        "abscrc_plain": dasksub.AbsCRC(b=0),
        "wide_dsl": dasksub.DSL(keep_rows=True),
        "wide_crc": dasksub.CRC(0.1),
        "wide_srmp": dasksub.SRMPClassifier(5),
        "flat_pipeline": make_pipeline(StandardScaler(), Normalizer(), PCA(8), dasksub.DSL()),
        "gaps_lrr": dasksub.LRR(3, missing="fill"),
        "gaps_crc": dasksub.CRC(keep_rows=True, missing="fill"),
        "gaps_2dlpp": dasksub.TwoDLPP(2, missing="fill"),
        "gaps_srmp": dasksub.SRMPClassifier(standardize=True, missing="fill"),
        "gaps_clustering": dasksub.SRMPClustering(n_clusters=3, missing="fill"),
    }
    return first | second if version > 1 else first


def score_growing(models, queries, out):
    """A result that `test_released.py` appends to."""
    return dasksub.score(models / "dsl", queries, probability=True, out=out, append=True)


def write_outputs(folder, models, queries):
    """One of each kind of group that a job writes, from queries that have a coordinate."""
    labelled = xr.DataArray(queries, {"time": 10 + np.arange(len(queries))}, ("time", "y", "x"))
    dasksub.lrr(IMAGES[::2], out=folder / "lrr")
    dasksub.SRMPClustering(n_clusters=3).fit(IMAGES[::2], out=folder / "srmp_clusters")
    dasksub.score(models["crc"], labelled, top_k=2, out=folder / "scores")
    dasksub.srmp(IMAGES[::6], labelled, n_nonzero=2, weights=True, out=folder / "codes")
    models["2dlpp"].transform(labelled, out=folder / "features")
    dasksub.make_subspaces(60, 6, n_clusters=2, subspace_dim=2, out=folder / "made")
    rows = (f"s{at},{a:.3f},{b:.3f},{NAMES[at]}\n" for at, (a, b) in enumerate(X[:90, :2]))
    table = folder / "table.csv"
    table.write_text("id,length,width,label\n" + "".join(rows))
    dasksub.convert(table, folder / "converted", quiet=True)
    table.unlink()


def write_sparse(out):
    """A converted data set in AnnData's layout, with some samples unlabelled."""
    labels = np.where(np.arange(90) % 10, NAMES[:90], "")
    dasksub.convert(scipy.sparse.csr_array(SPARSE), out, labels=labels, quiet=True)
    return labels


def record(folder):
    gallery, queries, labels = IMAGES[::2], IMAGES[1::10], NAMES[1::10]
    recorded = {"queries": queries, "labels": labels}
    models = unfitted_models(gallery, FORMAT_VERSION)
    for name, model in models.items():
        path = folder / "models" / name
        dasksub.save(model.fit(queries_for(name, gallery), NAMES[::2]), path)
        found = answers_of(dasksub.load(path), name, queries, labels, FORMAT_VERSION)
        recorded |= {f"models/{name}/{key}": value for key, value in found.items()}
    (folder / "outputs").mkdir()
    write_outputs(folder / "outputs", models, queries)
    for output in (folder / "outputs").iterdir():
        for key, array in xr.open_zarr(output).variables.items():
            values = array.values.astype(object) if array.dtype.kind == "T" else array.values
            recorded[f"outputs/{output.name}/{key}"] = np.array(values.tolist())
    recorded |= {"sparse/X": SPARSE, "sparse/y": write_sparse(folder / "sparse")}
    (folder / "growing").mkdir()
    for name in GROWING:
        score_growing(folder / "models", queries[:10], folder / "growing" / name)
    np.savez(folder / "recorded.npz", **recorded)


if __name__ == "__main__":
    archive = Path(__file__).with_name(f"answers_{FORMAT_VERSION}.tar.xz")
    assert not archive.exists(), f"{archive.name} is already recorded"
    with tempfile.TemporaryDirectory() as scratch:
        record(Path(scratch))
        shutil.make_archive(str(archive).removesuffix(".tar.xz"), "xztar", scratch)
