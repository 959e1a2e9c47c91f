import json
import os
import sys
from pathlib import Path

import numpy as np
import pytest
from click.testing import CliRunner
from numpy.testing import assert_array_equal

import dasksub
from dasksub import InputError
from dasksub.cli import main


@pytest.fixture
def source(tmp_path):
    np.savez(tmp_path / "in.npz", X=np.arange(24.0).reshape(4, 6), y=[1, 2] * 3)
    return tmp_path / "in.npz"


def test_it_prints_what_it_understood(source, tmp_path, capsys):
    dasksub.convert(source, tmp_path / "out.zarr")
    printed = " ".join(capsys.readouterr().out.split())
    for fact in "samples 6", "features 4", "2 class(es) from y", "samples are columns":
        assert fact in printed


def test_the_command_replaces_only_when_told_to(source, tmp_path):
    command = ["convert", str(source), "--out", str(tmp_path / "out.zarr"), "--json"]
    assert json.loads(CliRunner().invoke(main, command).stdout)["samples"] == "6"
    refused = CliRunner().invoke(main, command)
    assert (refused.exit_code, refused.stderr.count("\n")) == (2, 1)
    again = [*command, "--overwrite", "--labels", "none", "--image-shape", "2x3"]
    assert json.loads(CliRunner().invoke(main, again).stdout)["features"] == "2 x 3 (float64)"


@pytest.mark.parametrize("suffix", ["npy", "npz", "mat", "h5", "parquet", "csv", "csv.gz", "xlsx"])
@pytest.mark.parametrize("content", [b"", bytes(range(256))])
def test_a_file_that_is_not_what_it_says_gets_one_line(tmp_path, convert, suffix, content):
    (tmp_path / f"bad.{suffix}").write_bytes(content)
    with pytest.raises(InputError, match=rf"\A[^\n]*bad\.{suffix}[^\n]+\Z"):
        convert(tmp_path / f"bad.{suffix}")


def test_an_option_for_another_format_is_refused(source, convert):
    with pytest.raises(InputError, match=r"--resize\) does not apply"):
        convert(source, resize=(2, 2))


def test_a_missing_library_says_what_to_install(tmp_path, convert, monkeypatch):
    monkeypatch.setitem(sys.modules, "h5py", None)
    monkeypatch.delitem(sys.modules, "dasksub.conversion.readers.hdf5", raising=False)
    (tmp_path / "a.h5").touch()
    with pytest.raises(InputError, match=r"needs h5py: pip install 'dasksub\[convert\]'"):
        convert(tmp_path / "a.h5")


@pytest.fixture
def raw(real_data):
    return Path(os.environ["DASKSUB_DATA"], "raw")


@pytest.mark.parametrize(
    ("name", "shape", "n_classes"),
    [
        ("3Sources.mat", (169, 3560), 6),
        ("BBC4view.mat", (685, 4659), 5),
        ("CFaces_30x45.mat", (190, 1350), 19),
        ("Handwritten_fea.mat", (2000, 216), 10),
        ("ORL_32x32.mat", (400, 1024), 40),
        ("pendigits.tra", (7494, 16), 10),
        ("sat.trn", (4435, 36), 6),
        ("orl_pgm", (30, 112, 92), 3),
    ],
)
def test_public_files_convert_with_no_options(raw, convert, name, shape, n_classes):
    found = convert(raw / name)
    assert found.get("X", found.get("view0")).shape == shape
    assert (len(found["y"]), len(set(found["y"].tolist()))) == (shape[0], n_classes)


def test_public_files_match_their_prepared_copies(raw, real_data, convert):
    def check(found, X, y):
        assert_array_equal(found["X"].reshape(X.shape), X)
        assert dasksub.clustering_accuracy(y, found["y"].ravel().astype(object)) == 1

    for name, copy in ("sonar.csv", "uci_sonar"), ("wdbc.data", "uci_wdbc"):
        check(convert(raw / name), real_data(copy)["X"], real_data(copy)["y"])
    faces, tracks, scene = map(real_data, ("yaleb10_lrr", "hopkins155", "salinas_a"))
    check(convert(raw / "yaleb10.mat", image_shape=(48, 42)), faces["X"] / 255, faces["y"])
    check(convert(raw / "cars1_truth.mat"), tracks["cars1/X"], tracks["cars1/labels"])
    cube = convert(raw / "SalinasA_corrected.mat", labels=raw / "SalinasA_gt.mat")
    check(cube, scene["X"], scene["y"])
