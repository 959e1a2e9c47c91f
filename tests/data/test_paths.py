"""The path rules of Windows and macOS, applied on this system."""

import ntpath
import os
import posixpath
import unicodedata
from pathlib import Path, PureWindowsPath
from types import SimpleNamespace

import numpy as np
import pytest

import dasksub
from dasksub import InputError
from dasksub.data.location import Location
from tests.stores import write

X, Y = dasksub.make_subspaces(60, 12, n_clusters=3, subspace_dim=2, outliers=0)
MODEL = dasksub.CRC(0.1).fit(X, Y)


def use_rules(monkeypatch, module, **changes):
    monkeypatch.setattr("dasksub.data.paths.rules", SimpleNamespace(**vars(module) | changes))


@pytest.fixture
def windows(tmp_path, monkeypatch):
    """A folder named "C:" stands for the drive."""

    def realpath(path):
        return ntpath.normpath(ntpath.join(r"C:\work", str(path).removeprefix(f"{tmp_path}/")))

    monkeypatch.chdir(tmp_path)
    Path("C:/work").mkdir(parents=True)
    use_rules(monkeypatch, ntpath, realpath=realpath)


@pytest.mark.usefixtures("windows")
@pytest.mark.parametrize(
    ("given", "meant"),
    [
        (r"D:\my data\x.zarr", "D:/my data/x.zarr"),
        (PureWindowsPath("D:/my data/x.zarr"), "D:/my data/x.zarr"),
        ("file:///D:/my%20data/x.zarr", "D:/my data/x.zarr"),
        (r"file://D:\data", "D:/data"),
        ("..\\data\\", "C:/data"),
        (r"\\server\share\x", "//server/share/x"),
        ("file://server/share/x", "//server/share/x"),
    ],
)
def test_windows_paths_become_absolute_with_forward_slashes(given, meant):
    assert Location.of(given).url == meant
    assert Location.of(given).is_local


@pytest.mark.usefixtures("windows")
def test_windows_folders_hold_what_lies_in_them():
    assert Location.of(r"D:\Data").holds(Location.of("d:/data/x"))
    assert Location.of("D:\\").holds(Location.of(r"D:\x"))
    assert not Location.of(r"D:\Data").holds(Location.of(r"E:\Data\x"))
    assert not Location.of(r"D:\Data").holds(Location.of(r"D:\Data2"))
    assert Location.of(r"D:\x").parent.url == "D:/"


@pytest.mark.usefixtures("windows")
def test_an_output_is_written_and_replaced_by_windows_rules():
    write(Path("C:/work/x").absolute(), X)
    for _ in range(2):
        result = dasksub.score(MODEL, "x", out=r"C:\results\out", overwrite=True)
    np.testing.assert_array_equal(result["label"], Y)
    assert os.listdir("C:/results") == ["out"]
    with pytest.raises(InputError, match="the input"):
        dasksub.score(MODEL, "x", out=r"C:\work\x\out")


def test_a_file_url_is_decoded(tmp_path):
    assert Location.of((tmp_path / "my café").as_uri()) == Location.of(tmp_path / "my café")


@pytest.mark.parametrize("out", ["CAFÉ/x", "cafe\u0301", "Café/X/c/new"])
def test_another_spelling_of_the_input_is_no_output_on_macos(tmp_path, monkeypatch, out):
    def stored(path):
        inside = unicodedata.normalize("NFC", str(path).removeprefix(str(tmp_path))).lower()
        return f"{tmp_path}{inside}" if str(path).startswith(str(tmp_path)) else path

    use_rules(
        monkeypatch,
        posixpath,
        exists=lambda path: os.path.exists(stored(path)),
        samefile=lambda one, other: os.path.samefile(stored(one), stored(other)),
    )
    with pytest.raises(InputError, match="the input"):
        dasksub.score(MODEL, write(tmp_path / "café/x", X), out=tmp_path / out, overwrite=True)


def test_names_that_do_not_exist_yet_may_not_differ_only_in_spelling(tmp_path):
    assert Location.of(tmp_path / "Café").holds(Location.of(tmp_path / "cafe\u0301/model"))
    assert not Location.of(tmp_path / "a/b").holds(Location.of(tmp_path / "a"))
