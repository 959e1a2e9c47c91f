"""Tests that need servers or many processes. `.ci/testbeds` installs those and runs them."""

import os
import socket
import urllib.request
from contextlib import suppress
from pathlib import Path

import pytest
import s3fs

import dasksub
from tests.processes import Processes, eventually, free_port

DEPLOY = Path(__file__).parent.parent
SECRET = "dummy/secret+key"
# Options with which LRR cannot converge, so that a job is at work whenever a fault comes.
ENDLESS = ["--n-clusters=4", "--lam=0.003", "--tol=1e-15"]


@pytest.fixture(scope="session", autouse=True)
def tools():
    """The folder of the servers' programs, once it is sure that nothing outside can be reached."""
    routes = Path("/proc/net/route").read_text().splitlines()[1:]
    if routes or socket.gethostname() != "localhost" or "DASKSUB_TESTBEDS" not in os.environ:
        pytest.exit("run these tests with .ci/testbeds, which gives them a private network", 2)
    os.environ["AWS_EC2_METADATA_DISABLED"] = "true"
    return Path(os.environ["DASKSUB_TESTBEDS"])


@pytest.fixture
def processes(tmp_path):
    with Processes(tmp_path, DASK_DASKSUB__CHECKPOINT_INTERVAL="0.1s") as started:
        yield started


@pytest.fixture(scope="session")
def samples(tmp_path_factory):
    """A store of samples, and the model that an undisturbed run fits to it."""
    path = tmp_path_factory.mktemp("data") / "samples.zarr"
    dasksub.make_subspaces(70_000, 128, n_clusters=4, out=path)
    return path, dasksub.lrr(path)


class S3:
    def __init__(self, endpoint):
        self.options = {"key": "dummyuser", "secret": SECRET, "endpoint_url": endpoint}
        self.env = {
            "AWS_ACCESS_KEY_ID": "dummyuser",
            "AWS_SECRET_ACCESS_KEY": SECRET,
            "AWS_ENDPOINT_URL": endpoint,
        }
        self.files = s3fs.S3FileSystem(use_listings_cache=False, **self.options)

    def bucket(self, name, **stores):
        """A new bucket, with a copy of each store as NAME.zarr."""
        self.files.mkdir(name)
        for store, path in stores.items():
            self.files.put(str(path), f"{name}/{store}.zarr", recursive=True)
        return f"s3://{name}"

    def names(self, bucket):
        return sorted(os.path.basename(name) for name in self.files.ls(bucket))


@pytest.fixture(scope="session")
def s3(tools, tmp_path_factory):
    address = f"127.0.0.1:{free_port()}"
    settings = {"MINIO_ROOT_USER": "dummyuser", "MINIO_ROOT_PASSWORD": SECRET}
    settings |= dict.fromkeys(["MINIO_UPDATE", "MINIO_BROWSER", "MINIO_CALLHOME_ENABLE"], "off")

    def ready():
        assert server.poll() is None, server.log
        with suppress(OSError):
            return urllib.request.urlopen(f"http://{address}/minio/health/cluster", timeout=10)

    with Processes(tmp_path_factory.mktemp("minio"), **settings) as processes:
        folders = ["--certs-dir", "certs", "data"]
        server = processes.start(
            tools / "servers/bin/minio", "server", "--address", address, *folders
        )
        eventually(ready, "MinIO")
        yield S3(f"http://{address}")
