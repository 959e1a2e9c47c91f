"""Values as small whole numbers, by hashing: sorting millions of labels is slow."""

import numpy as np
import pandas as pd


def factorize(values: np.ndarray, keep_missing: bool = False) -> tuple[np.ndarray, np.ndarray]:
    """Each value's place among the distinct ones, and those. NaN and None get -1, unless kept."""
    # pandas takes neither NumPy's variable-length strings nor the other byte order.
    if values.dtype.kind == "T":
        values = values.astype(object)
    elif not values.dtype.isnative:
        values = values.astype(values.dtype.newbyteorder())
    return pd.factorize(values.ravel(), use_na_sentinel=not keep_missing)
