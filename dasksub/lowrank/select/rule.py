"""What makes a sample an outlier of a fit."""

import math
from dataclasses import dataclass, replace

import numpy as np

from dasksub.data.matrices import Matrix, has_values, is_sparse
from dasksub.linalg.copies import distinct_rows
from dasksub.lowrank.select.outliers import threshold_for
from dasksub.lowrank.settings import Settings
from dasksub.lowrank.solvers.coder import Coder
from dasksub.lowrank.solvers.factor import Factor
from dasksub.outliers.detector import THRESHOLD, Detector


@dataclass(frozen=True)
class OutlierRule:
    """Scores are the detector's or, without one, the lengths of the coder's errors."""

    coder: Coder
    detector: Detector | None
    threshold: float
    lone_length: float = math.inf  # finite only in format 1

    @classmethod
    def of(
        cls, factor: Factor, detector: Detector | None, rows: Matrix, settings: Settings
    ) -> OutlierRule:
        """The rule that the scores of a sample of rows suggest, whatever `contamination` is."""
        if settings.uses_detector:
            return cls(factor.coder, detector, THRESHOLD)
        if settings.outlier_threshold != "auto":
            return cls(factor.coder, None, float(settings.outlier_threshold))
        rows = rows[distinct_rows(rows)]
        return cls(factor.coder, None, threshold_for(rows, factor.error_norms(rows), factor))

    def scores(self, rows: Matrix) -> np.ndarray:
        if self.detector is None:
            return self.coder.outlier_scores(rows, self.lone_length)
        scores = self.detector.scores(rows)
        scores[zero_rows(rows)] = 0
        return scores

    def flagging(self, share: float, rows: Matrix) -> OutlierRule:
        """The same scores, with a threshold that this share of the rows exceed."""
        return replace(self, threshold=float(np.quantile(self.scores(rows), 1 - share)))


def zero_rows(rows: Matrix) -> np.ndarray:
    """The rows that lie in every subspace. Few even begin with a zero, so only those are tested."""
    if is_sparse(rows):
        return np.flatnonzero(~has_values(rows))
    suspects = np.flatnonzero(rows[:, 0] == 0)
    return suspects[~rows[suspects].any(axis=1)]
