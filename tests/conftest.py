import gc
import os
from pathlib import Path

import numpy as np
import pytest
from distributed import Client, LocalCluster
from hypothesis import settings

# For the processes that the tests run in: idle BLAS threads would spin on each other's cores.
os.environ.setdefault("OPENBLAS_THREAD_TIMEOUT", "4")

settings.register_profile("quick", max_examples=25, deadline=None, derandomize=True, database=None)
settings.load_profile("quick")


def pytest_collection_finish():
    """The libraries' objects are there to stay, and looking through them all takes long."""
    gc.freeze()


def start_cluster(n_workers=2, **options):
    options = {"threads_per_worker": 1, "memory_limit": "1GB", **options}
    return LocalCluster(
        n_workers=n_workers, host="127.0.0.1", dashboard_address="127.0.0.1:0", **options
    )


@pytest.fixture(scope="session")
def client():
    """Two worker processes. It is not the default client, so other tests still run on threads."""
    with start_cluster() as cluster, Client(cluster, set_as_default=False) as client:
        yield client


@pytest.fixture(params=["threads", "workers"])
def anywhere(request):
    """The `client` argument for each place where a job can run."""
    return request.getfixturevalue("client") if request.param == "workers" else None


@pytest.fixture
def small_blocks(monkeypatch):
    """Cut even a test's data into several blocks."""
    monkeypatch.setattr("dasksub.engine.plan._BLOCK_BYTES", 32 << 10)
    monkeypatch.setattr("dasksub.engine.plan._LEAST_BLOCK_BYTES", 1 << 10)


@pytest.fixture(scope="session")
def real_data():
    """Loads a public data set by name, from the folder that DASKSUB_DATA names."""
    if not os.environ.get("DASKSUB_DATA"):
        pytest.skip("DASKSUB_DATA is not set")
    return lambda name: np.load(Path(os.environ["DASKSUB_DATA"], f"{name}.npz"))
