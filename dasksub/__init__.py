"""Subspace learning on Dask and Zarr."""

from importlib import import_module
from typing import Any

__version__ = "0.1.0"

# Names load on first use, so that `import dasksub` and `dasksub --help` are instant.
_HOMES = {
    "AbsCRC": "dasksub.classify.crc",
    "CRC": "dasksub.classify.crc",
    "DSL": "dasksub.classify.dsl",
    "InputError": "dasksub.errors",
    "LRR": "dasksub.lowrank.estimator",
    "NotEnoughMemoryError": "dasksub.errors",
    "SRMPClassifier": "dasksub.pursuit.classifier",
    "SRMPClustering": "dasksub.pursuit.clustering",
    "TwoDLPP": "dasksub.projection.estimator",
    "UnclearClustersWarning": "dasksub.errors",
    "checkpoint": "dasksub.engine.checkpoints",
    "clustering_accuracy": "dasksub.base.accuracy",
    "convert": "dasksub.conversion",
    "knn_graph": "dasksub.graph.neighbors.search",
    "load": "dasksub.base.saving",
    "lrr": "dasksub.lowrank.estimator",
    "make_subspaces": "dasksub.data.synthetic",
    "save": "dasksub.base.saving",
    "score": "dasksub.base.scoring",
    "srmp": "dasksub.pursuit.signals",
}
__all__ = list(_HOMES)


def __getattr__(name: str) -> Any:
    if name == "plot":
        return import_module("dasksub.plot")
    if name not in _HOMES:
        raise AttributeError(f"module 'dasksub' has no attribute {name!r}")
    return getattr(import_module(_HOMES[name]), name)


def __dir__() -> list[str]:
    return sorted([*globals(), *_HOMES])
