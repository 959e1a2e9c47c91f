"""Inputs and outputs on web servers, FTP servers and fsspec's other file systems."""

import asyncio
import base64

import numpy as np
import pytest
import xarray as xr
import zarr
from distributed import Client
from zarr.storage import ZipStore

import dasksub
from dasksub import InputError
from dasksub.data.location import Location
from tests.servers import ftp_server, web_server
from tests.stores import read_all, write

X, Y = dasksub.make_subspaces(60, 12, n_clusters=3, subspace_dim=2, outliers=0)
MODEL = dasksub.CRC(0.1).fit(X, Y)
LOGIN = {"username": "me", "password": "hunter2"}


def publish(path, **options):
    xr.Dataset({"bands": (("sample", "band"), X)}).to_zarr(path, **options)


@pytest.mark.filterwarnings("ignore:Consolidated metadata")
@pytest.mark.parametrize("zarr_format", [2, 3])
@pytest.mark.parametrize("listing", [200, 403, 404])
def test_a_consolidated_group_needs_no_listing(tmp_path, listing, zarr_format):
    publish(tmp_path / "g", zarr_format=zarr_format, consolidated=True)
    with web_server(tmp_path, listing) as url:
        np.testing.assert_array_equal(read_all(f"{url}/g"), X)


@pytest.mark.parametrize(("listing", "cause"), [(403, "cannot list .*403"), (404, "are listed")])
def test_a_group_that_cannot_be_listed_is_read_by_the_arrays_name(tmp_path, listing, cause):
    publish(tmp_path / "g", consolidated=False)
    with web_server(tmp_path, listing) as url:
        with pytest.raises(InputError, match=f"{cause}.*dd the array's name"):
            read_all(f"{url}/g")
        np.testing.assert_array_equal(read_all(f"{url}/g/bands"), X)


def test_input_and_output_have_options_of_their_own(tmp_path, client):
    write(tmp_path / "x", X)
    (tmp_path / "ftp").mkdir()
    with (
        web_server(tmp_path, token="open") as web,
        ftp_server(tmp_path / "ftp", *LOGIN.values()) as ftp,
    ):
        job = {"model": MODEL, "queries": f"{web}/x", "out": f"{ftp}/out", "client": client}
        with pytest.raises(InputError, match="the output's as output_options"):
            dasksub.score(**job, storage_options=LOGIN)
        options = {"storage_options": {"headers": {"Token": "open"}}, "output_options": LOGIN}
        np.testing.assert_array_equal(dasksub.score(**job, **options)["label"], Y)


def test_an_ftp_server_takes_results_and_replaces_them(tmp_path):
    with ftp_server(tmp_path, *LOGIN.values()) as url:
        out = url.replace("//", "//me:hunter2@") + "/new/out[1]"
        dasksub.TwoDLPP(1, image_shape=(3, 4)).fit(X).save(out)
        with pytest.raises(InputError, match="exists") as refusal:
            MODEL.save(out)
        assert "hunter2" not in str(refusal.value)
        MODEL.save(out, overwrite=True)
        np.testing.assert_array_equal(dasksub.load(out).predict(X), Y)
        with pytest.raises(InputError, match="530"):
            MODEL.save(out.replace("hunter2", "wrong"))
    assert [path.name for path in (tmp_path / "new").iterdir()] == ["out[1]"]


@pytest.mark.parametrize("scheme", ["local://", "file://", "memory://"])
def test_other_schemes_take_outputs_and_brackets_are_no_pattern(tmp_path, scheme):
    for name in "out1", "out[1]", "out[1]":
        dasksub.score(MODEL, X, out=f"{scheme}{tmp_path}/new/{name}", overwrite=True)
    filesystem, path = Location.of(f"{scheme}{tmp_path}/new").filesystem()
    assert sorted(filesystem.ls(path, False)) == [f"{path}/out1", f"{path}/out[1]"]
    assert len(filesystem.find(f"{path}/out1")) == len(filesystem.find(f"{path}/out[1]"))


@pytest.mark.parametrize("url", ["reference://", "reference://bands"])
def test_references_are_read_on_workers(tmp_path, anywhere, url):
    publish(tmp_path / "g", zarr_format=2, consolidated=False)
    references = {
        str(file.relative_to(tmp_path / "g")): "base64:"
        + base64.b64encode(file.read_bytes()).decode()
        for file in (tmp_path / "g").rglob("*")
        if file.is_file()
    }
    options = {"fo": references, "remote_protocol": "memory"}
    np.testing.assert_array_equal(read_all(url, anywhere, storage_options=options), X)


def test_a_relative_zip_store_is_read_by_workers_in_another_folder(tmp_path, client, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with ZipStore("x.zip", mode="w") as store:
        zarr.create_array(store, name="inner", data=X)
    with ZipStore("x.zip", mode="r") as store:
        array = zarr.open_array(store, path="inner", mode="r")
        np.testing.assert_array_equal(read_all(array, client), X)


def test_an_azure_container_is_not_taken_for_a_password():
    one, other = (Location.of(f"abfss://{name}@account.example/x?sig=a") for name in ("a", "b"))
    assert str(one) == "abfss://a@account.example/x"
    assert not one.holds(other)
    assert str(Location.of("abfss://me:key@account.example/x")) == "abfss://account.example/x"


def test_an_asynchronous_client_is_refused_with_advice_that_works(client):
    async def fit():
        address = client.scheduler.address
        async with Client(address, asynchronous=True, set_as_default=False) as waiting:
            with pytest.raises(InputError, match=r"asynchronous.*asyncio\.to_thread"):
                dasksub.CRC().fit(X, Y, client=waiting)
            return await asyncio.to_thread(dasksub.CRC().fit, X, Y, client=client)

    np.testing.assert_array_equal(asyncio.run(fit()).predict(X), Y)
