"""Scores as Parquet or CSV."""

import csv
import os
import stat
import uuid

import fsspec
import numpy as np
import pandas as pd
import pyarrow.parquet
import pytest
import xarray as xr
import zarr
from hypothesis import given
from hypothesis import strategies as st

import dasksub
from dasksub import CRC, InputError
from dasksub.base import ranks
from dasksub.data.location import Location
from dasksub.data.nodes import MARK
from dasksub.data.table_files import CsvTable
from tests.classify.textbook import gallery
from tests.servers import ftp_server

X, CODES, QUERIES = gallery([30, 5, 12], 12, n_queries=700)
QUERIES[3, 0] = np.nan
MODEL = CRC(0.1).fit(X, np.array(["007", "=1+1", 'über, "hund"'])[CODES])
IDS = [f"q{at}" for at in range(700)]

either = pytest.mark.parametrize("out", ["s.parquet", "s.csv"])


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("dasksub.data.outputs._RUN_VALUES", 1000)


def read(path):
    with fsspec.open(path) as file:
        if path.endswith(".parquet"):
            return pd.read_parquet(file)
        return pd.read_csv(file, float_precision="round_trip")


def visible():
    return sorted(name for name in os.listdir() if not name.startswith("."))


@either
def test_a_table_holds_the_ids_and_every_result(out, anywhere, small_blocks):
    queries = xr.Dataset({"X": (("sample", "band"), QUERIES)}, {"id": ("sample", IDS)})
    queries.assign_coords(id=queries["id"].astype(object)).to_zarr(
        "q", consolidated=False, encoding={"X": {"chunks": (100, 12)}}
    )
    result = dasksub.score(MODEL, "q", out=out, top_k=2, client=anywhere)
    expected, table = dasksub.score(MODEL, "q", top_k=2), read(out)
    assert result["id"].chunks
    assert len(result["label"].chunks[0]) > 1
    xr.testing.assert_allclose(result, expected)
    assert result.attrs == expected.attrs
    assert list(table)[:5] == ["id", "label", "score", "margin", "valid"]
    assert list(table)[-4:] == ["top_label_1", "top_label_2", "top_score_1", "top_score_2"]
    assert table["id"].tolist() == IDS
    np.testing.assert_array_equal(table["top_score_2"], result["top_score"][:, 1])
    labels = table["label"].fillna("").str.removeprefix("'" * out.endswith("csv"))
    assert labels.tolist() == expected["label"].values.tolist()
    assert visible() == ["q", out]


@either
def test_a_cube_has_a_row_for_each_place(out):
    coords = {
        "time": pd.date_range("2020-01-01", periods=35, freq="h"),
        "height": (("x", "time"), np.arange(700.0).reshape(20, 35)),
    }
    cube = xr.DataArray(QUERIES.reshape(35, 20, 12), coords, ("time", "x", "band"))
    result = dasksub.score(MODEL, cube, out=out, sample_axis=("time", "x"))
    xr.testing.assert_allclose(result, dasksub.score(MODEL, cube, sample_axis=("time", "x")))
    table, expected = read(out), result.to_dataframe(["time", "x"]).reset_index()
    assert pd.to_datetime(table["time"]).tolist() == expected["time"].tolist()
    for name in "x", "height", "score":
        np.testing.assert_array_equal(table[name], expected[name])


@either
@pytest.mark.parametrize(
    "classes",
    [np.array([2**63, 5], np.uint64), np.array(["2020-01-02", "2021-01-01"], "M8[D]"), [2.0, 7.0]],
    ids=str,
)
def test_labels_keep_their_type(out, classes):
    model = CRC(0.1).fit(X, np.asarray(classes)[CODES % 2])
    found, expected = (dasksub.score(model, QUERIES[:9], out=to)["label"] for to in (out, None))
    np.testing.assert_array_equal(found, expected)
    assert read(out)["sample"].tolist() == list(range(9))


@given(st.lists(st.text("=+-@\uff1d'\"\t\r\n ,;a1é", max_size=4), min_size=1, max_size=8))
def test_text_in_a_csv_is_no_formula_and_reads_back_as_it_was(tmp_path_factory, texts):
    path, cells = Location.of(tmp_path_factory.mktemp("csv") / "t.csv"), np.array(texts, object)
    part, attributes = {texts[0] + "x": cells, "n": np.full(len(texts), -1)}, {MARK: {}}
    CsvTable().write(path, path, [part, part], attributes)
    with open(path.url, newline="", encoding="utf-8") as file:
        rows = list(csv.reader(file))
    assert len(rows) == 1 + 2 * len(texts)
    assert not any(row[0].lstrip().startswith(tuple("=+-@\uff1d")) for row in rows)
    assert not any(row[0].startswith(("\t", "\r")) for row in rows)
    assert {row[1] for row in rows[1:]} == {"-1"}
    for at in 0, 1:
        assert CsvTable().read(path, attributes[MARK], at, part)[texts[0] + "x"].tolist() == texts


@either
def test_overwrite_replaces_only_an_untouched_table_and_keeps_it_private(out):
    first = dasksub.score(MODEL, QUERIES[:9], out=out)
    with pytest.raises(InputError, match="exists"):
        dasksub.score(MODEL, QUERIES, out=out)
    os.chmod(out, 0o600)
    dasksub.score(MODEL, QUERIES[9:20], out=out, overwrite=True)
    assert (len(read(out)), stat.S_IMODE(os.stat(out).st_mode)) == (11, 0o600)
    with pytest.raises(InputError, match="has been replaced"):
        first.load()
    if out.endswith(".csv"):
        with open(out, "a") as file:
            file.write("my note\n")
    else:
        pyarrow.parquet.write_table(pyarrow.parquet.read_table(out), out)
    edited = Location.of(out).read()
    for option in "overwrite", "append":
        with pytest.raises(InputError, match="another program has written to it"):
            dasksub.score(MODEL, QUERIES, out=out, **{option: True})
    assert (Location.of(out).read(), visible()) == (edited, [out])


def test_places_that_are_refused():
    zarr.create_array("q", data=QUERIES)
    os.mkdir("folder.csv")
    Location.of("mine.parquet").write(b"not a table")
    for out, cause in {
        "q/s.csv": "lies inside the input",
        "folder.csv": "is a folder",
        "mine.parquet": "is not a dasksub result",
        "s.xlsx": "ends in .parquet or .csv",
    }.items():
        with pytest.raises(InputError, match=cause):
            dasksub.score(MODEL, "q", out=out, overwrite=True)
    assert visible() == ["folder.csv", "mine.parquet", "q"]


@either
def test_no_group_is_written_under_a_table_s_name(out):
    for write in (
        lambda: dasksub.lrr(X, out=out),
        lambda: dasksub.SRMPClustering().fit(X, out=out),
        lambda: dasksub.srmp(X, X, n_nonzero=1, out=out),
        lambda: dasksub.convert(X, out),
    ):
        with pytest.raises(InputError, match="only `score` writes tables"):
            write()
    assert visible() == []


@either
def test_a_job_that_stops_at_the_last_step_leaves_the_earlier_table_and_resumes(out, monkeypatch):
    dasksub.score(MODEL, QUERIES[:9], out=out)
    with monkeypatch.context() as broken:
        broken.setattr("dasksub.data.staging.move_file_in", None)
        with pytest.raises(TypeError):
            dasksub.score(MODEL, QUERIES, out=out, overwrite=True)
    assert len(read(out)) == 9
    monkeypatch.setattr(ranks, "rank_block", None)
    assert dasksub.score(MODEL, QUERIES, out=out, overwrite=True).attrs["invalid"] == 1
    assert (len(read(out)), visible()) == (700, [out])


@either
def test_a_table_on_an_object_store(out):
    bucket = f"memory://{uuid.uuid4().hex}"
    dasksub.score(MODEL, QUERIES[:9], out=f"{bucket}/{out}")
    result = dasksub.score(MODEL, QUERIES, out=f"{bucket}/{out}", append=True)
    xr.testing.assert_allclose(result, dasksub.score(MODEL, QUERIES))
    assert len(read(f"{bucket}/{out}")) == 700
    names = {path.rpartition("/")[2] for path in fsspec.filesystem("memory").find(bucket)}
    assert names - {".s.csv.dasksub"} == {out}


def test_a_table_on_a_file_server(tmp_path):
    with ftp_server(tmp_path, "ann", "secret") as url:
        options = {"username": "ann", "password": "secret"}
        result = dasksub.score(MODEL, QUERIES[:9], out=f"{url}/s.csv", output_options=options)
        np.testing.assert_array_equal(result["score"], read("s.csv")["score"])
    assert visible() == ["s.csv"]
