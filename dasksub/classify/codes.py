"""A query's coefficients on the samples of the class that it is given."""

from abc import abstractmethod
from dataclasses import dataclass

import numpy as np
from numpy.linalg import solve

from dasksub.base.support import Explainer, Support
from dasksub.classify.collaborative import Collaboration
from dasksub.classify.gallery import Rows, unit_length
from dasksub.classify.hulls import anchor_weights
from dasksub.classify.kernel_hulls import centred
from dasksub.classify.kernels import Kernel
from dasksub.classify.piecewise import PiecewiseScorer


@dataclass(frozen=True)
class _GalleryExplainer(Explainer):
    scorer: PiecewiseScorer
    rows: Rows

    @abstractmethod
    def coefficients(
        self, samples: np.ndarray, weights: np.ndarray, queries: np.ndarray
    ) -> np.ndarray:
        """Queries x samples."""

    def support(self, depth: int, *views: np.ndarray) -> Support:
        (queries,), rows = views, self.rows
        assert rows.numbers is not None
        found = Support.empty(len(queries), depth)
        found.codes[:] = self.scorer.winners(queries)
        wanted = np.bincount(found.codes, minlength=self.scorer.n_classes) > 0
        for code, members in zip(*rows.members(wanted), strict=True):
            own, samples = np.flatnonzero(found.codes == code), rows.values[members].astype(float)
            coef = self.coefficients(samples, rows.weights_of(members), queries[own].astype(float))
            found.fill(own, rows.numbers[members], coef)
        return found


@dataclass(frozen=True)
class CollaborativeCodes(_GalleryExplainer):
    """On unit-length samples, whose weights include their classes'."""

    def coefficients(
        self, samples: np.ndarray, weights: np.ndarray, queries: np.ndarray
    ) -> np.ndarray:
        rule, basis = self.scorer.rule, self.scorer.basis
        assert isinstance(rule, Collaboration)
        assert basis is not None
        duals = rule.points(basis @ unit_length(queries).T, np.ones(len(queries))).duals
        return duals.T @ basis @ unit_length(samples).T * weights


@dataclass(frozen=True)
class HullCodes(_GalleryExplainer):
    """The point of the hull that is nearest, as a sum of the samples whose weights add up to 1."""

    kernel: Kernel | None
    mu: float
    anchor: str

    def coefficients(
        self, samples: np.ndarray, weights: np.ndarray, queries: np.ndarray
    ) -> np.ndarray:
        anchors = anchor_weights(weights, self.anchor)
        if self.kernel:
            gram, products = self.kernel(samples, samples), self.kernel(samples, queries)
            products -= (gram @ anchors)[:, None]
            products -= anchors @ products
            code = solve(centred(gram[None], anchors)[0] + np.diag(self.mu / weights), products)
        else:
            origin = anchors @ samples
            samples, columns = samples - origin, (queries - origin).T
            if len(samples) <= len(origin):
                code = solve(samples @ samples.T + np.diag(self.mu / weights), samples @ columns)
            else:
                weighted = samples * weights[:, None]
                code = weighted @ solve(
                    samples.T @ weighted + self.mu * np.eye(len(origin)), columns
                )
        return code.T + np.outer(1 - code.sum(axis=0), anchors)
