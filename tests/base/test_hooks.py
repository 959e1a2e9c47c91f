"""An estimator can be subclassed. `docs/code.md` has a whole method, which the docs' tests run."""

import pytest
from numpy.testing import assert_array_equal

import dasksub
from dasksub.base import records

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


def test_loading_imports_nothing_that_a_model_names(tmp_path):
    class Mine(dasksub.CRC):
        pass

    Mine().fit(X, Y).save(tmp_path / "m")
    del records._estimators[f"{__name__}.{Mine.__qualname__}"]
    with pytest.raises(dasksub.InputError, match=r"Mine is not defined.*import it first"):
        dasksub.load(tmp_path / "m")
