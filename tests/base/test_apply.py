"""Every call with `out=` holds what it returns, keeps coordinates, and resumes."""

import dask
import numpy as np
import pytest
import xarray as xr
from numpy.testing import assert_allclose, assert_array_equal

import dasksub
from dasksub.data.writer import Writer
from tests.stores import write

X, Y = dasksub.make_subspaces(1200, 16, n_clusters=2, subspace_dim=2, outliers=0, dtype=float)
SIGNALS = xr.DataArray(X, {"patient": 100 + np.arange(1200), "gene": np.arange(16.0)})
OPTIONS = {"n_clusters": 2, "lam": 0.05}
pytestmark = pytest.mark.filterwarnings("ignore:Consolidated metadata")


def images():
    return dasksub.TwoDLPP(2, image_shape=(4, 4))


CALLS = {
    "lrr": ("label", lambda data, **out: dasksub.lrr(data, **OPTIONS, **out).labels_),
    "cluster": (
        "label",
        lambda data, **out: dasksub.SRMPClustering(2, max_landmarks=60).fit(data, **out).labels_,
    ),
    "LRR.fit_transform": (
        "X",
        lambda data, **out: dasksub.LRR(**OPTIONS).fit_transform(data, **out),
    ),
    "TwoDLPP.fit_transform": ("X", lambda data, **out: images().fit_transform(data, **out)),
    "score": (
        "score",
        lambda data, **out: dasksub.score(dasksub.CRC(0.1).fit(X, Y), data, **out)["score"],
    ),
    "srmp": ("coef", lambda data, **out: dasksub.srmp(X[::40], data, n_nonzero=2, **out)["coef"]),
}


@pytest.mark.parametrize("call", CALLS)
def test_an_interrupted_call_writes_only_what_is_missing(call, tmp_path, small_blocks, monkeypatch):
    (name, run), data, out = CALLS[call], tmp_path / "x", tmp_path / "out"
    SIGNALS.chunk(patient=200).to_dataset(name="X").to_zarr(data)
    written, real = [], Writer.__call__

    def stop_at_the_third(writer, start, results):
        written.append(start)
        if len(written) == 3:
            raise KeyboardInterrupt
        real(writer, start, results)

    monkeypatch.setattr(Writer, "__call__", stop_at_the_third)
    with dask.config.set(num_workers=1):
        with pytest.raises(KeyboardInterrupt):
            run(data, out=out)
        returned = np.asarray(run(data, out=out))
        assert_allclose(returned, run(data), atol=1e-12)
    assert written[3:]
    assert not set(written[:2]) & set(written[3:])
    stored = xr.open_zarr(out)[name]
    assert_array_equal(stored, returned)
    assert_array_equal(stored["patient"], SIGNALS["patient"])
    assert sorted(path.name for path in tmp_path.iterdir()) == ["out", "x"]


def test_labels_of_another_fit_are_never_joined(tmp_path, small_blocks, monkeypatch):
    with monkeypatch.context() as broken:
        broken.setattr("dasksub.data.staging.move_in", None)
        with pytest.raises(TypeError):
            dasksub.lrr(X, n_clusters=1, lam=0.05, out=tmp_path / "out")
    model = dasksub.lrr(X, **OPTIONS, out=tmp_path / "out")
    assert dasksub.clustering_accuracy(Y, model.labels_) > 0.99


def test_results_in_memory_keep_coordinates_too():
    codes = dasksub.srmp(X[::40], SIGNALS, n_nonzero=2)
    assert codes["support"].dims == ("patient", "atom")
    assert_array_equal(codes["patient"], SIGNALS["patient"])
    parts = dasksub.lrr(X, **OPTIONS).decompose(SIGNALS)
    xr.testing.assert_allclose(parts["clean"] + parts["error"], SIGNALS)


def test_features_may_not_replace_the_fits_dictionary(tmp_path):
    dasksub.TwoDLPP(4, image_shape=(4, 4)).fit_transform(X[::10], out=tmp_path / "atoms")
    model = dasksub.LRR(**OPTIONS, dictionary=tmp_path / "atoms")
    with pytest.raises(dasksub.InputError, match="lies inside the input"):
        model.fit_transform(X, out=tmp_path / "atoms", overwrite=True)


def test_the_fit_of_fit_transform_is_checkpointed(tmp_path, monkeypatch):
    def interrupted(*_):
        raise KeyboardInterrupt

    data, model = write(tmp_path / "x", X), dasksub.LRR(**OPTIONS)
    with monkeypatch.context() as patch:
        patch.setattr(Writer, "__call__", interrupted)
        with pytest.raises(KeyboardInterrupt):
            model.fit_transform(data, out=tmp_path / "out")
    assert list((tmp_path / "out.checkpoint").iterdir())
    model.fit_transform(data, out=tmp_path / "out")
    assert sorted(path.name for path in tmp_path.iterdir()) == ["out", "x"]


def test_a_subclass_never_continues_an_output_that_other_code_began(tmp_path, monkeypatch):
    class Mine(dasksub.CRC):
        pass

    monkeypatch.setattr("dasksub.data.staging.move_in", None)
    with pytest.raises(TypeError):
        dasksub.score(Mine(0.1).fit(X, Y), X, out=tmp_path / "out")
    assert not list(tmp_path.iterdir())
