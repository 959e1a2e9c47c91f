"""The data and the calls that `interfaces.py` times."""

import subprocess
import sys
from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path

import numpy as np
import zarr

import dasksub

INTERFACES = ("estimator", "function", "command")
GALLERY_ROWS, N_NONZERO = 256, 5


@dataclass(frozen=True)
class Case:
    """Square images from ten subspaces. Every method but TwoDLPP takes them as flat rows."""

    rows: int = 100_000
    side: int = 8
    dtype: str = "float32"
    chunks: str = "good"
    workers: int = 0

    def samples(self):
        X, y = dasksub.make_subspaces(self.rows, self.side**2, outliers=0, dtype=np.float64)
        if self.dtype == "uint8":
            X = np.rint(np.clip(128 + 40 * self.side * X, 0, 255))
        return X.astype(self.dtype).reshape(-1, self.side, self.side), y

    def chunk_shape(self):
        image = (self.side, self.side)
        image_bytes = self.side**2 * np.dtype(self.dtype).itemsize
        return {
            "good": (min(self.rows, (8 << 20) // image_bytes), *image),
            "tiny": (50, *image),
            "columns": (self.rows, 1, 1),
            "single": (self.rows, *image),
        }[self.chunks]


class Workload:
    """A case's store in `folder`, and the small models and the dictionary that go with it."""

    def __init__(self, case, folder, client=None):
        self.case, self.folder, self.client = case, Path(folder), client
        X, y = case.samples()
        self.data = str(self.folder / "data.zarr")
        group = zarr.create_group(self.data)
        group.create_array("X", data=X, chunks=case.chunk_shape())
        group.create_array("y", data=y)
        step = max(1, case.rows // GALLERY_ROWS)
        self.gallery, self.labels = X[::step].copy(), y[::step]

    def read(self):
        zarr.open_array(f"{self.data}/X", mode="r")[:]

    def calls(self, method):
        """What a user would run, by interface. Each reads the store and writes what it finds."""
        data, on = self.data, {"client": self.client}
        out = on | {"out": str(self.folder / f"{method}.zarr"), "overwrite": True}
        command = partial(self._command, out["out"])
        match method:
            case "LRR":
                return {
                    "estimator": lambda: dasksub.LRR().fit(data, **out),
                    "function": lambda: dasksub.lrr(data, **out),
                    "command": command("lrr", data),
                }
            case "SRMPClustering":
                return {
                    "estimator": lambda: dasksub.SRMPClustering().fit(data, **out),
                    "command": command("cluster", data),
                }
            case "score":
                model = dasksub.load(self._classifier)
                return {
                    "estimator": lambda: model.predict(data, **on),
                    "function": lambda: dasksub.score(self._classifier, data, **out),
                    "command": command("score", self._classifier, data),
                }
            case "transform":
                model = dasksub.load(self._projection)
                return {
                    "estimator": lambda: model.transform(data, **out),
                    "command": command("transform", self._projection, data),
                }
            case "srmp":
                atoms = self.gallery
                return {"function": lambda: dasksub.srmp(atoms, data, n_nonzero=N_NONZERO, **out)}
        name = {"SRMPClassifier": "srmp", "TwoDLPP": "2dlpp"}.get(method, method.lower())
        estimator, labels = getattr(dasksub, method), f"{data}/y"
        return {
            "estimator": lambda: (
                estimator().fit(data, labels, **on).save(out["out"], overwrite=True)
            ),
            "command": command("fit", name, data),
        }

    def _command(self, out, *words):
        workers = ["--workers", str(self.case.workers)] if self.case.workers else []
        words = [*words, "--out", out, "--overwrite", "--quiet", *workers]
        line = [sys.executable, "-m", "dasksub", *words]
        return partial(subprocess.run, line, check=True, stdout=subprocess.DEVNULL)

    @cached_property
    def _classifier(self):
        return self._saved(dasksub.CRC(), "classifier.zarr")

    @cached_property
    def _projection(self):
        return self._saved(dasksub.TwoDLPP(2), "projection.zarr")

    def _saved(self, estimator, name):
        path = str(self.folder / name)
        estimator.fit(self.gallery, self.labels).save(path)
        return path


def calls_in_memory(method, X, y):
    """A method's calls on NumPy arrays, by name."""
    match method:
        case "score":
            return {"score": partial(dasksub.score, dasksub.CRC().fit(X, y), X)}
        case "transform":
            return {"transform": partial(dasksub.TwoDLPP().fit(X).transform, X)}
        case "srmp":
            return {"srmp": partial(dasksub.srmp, X[::2], X, n_nonzero=N_NONZERO)}
    estimator = getattr(dasksub, method)
    calls = {f"{method}.fit": lambda: estimator().fit(X, y)}
    if hasattr(estimator, "predict"):
        calls[f"{method}.predict"] = partial(estimator().fit(X, y).predict, X)
    if method == "LRR":
        calls["lrr"] = partial(dasksub.lrr, X)
    return calls
