"""How a method whose kernels need whole rows takes missing="fill"."""

import numpy as np

from dasksub.base.model import Model, seed_of
from dasksub.data.matrices import Matrix
from dasksub.engine.blas import blas_threads
from dasksub.engine.core import Engine
from dasksub.engine.kernels import Needs
from dasksub.engine.mask import Mask
from dasksub.gaps.imputer import Imputer, draw_size, learning_bytes
from dasksub.gaps.mixture import Patchwork

IMPUTER_RECORDS = (Imputer, Patchwork)


class FillingModel(Model):
    """A subclass has the `IMPUTER_RECORDS` among its `_records`."""

    def _learn_filler(self, engine: Engine, mask: Mask, wanted: np.ndarray | None) -> Imputer:
        seed = seed_of(getattr(self, "random_state", 0))
        rows = draw_to_learn(engine, mask, wanted, seed)
        with blas_threads(1):
            return Imputer.of(rows, seed)


def draw_to_learn(engine: Engine, mask: Mask, wanted: np.ndarray | None, seed: int) -> Matrix:
    """One pass, for rows that still have their gaps."""
    (source,) = engine.sources
    size = min(draw_size(source.n_features), source.n_rows)
    driver = learning_bytes(size, source.n_features)
    needs = Needs(task=4 * size * source.row_bytes, driver=driver, sparse=True)
    blocks = engine.blocks(needs, mask=Mask("fill", mask.ignored), wanted=wanted)
    engine.progress.step("learning to fill gaps")
    return blocks.sample(size, seed)
