"""How well a mixture of flats describes the points, comparable across numbers of flats."""

from dataclasses import dataclass

import numpy as np
from scipy.special import xlogy

from dasksub.lowrank.flats.mixture import Cloud, Mixture, groups_of

# Real clusters are slightly bent, so two flats always fit one of them better than one flat does.
# Flats whose squared distance is under this share of their points' variance may be such a pair.
NEAR = 0.01
# Such a pair pays, in nats a point, for each nat of its labels and for the edges that it cuts.
# Both prices are multiplied by the root of the number of directions in which a flat can bend.
LABEL_PRICE, CONDUCTANCE_PRICE = 1.0, 8.0


@dataclass(frozen=True)
class Judge:
    cloud: Cloud
    graph: np.ndarray | None  # LRR's dense affinity among the first points

    def merit(self, mixture: Mixture) -> float:
        """The log-likelihood, less the nats that state the flats and the doubts about them."""
        costs = self._flat_costs(mixture) + self._unearned(mixture) + self.doubts(mixture).sum()
        return float(mixture.log_likelihood - costs)

    def _unearned(self, mixture: Mixture) -> float:
        """What the points that determine a very small flat gain over being outliers."""
        gains = mixture.scores.max(axis=1) - mixture.scores[:, -1]
        small = [group for group in groups_of(mixture.labels) if len(group) < self.cloud.least_size]
        return sum(np.sort(gains[group])[-self.cloud.freedom :].sum() for group in small)

    def _flat_costs(self, mixture: Mixture) -> float:
        """A flat is stated by a few points of the cloud, as exactly as it is known."""
        flats, cloud = mixture.flats, self.cloud
        variances = np.linalg.eigvalsh(flats.projection.T @ cloud.covariance @ flats.projection)
        precisions = len(cloud.points) * flats.shares / flats.noise
        across = np.log1p(np.outer(precisions, np.maximum(variances[: -cloud.dim], 0))).sum()
        along = cloud.dim * (cloud.dim + 3) / 2 * np.log(len(cloud.points)) * flats.n_clusters
        return float(cloud.freedom * across + along) / 2

    def doubts(self, mixture: Mixture) -> np.ndarray:
        """For each pair of flats, above the diagonal, what bending alone could have gained."""
        k, labels = mixture.n_clusters, mixture.labels
        members = (labels[:, None] == np.arange(k)).astype(np.float32)
        sizes = members.sum(axis=0, dtype=float)
        both = sizes[:, None] + sizes
        entropy = -xlogy(sizes, sizes / both)
        prices = LABEL_PRICE * (entropy + entropy.T)
        if self.graph is not None:
            members = members[: len(self.graph)]
            links = members.T @ self.graph @ members
            conductances = links / np.maximum(links + links.diagonal(), np.finfo(np.float32).tiny)
            prices += CONDUCTANCE_PRICE * both * (conductances + conductances.T)
        prices *= np.sqrt(self.cloud.points.shape[1] - self.cloud.dim)
        return np.triu(self._nearness(mixture) * prices, 1)

    def _nearness(self, mixture: Mixture) -> np.ndarray:
        """From 1 for flats that coincide in the data's own geometry, to 0 for distant ones."""
        cloud, groups = self.cloud, groups_of(mixture.labels)
        flats = cloud.fit(cloud.points, groups, mixture.weights)
        squares = flats.distances(cloud.points)[1] * flats.noise
        gaps = np.array([np.median(squares[group], axis=0) for group in groups])
        gaps = np.maximum(gaps - gaps.diagonal()[:, None], 0)
        extents = flats.spreads.sum(axis=1)
        return np.exp(-np.minimum(gaps, gaps.T) / (NEAR * np.maximum.outer(extents, extents)))
