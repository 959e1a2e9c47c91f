"""A query's coefficients on the samples of the class that it is given."""

from abc import abstractmethod
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.linalg import solve

from dasksub.base.support import Explainer, Support
from dasksub.classify.collaborative import Collaboration
from dasksub.classify.gallery import Rows, unit_length
from dasksub.classify.hulls import anchor_weights
from dasksub.classify.kernel_hulls import centred
from dasksub.classify.kernels import Kernel
from dasksub.classify.piecewise import PiecewiseScorer
from dasksub.data.matrices import as_dense, is_sparse
from dasksub.linalg.dense import tiles
from dasksub.linalg.held import dense_product, scale_features

_LINEAR = Kernel("poly", 1.0, 1, 0.0)


@dataclass(frozen=True)
class _GalleryExplainer(Explainer):
    scorer: PiecewiseScorer
    rows: Rows

    @abstractmethod
    def coefficients(self, samples: Any, weights: np.ndarray, queries: Any) -> np.ndarray:
        """Queries x samples."""

    def support(self, depth: int, *views: np.ndarray) -> Support:
        (queries,), rows = views, self.rows
        assert rows.numbers is not None
        found = Support.empty(queries.shape[0], depth)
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

    def coefficients(self, samples: Any, weights: np.ndarray, queries: Any) -> np.ndarray:
        rule, samples = self.scorer.rule, unit_length(samples)
        assert isinstance(rule, Collaboration)
        axes = rule.axes if rule.holds_sparse else self.scorer.basis
        duals = (rule.duals_by(axes, unit_length(tile).T) for _, tile in tiles(queries))
        return np.hstack([dense_product(samples, each) for each in duals]).T * weights


@dataclass(frozen=True)
class HullCodes(_GalleryExplainer):
    """The point of the hull that is nearest, as a sum of the samples whose weights add up to 1."""

    kernel: Kernel | None
    mu: float
    anchor: str
    scales: np.ndarray | None

    def coefficients(self, samples: Any, weights: np.ndarray, queries: Any) -> np.ndarray:
        samples, queries = (scale_features(rows, self.scales) for rows in (samples, queries))
        anchors = anchor_weights(weights, self.anchor)
        is_small = samples.shape[0] <= samples.shape[1]
        if self.kernel or (is_small and is_sparse(samples)):
            kernel = self.kernel or _LINEAR
            gram, products = kernel(samples, samples), kernel(samples, queries)
            products -= (gram @ anchors)[:, None]
            products -= anchors @ products
            code = solve(centred(gram[None], anchors)[0] + np.diag(self.mu / weights), products)
        else:
            origin = anchors @ samples
            columns = (as_dense(queries) - origin).T
            if is_small:
                samples = samples - origin
                code = solve(samples @ samples.T + np.diag(self.mu / weights), samples @ columns)
            else:
                ridged = self.mu * np.eye(len(origin))
                for span, tile in tiles(samples):
                    ridged += (tile - origin).T * weights[span] @ (tile - origin)
                duals = solve(ridged, columns)
                code = np.vstack([(tile - origin) @ duals for _, tile in tiles(samples)])
                code *= weights[:, None]
        return code.T + np.outer(1 - code.sum(axis=0), anchors)
