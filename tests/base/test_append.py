"""Appending gives what scoring afresh would, from the new rows alone."""

import json
import os
import uuid

import dask.array as da
import numpy as np
import pandas as pd
import pytest
import xarray as xr
import zarr
from hypothesis import given
from hypothesis import strategies as st

import dasksub
from dasksub import CRC, InputError
from dasksub.base import ranks
from dasksub.data import folders
from dasksub.data.checksums import combined, row_checksums
from dasksub.data.location import Location
from tests.classify.textbook import gallery
from tests.stores import write

X, CODES, QUERIES = gallery([30, 5, 12], 12, n_queries=900)
QUERIES[[3, 800], 0] = np.nan
MODEL = CRC(0.1).fit(X, np.array(["ash", "-elm", "oak"])[CODES])

every_kind = pytest.mark.parametrize("out", ["s.zarr", "s.parquet", "s.csv"])


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("dasksub.data.outputs._RUN_VALUES", 1000)


@pytest.fixture
def scored(monkeypatch):
    """The number of rows in each block that this process scores."""
    counts, kernel = [], ranks.rank_block
    monkeypatch.setattr(
        ranks, "rank_block", lambda b, r: counts.append(len(b.rows)) or kernel(b, r)
    )
    return counts


def assert_as_afresh(result, queries, model=MODEL, **options):
    expected = dasksub.score(model, queries, **options)
    xr.testing.assert_allclose(result, expected)
    assert expected.attrs.items() <= result.attrs.items()


def contents():
    return {name: (Location.of(".") / name).read() for name in folders.files_in(Location.of("."))}


@every_kind
def test_only_the_new_rows_are_scored(out, scored, small_blocks):
    store = zarr.open_array(write("q", QUERIES[:450], chunks=(200, 12)), mode="r+")
    dasksub.score(MODEL, "q", out=out, top_k=2)
    for start, stop in (450, 451), (451, 900), (900, 900):
        if stop > start:
            store.append(QUERIES[start:stop])
        scored.clear()
        result = dasksub.score(MODEL, "q", out=out, top_k=2, append=True)
        assert sum(scored) == result.attrs["appended"] == stop - start
        assert_as_afresh(result, "q", top_k=2)
    assert [name for name in sorted(os.listdir()) if name[0] != "."] == ["q", out]


def test_workers_append_to_what_threads_began_with_a_saved_model(client, small_blocks):
    dasksub.score(MODEL, QUERIES[:500], out="s.zarr", append=True)
    MODEL.save("model")
    write("q", QUERIES, chunks=(130, 5))
    assert_as_afresh(dasksub.score("model", "q", out="s.zarr", append=True, client=client), "q")


@pytest.mark.parametrize("out", ["s.zarr", "s.csv"])
def test_a_cube_grows_along_its_first_axis(out):
    days = {"day": pd.date_range("2020-01-01", periods=30)}
    cube = xr.DataArray(da.from_array(QUERIES.reshape(30, 30, 12), 20), days, ("day", "x", "band"))
    dasksub.score(MODEL, cube[:11], out=out, sample_axis=(0, 1))
    with pytest.raises(InputError, match="along their first axis alone"):
        dasksub.score(MODEL, cube[:, :20], out=out, sample_axis=(0, 1), append=True)
    result = dasksub.score(MODEL, cube, out=out, sample_axis=(0, 1), append=True)
    assert_as_afresh(result, cube, sample_axis=(0, 1))


def test_every_view_is_checked():
    views = [QUERIES[:60, 1:6], QUERIES[:60, 6:].copy()]
    model = dasksub.SRMPClassifier(n_nonzero=2).fit([X[:, 1:6], X[:, 6:]], CODES)
    dasksub.score(model, [view[:40] for view in views], out="s.zarr")
    assert_as_afresh(dasksub.score(model, views, out="s.zarr", append=True), views, model)
    views[1][50] = 0
    with pytest.raises(InputError, match="have changed"):
        dasksub.score(model, views, out="s.zarr", append=True)


@every_kind
def test_any_change_but_new_rows_is_refused_before_scoring(out, scored):
    table = pd.DataFrame(QUERIES[:60], [f"q{at}" for at in range(60)])
    dasksub.score(MODEL, table[:40], out=out)
    before, edited = contents(), table.copy()
    edited.iloc[39, 11] = np.nextafter(edited.iloc[39, 11], 9)
    scored.clear()
    for model, queries, options, cause in [
        (MODEL, edited, {}, "some of the first 40 rows of the data have changed"),
        (MODEL, edited[:40], {}, "have changed"),
        (MODEL, table.rename({"q7": "other"}), {}, "the ids or coordinates"),
        (MODEL, table[:39], {}, "it has 40 rows, but the data 39"),
        (CRC(0.2).fit(X, MODEL.classes_[CODES]), table, {}, "another model"),
        (MODEL, table, {"top_k": 2}, r"this job gives .*top_label \(2\)"),
        (MODEL, table, {"overwrite": True}, "not both"),
    ]:
        with pytest.raises(InputError, match=cause):
            dasksub.score(model, queries, out=out, append=True, **options)
    assert (contents(), scored) == (before, [])


def test_what_cannot_be_checked_is_refused():
    with pytest.raises(InputError, match="needs out="):
        dasksub.score(MODEL, QUERIES, append=True)
    own = dasksub.DSL(1.0, kernel=lambda a, b: a @ b.T).fit(X, CODES)
    dasksub.score(own, QUERIES[:5], out="s.zarr", append=True)
    with pytest.raises(InputError, match="code of your own"):
        dasksub.score(own, QUERIES[:9], out="s.zarr", append=True)
    group = json.loads(Location.of("s.zarr/zarr.json").read())
    del group["attributes"]["dasksub"]["origin"]
    Location.of("s.zarr/zarr.json").write(json.dumps(group).encode())
    with pytest.raises(InputError, match="does not record"):
        dasksub.score(MODEL, QUERIES, out="s.zarr", append=True)


class Killed(BaseException):
    """Nothing tidies up after it."""


@pytest.mark.parametrize(
    ("out", "step", "calls"),
    [
        ("s.zarr", "staging.move_in", 0),
        ("s.zarr", "folders.rename", 1),  # with the earlier result set aside
        ("memory://{}/s.zarr", "folders.remove_files", 1),  # with its metadata removed
        ("s.csv", "staging.move_file_in", 0),
    ],
)
def test_a_killed_job_loses_nothing(out, step, calls, monkeypatch, scored):
    out, (module, name) = out.format(uuid.uuid4().hex), step.split(".")
    dasksub.score(MODEL, QUERIES[:500], out=out)
    real, allowed = getattr(getattr(dasksub.data, module), name), iter(range(calls))

    def dying(*arguments):
        if next(allowed, None) is None:
            raise Killed
        return real(*arguments)

    with monkeypatch.context() as patch:
        patch.setattr(f"dasksub.data.{step}", dying)
        with pytest.raises(Killed):
            dasksub.score(MODEL, QUERIES, out=out, append=True)
    scored.clear()
    result = dasksub.score(MODEL, QUERIES, out=out, append=True)
    assert not scored
    assert_as_afresh(result, QUERIES)
    assert not dasksub.data.staging.leftovers(Location.of(out))


@given(st.sampled_from(["u1", "i2", "f4", "f8"]), st.integers(1, 7), st.integers(0, 99), st.data())
def test_a_checksum_follows_the_values_and_their_order_but_not_the_blocks(dtype, width, seed, data):
    rows = np.random.default_rng(seed).permutation(9 * width).reshape(9, width).astype(dtype)
    whole, cut = combined(row_checksums([rows], 0)), data.draw(st.integers(1, 8))
    parts = row_checksums([np.asfortranarray(rows[:cut])], 0), row_checksums([rows[cut:]], cut)
    assert combined([combined(part) for part in parts]) == whole
    flipped = rows.copy()
    flipped.view(np.uint8).flat[data.draw(st.integers(0, rows.nbytes - 1))] ^= 1 << seed % 8
    changes = [flipped, np.roll(rows, cut, 0), -rows]
    assert whole not in [combined(row_checksums([changed], 0)) for changed in changes]


def test_checksums_are_those_that_stored_results_hold():
    assert combined(row_checksums([np.arange(6.0).reshape(3, 2)], 5)) == 0x304455FA01C34D7
