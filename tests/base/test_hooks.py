"""An estimator can be subclassed. `docs/code.md` has a whole method, which the docs' tests run."""

from dataclasses import dataclass

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.pipeline import make_pipeline

import dasksub
from dasksub.base import records
from dasksub.base.scorer import Scorer

X, Y = dasksub.make_subspaces(90, 16, n_clusters=3, subspace_dim=2, outliers=0)


@pytest.mark.parametrize(
    "name", ["LRR", "CRC", "AbsCRC", "DSL", "SRMPClassifier", "SRMPClustering", "TwoDLPP"]
)
def test_a_subclass_with_an_option_of_its_own_is_fitted_saved_and_loaded(name, tmp_path):
    parent, images = getattr(dasksub, name), X.reshape(-1, 4, 4)

    class Noted(parent):
        def __init__(self, note=""):
            super().__init__()
            self.note = note

    Noted("mine").fit(images, Y).save(tmp_path / "m")
    loaded, method = dasksub.load(tmp_path / "m"), "transform" if name == "TwoDLPP" else "predict"
    assert (type(loaded), loaded.note) == (Noted, "mine")
    expected = getattr(parent().fit(images, Y), method)(images)
    assert_array_equal(getattr(loaded, method)(images), expected)


@dataclass(frozen=True)
class FirstFeatures(Scorer):
    n_classes = 3
    extras = {"total": float, "is_positive": bool}  # noqa: RUF012

    def scores(self, rows):
        return rows[:, :3]

    def rank(self, depth, rows):
        extras = {"total": rows.sum(axis=1), "is_positive": rows.sum(axis=1) > 0}
        return super().rank(depth, rows)._replace(extras=extras)


@pytest.mark.parametrize("in_pipeline", [False, True])
def test_a_scorer_adds_columns_of_its_own(in_pipeline, monkeypatch):
    monkeypatch.setattr(dasksub.CRC, "_scorer", lambda self: FirstFeatures())
    first = dasksub.TwoDLPP(2) if in_pipeline else "passthrough"
    model, images = make_pipeline(first, dasksub.CRC(0.1)), X.reshape(-1, 4, 4).copy()
    totals = model.fit(images, Y)[:1].transform(images).reshape(len(X), -1).sum(axis=1)
    images[5, 0, 0] = totals[5] = np.nan
    result = dasksub.score(model, images)
    assert_allclose(result["total"], totals, 1e-5)
    assert_array_equal(result["is_positive"].values, totals > 0, strict=True)


def test_loading_imports_nothing_that_a_model_names(tmp_path):
    class Mine(dasksub.CRC):
        pass

    Mine().fit(X, Y).save(tmp_path / "m")
    del records._estimators[f"{__name__}.{Mine.__qualname__}"]
    with pytest.raises(dasksub.InputError, match=r"Mine is not defined.*import it first"):
        dasksub.load(tmp_path / "m")
