"""What `overwrite` keeps and refuses, and what becomes of a result whose store changes."""

import os
import shutil
import tarfile
from pathlib import Path

import numpy as np
import pytest
import xarray as xr
import zarr

import dasksub
from dasksub import InputError
from dasksub.data import staging
from dasksub.engine.checkpoints import current_checkpoint

X, Y = dasksub.make_subspaces(60, 12, n_clusters=3, subspace_dim=2, outliers=0)
MODEL = dasksub.CRC(0.1).fit(X, Y)
QUERIES = xr.DataArray(X, {"weight": ("sample", np.arange(60.0), {"units": "kg"})}, ("sample", "f"))


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def score(out="out", queries=QUERIES):
    return dasksub.score(MODEL, queries, out=out, overwrite=True)


def access(path):
    paths = Path(path), *Path(path).rglob("*")
    return {each: (each.stat().st_mode, each.stat().st_gid) for each in paths}


@pytest.mark.parametrize(
    ("folders", "files", "building"),
    [(0o700, 0o644, 0o700), (0o755, 0o600, 0o700), (0o2770, 0o660, 0o2770)],
)
def test_permissions_are_kept_and_hold_while_the_group_is_built(
    folders, files, building, monkeypatch
):
    MODEL.save("model")
    for path in access("model"):
        os.chown(path, -1, 1234 if os.geteuid() == 0 else -1)
        path.chmod(folders if path.is_dir() else files)
    before, seen, move_in = access("model"), [], staging.move_in

    def watched(built, *arguments):
        seen.append(os.stat(built.url).st_mode & 0o7777)
        move_in(built, *arguments)

    monkeypatch.setattr(staging, "move_in", watched)
    MODEL.save("model", overwrite=True)
    assert access("model") == before
    assert seen == [building]


def test_a_private_empty_folder_stays_private_and_so_does_its_checkpoint():
    os.mkdir("model", 0o700)
    Path("model/.DS_Store").touch()
    with dasksub.checkpoint("model.checkpoint"):
        current_checkpoint().record("digest", 1)
        current_checkpoint().flush()
        assert os.stat("model.checkpoint").st_mode & 0o777 == 0o700
        MODEL.save("model")
    assert os.stat("model").st_mode & 0o777 == 0o700


@pytest.mark.parametrize("name", ["notes.txt", "label/notes.txt", "label/c/plots/0.png"])
def test_an_added_file_stops_overwrite_until_it_is_removed(name):
    score()
    added = Path("out", name)
    added.parent.mkdir(exist_ok=True)
    added.write_text("mine")
    with pytest.raises(InputError, match=f"holds {name}, which dasksub did not write"):
        score()
    added.unlink()
    np.testing.assert_array_equal(score()["label"], Y)


@pytest.mark.parametrize("out", ["out", "memory://overwriting/out"])
@pytest.mark.parametrize("node", ["", "/label", "/weight"])
def test_an_added_attribute_stops_overwrite_until_it_is_removed(node, out):
    score(out)
    attrs = zarr.open(out + node, mode="r+").attrs
    attrs["checked_by"] = "me"
    with pytest.raises(InputError, match="the attribute 'checked_by'"):
        score(out)
    del attrs["checked_by"]
    np.testing.assert_array_equal(score(out)["label"], Y)


def test_litter_and_damage_do_not_stop_overwrite():
    score()
    for name in (
        ".DS_Store",
        "Thumbs.db",
        "label/._zarr.json",
        "label/c/.DS_Store",
        "valid/zarr.json",
    ):
        Path("out", name).write_text("x")
    np.testing.assert_array_equal(score()["label"], Y)
    assert os.listdir() == ["out"]


def test_what_the_first_release_stored_is_replaced_unless_it_was_added_to():
    with tarfile.open(Path(__file__).parent.parent / "formats/format_1.tar.xz") as archive:
        archive.extraction_filter = getattr(tarfile, "data_filter", None)
        archive.extractall()
    MODEL.save("lrr", overwrite=True)
    assert isinstance(dasksub.load("lrr"), dasksub.CRC)
    zarr.open_group("crc", mode="r+").attrs["approved"] = True
    with pytest.raises(InputError, match="the attribute 'approved'"):
        MODEL.save("crc", overwrite=True)


@pytest.mark.parametrize("name", ["label", "weight"])
@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda _: os.rename("out", "moved"), "has been moved"),
        (lambda _: score(queries=QUERIES[::-1]), "has been replaced"),
        (lambda name: os.remove(f"out/{name}/c/0"), "lacks"),
    ],
)
def test_scores_raise_once_their_store_has_changed(change, message, name, anywhere):
    result = score()
    scheduler = anywhere.get if anywhere else "threads"
    assert result[name].compute(scheduler=scheduler).any()
    change(name)
    with pytest.raises(InputError, match=message):
        result[name].compute(scheduler=scheduler)


def test_every_other_lazy_result_raises_once_its_store_has_gone():
    model = dasksub.lrr(X, lam=0.5, n_clusters=3, out="results/lrr")
    codes = dasksub.srmp([X], [X[:5]], n_nonzero=2, out="results/codes")
    features = model.transform(X, out="results/features")
    shutil.move("results", "moved")
    for lazy in model.labels_, model.outlier_scores_, codes["coef"], features:
        with pytest.raises(InputError, match="results"):
            np.asarray(lazy)


@pytest.mark.parametrize("change", ["appended", "made again"])
def test_rows_that_a_user_put_in_a_result_are_not_overwritten(tmp_path, change):
    dasksub.score(MODEL, X, out=tmp_path / "out")
    if change == "appended":
        zarr.open_array(tmp_path / "out/score", mode="r+").append(Y * 1.0)
    else:
        zarr.create_array(tmp_path / "out/score", data=Y * 1.0, overwrite=True)
    with pytest.raises(InputError, match="rows or values of score, which dasksub did not write"):
        dasksub.score(MODEL, X, out=tmp_path / "out", overwrite=True)


def test_an_open_store_is_no_destination(tmp_path):
    with pytest.raises(InputError, match="give a path or a URL, not a LocalStore"):
        dasksub.score(MODEL, X, out=zarr.storage.LocalStore(tmp_path))
