"""Jobs from S3 to S3, on MinIO."""

import json
import random
import select
import signal
import socket
import socketserver
import threading
from pathlib import Path

import numpy as np
import pytest
import xarray as xr
import zarr

import dasksub
from dasksub.data.views import open_views
from dasksub.engine.launch import local_client
from testbeds.conftest import ENDLESS, SECRET
from testbeds.results import assert_same_clusters
from tests.processes import eventually
from tests.servers import web_server


def everything_in(s3, bucket):
    return b"".join(s3.files.cat(s3.files.find(bucket)).values())


def test_python_reads_and_writes_with_storage_options_alone(s3, samples):
    data, expected = samples
    bucket, options = s3.bucket("options", samples=data), {"storage_options": s3.options}
    with local_client(2) as client:
        model = dasksub.lrr(f"{bucket}/samples.zarr", out=f"{bucket}/out", client=client, **options)
        assert_same_clusters(f"{bucket}/out", expected, **options)
        model.save(f"{bucket}/model", **options)
        # An array that is open already brings its own endpoint and keys to the workers.
        array = zarr.open_array(f"{bucket}/samples.zarr/X", mode="r", **options)
        labels = dasksub.load(f"{bucket}/model", **options).predict(array, client=client)
        np.testing.assert_array_equal(labels, model.labels_)
    assert s3.names(bucket) == ["model", "out", "samples.zarr"]
    assert SECRET.encode() not in everything_in(s3, bucket)


def test_brackets_in_a_path_are_not_a_pattern(s3, samples):
    bucket, options = s3.bucket("brackets"), {"storage_options": s3.options}
    X = zarr.open_array(samples[0] / "X", mode="r")[:3000]
    zarr.create_array(f"{bucket}/x[1]", data=X, **options)
    for name, n_clusters in ("out1", 2), ("out[1]", 3), ("out[1]", 4):
        out = {"out": f"{bucket}/{name}", "overwrite": True, "lam": 0.01, **options}
        model = dasksub.lrr(f"{bucket}/x[1]", n_clusters=n_clusters, **out)
        assert len(np.unique(np.asarray(model.labels_))) == n_clusters
    s3.files.invalidate_cache()
    assert s3.names(bucket) == ["out1", "out[1]", "x[1]"]
    assert xr.open_zarr(f"{bucket}/out1", **options).attrs["n_clusters"] == 2


def test_a_view_that_another_process_adds_is_seen(s3, tmp_path):
    bucket, options = s3.bucket("stale"), {"storage_options": s3.options}
    group = zarr.create_group(tmp_path / "views")
    for count, name in enumerate(["colour", "shape", "sound"], 1):
        group.create_array(name, data=np.eye(8))
        for file in filter(Path.is_file, (tmp_path / "views").rglob("*")):
            s3.files.pipe_file(f"{bucket}/{file.relative_to(tmp_path)}", file.read_bytes())
        assert len(open_views(f"{bucket}/views", **options).sources) == count


def test_a_web_server_in_and_s3_out_have_options_of_their_own(s3, samples):
    out = f"{s3.bucket('web')}/out"
    with web_server(samples[0].parent) as url, local_client(2) as client:
        with pytest.raises(dasksub.InputError, match="output's as output_options"):
            dasksub.lrr(f"{url}/samples.zarr", out=out, storage_options=s3.options)
        dasksub.lrr(f"{url}/samples.zarr", out=out, client=client, output_options=s3.options)
    assert_same_clusters(out, samples[1], storage_options=s3.options)


def test_a_killed_job_continues_from_its_checkpoint_on_s3(s3, samples, processes):
    bucket = s3.bucket("killed", samples=samples[0])
    command = ["dasksub", "lrr", f"{bucket}/samples.zarr", f"--out={bucket}/out", *ENDLESS]
    first = processes.start(*command, "--max-passes=100000", **s3.env)
    first.logs("pass 6,")
    eventually(lambda: len(s3.files.find(f"{bucket}/out.checkpoint")) > 3, "a checkpoint")
    first.signal_group(signal.SIGKILL)
    first.wait()
    assert "out" not in s3.names(bucket)
    assert SECRET.encode() not in everything_in(s3, bucket)

    second = processes.start(*command, "--max-passes=8", "--json", **s3.env).ends()
    assert f"continuing from {bucket}/out.checkpoint" in second.log
    assert json.loads(second.out)["n_passes"] == 8
    assert s3.names(bucket) == ["out", "samples.zarr"]
    assert SECRET not in first.log + second.log


def test_two_jobs_given_one_output_leave_one_whole_result(s3, samples, processes):
    bucket = s3.bucket("rivals", samples=samples[0])
    command = ["dasksub", "lrr", f"{bucket}/samples.zarr", f"--out={bucket}/out", "--lam=0.003"]
    jobs = {k: processes.start(*command, f"--n-clusters={k}", **s3.env) for k in (2, 4)}
    winners = [k for k, job in jobs.items() if job.wait(300) == 0]
    assert len(winners) < 2
    if not winners:  # each stopped the other
        winners = [2]
        processes.run(*command, "--n-clusters=2", **s3.env)
    result = xr.open_zarr(f"{bucket}/out", storage_options=s3.options)
    assert [result.attrs["n_clusters"]] == [len(np.unique(result["label"]))] == winners


class Unreliable(socketserver.BaseRequestHandler):
    """Passes bytes to and from MinIO, and now and then hangs up in place of an answer."""

    def handle(self):
        with socket.create_connection(self.server.upstream) as upstream:
            other = {self.request: upstream, upstream: self.request}
            while True:
                for sender in select.select(list(other), [], [])[0]:
                    if not (data := sender.recv(1 << 20)):
                        return
                    if data.startswith(b"HTTP/") and self.server.rng.random() < 0.03:
                        self.server.faults += 1
                        return
                    other[sender].sendall(data)


def test_a_store_that_hangs_up_now_and_then_gives_the_same_result(s3, samples, processes):
    bucket = s3.bucket("unreliable", samples=samples[0])
    with socketserver.ThreadingTCPServer(("127.0.0.1", 0), Unreliable) as relay:
        relay.daemon_threads, relay.rng, relay.faults = True, random.Random(0), 0
        relay.upstream = ("127.0.0.1", int(s3.options["endpoint_url"].rpartition(":")[2]))
        threading.Thread(target=relay.serve_forever, daemon=True).start()
        env = s3.env | {"AWS_ENDPOINT_URL": f"http://127.0.0.1:{relay.server_address[1]}"}
        processes.run("dasksub", "lrr", f"{bucket}/samples.zarr", f"--out={bucket}/out", **env)
        relay.shutdown()
    assert relay.faults
    assert_same_clusters(f"{bucket}/out", samples[1], storage_options=s3.options)


@pytest.mark.parametrize(
    ("store", "secret", "message"),
    [
        ("denied/typo.zarr", SECRET, "does not exist"),
        ("denied/x.zarr", "wrong-secret", "Check your key"),
    ],
)
def test_a_wrong_path_or_key_is_one_line_with_no_secret(store, secret, message, s3, processes):
    s3.files.makedirs("denied", exist_ok=True)
    env = s3.env | {"AWS_SECRET_ACCESS_KEY": secret}
    job = processes.start("dasksub", "lrr", f"s3://{store}", **env).ends(2)
    assert message in job.error
    assert secret not in job.log
