"""Puts the features of a view on one footing, in a way that gross errors cannot upset."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from dasksub.data.matrices import as_dense, is_sparse
from dasksub.linalg.dense import tiles

# A view with this share of zeros is counts or the like, whose zeros and sizes carry the meaning.
SPARSE_SHARE = 0.5
# Values are clipped half the span of these quantiles beyond them: 2.6 deviations of a Gaussian.
QUANTILES = (0.1, 0.9)
MAX_ROWS = 4000


@dataclass(frozen=True)
class Standardizer:
    """Clips, centres and scales each feature, and appends a constant one.

    The constant keeps a sample's distance from the centre, which scaling it to length one would
    lose. That matters when there are few features.
    """

    low: np.ndarray
    high: np.ndarray
    centre: np.ndarray
    spread: np.ndarray

    @classmethod
    def of(cls, view: Any) -> Standardizer | None:
        """The standardizer for these rows, or None for a sparse view."""
        rows = view[:: -(-view.shape[0] // MAX_ROWS)]
        filled = rows.count_nonzero() if is_sparse(rows) else np.count_nonzero(rows)
        if filled <= (1 - SPARSE_SHARE) * rows.shape[0] * rows.shape[1]:
            return None
        rows = np.sort(as_dense(rows).astype(np.float64), axis=0)
        low, high = rows[np.round(np.multiply(QUANTILES, len(rows) - 1)).astype(int)]
        margin = (high - low) / 2
        # A feature that is nearly always the same is rare rather than wrong, so it is left whole.
        low = np.where(margin > 0, low - margin, rows[0])
        high = np.where(margin > 0, high + margin, rows[-1])
        span = np.where(high > low, high - low, 1)
        shares = (np.clip(rows, low, high) - low) / span
        deviation = np.where(high > low, shares.std(axis=0), 1)
        return cls(low, high, low + span * shares.mean(axis=0), span * deviation)

    def apply(self, view: Any) -> np.ndarray:
        out = np.ones((view.shape[0], len(self.centre) + 1), np.float32)
        step = max(1, (1 << 17) // out.shape[1])
        for span, rows in tiles(view, size=step):
            out[span, :-1] = (np.clip(rows, self.low, self.high) - self.centre) / self.spread
        return out
