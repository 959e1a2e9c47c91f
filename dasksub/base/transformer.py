"""All that a worker needs of a fitted model in order to turn rows into features."""

from abc import ABC, abstractmethod

import numpy as np

from dasksub.engine.kernels import Block, Results

# As in a converted data set, so that every command takes the features as its input.
FEATURES = "X"


class Transformer(ABC):
    """Subclasses are frozen dataclasses, whose fields identify the model that made them."""

    @property
    @abstractmethod
    def n_outputs(self) -> int: ...

    @abstractmethod
    def features(self, rows: np.ndarray) -> np.ndarray:
        """rows x n_outputs floats, from flat, finite and read-only rows of any real dtype."""

    @property
    def takes_sparse(self) -> bool:
        """Whether `features` may be given sparse rows. If not, they are made dense."""
        return False

    def dtype_for(self, given: np.dtype) -> np.dtype:
        """The features' dtype for rows of the given one."""
        return np.dtype(np.float64)


def features_block(block: Block, transformer: Transformer) -> Results:
    return {FEATURES: transformer.features(block.rows)}
