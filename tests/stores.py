"""Ways to make and read the stores that tests need."""

import numpy as np
import zarr

from dasksub.data.columns import Column
from dasksub.data.inputs import open_samples
from dasksub.engine.core import Engine
from dasksub.engine.kernels import Needs


def write(path, values, **options):
    zarr.create_array(str(path), data=values, **options)
    return path


def copy_rows(block, _):
    return {"rows": block.rows}


def read_all(data, client=None, **reading):
    """The rows as a job's kernels get them."""
    source = open_samples(data, **reading)
    columns = {"rows": Column(np.float64, {"feature": source.n_features})}
    with Engine(source, client=client, title="test") as engine:
        return engine.blocks(Needs(), cache=True).map(copy_rows, None, columns).arrays["rows"]
