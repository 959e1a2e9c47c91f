"""Improving a mixture by adding, removing and merging flats, which relabelling cannot do."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from dasksub.graph.neighbors.nearest import Metric, nearest_neighbors
from dasksub.lowrank.flats.merit import Judge
from dasksub.lowrank.flats.mixture import STRAY, Mixture, refine

SEEDS, GROWTH_STEPS = 12, 3
# A new flat starts from a few times the points that it needs, or up to this share of a cluster.
NEIGHBORS, NEIGHBORHOOD_SHARE = 2.5, 0.25
# The search ends when this many moves of each kind have failed.
TRIES = 2
# A move must gain this many nats a point, which is more than unfinished refinement leaves.
MIN_GAIN = 0.01


@dataclass(frozen=True)
class Climber:
    judge: Judge
    embedding: np.ndarray  # the points, where neighbours by angle tend to share a flat
    n_clusters: int | None
    rng: np.random.Generator

    def climb(self, mixture: Mixture) -> Mixture:
        """Make moves until none raises the merit. A given number of clusters is kept."""
        while len(mixture.labels) > mixture.n_clusters * self.judge.cloud.freedom:
            needed = self.judge.merit(mixture) + MIN_GAIN * len(mixture.labels)
            moves = self._moves(mixture)
            better = next((move for move in moves if self.judge.merit(move) > needed), None)
            if better is None:
                break
            mixture = better
        return mixture

    def _moves(self, mixture: Mixture) -> Iterator[Mixture]:
        if self.n_clusters is None:
            yield from self._with_fewer(mixture)
            yield from self._with_more(mixture)
        else:
            for larger in self._with_more(mixture):
                yield from self._with_fewer(larger)

    def _refine(self, labels: np.ndarray, start: Mixture) -> Mixture:
        return refine(self.judge.cloud, labels, self.n_clusters is not None, start)

    def _with_fewer(self, mixture: Mixture) -> Iterator[Mixture]:
        """Merge the most doubtful pairs, then share out the flats that would be missed least."""
        k, labels, scores = mixture.n_clusters, mixture.labels, mixture.scores
        if k == 1:
            return
        doubts = self.judge.doubts(mixture)
        for pair in np.argsort(-doubts, axis=None)[:TRIES]:
            kept, gone = divmod(pair, k)
            if doubts[kept, gone] > MIN_GAIN * len(labels):
                yield self._refine(np.where(labels == gone, kept, labels), mixture)
        others = np.where(labels[:, None] == np.arange(k + 1), -np.inf, scores)
        second = others.argmax(axis=1)
        second[second == k] = STRAY
        losses = np.bincount(labels + 1, scores.max(axis=1) - others.max(axis=1))[1:]
        for gone in np.argsort(losses)[:TRIES]:
            yield self._refine(np.where(labels == gone, second, labels), mixture)

    def _with_more(self, mixture: Mixture) -> Iterator[Mixture]:
        """Add a flat, the most promising first, and then those that would take other points."""
        gains = self._grow_flats(mixture)
        for _ in range(TRIES):
            taken = gains[:, gains.sum(axis=0).argmax()] > 0
            labels = np.where(taken, mixture.n_clusters, mixture.labels)
            if taken.sum() <= self.judge.cloud.freedom:
                return
            if np.bincount(labels + 1)[1:].all():
                yield self._refine(labels, mixture)
            gains[taken] = 0

    def _neighborhoods(self, mixture: Mixture) -> list[np.ndarray]:
        """Small and larger sets of close points, mostly around those that fit worst."""
        cloud, n = self.judge.cloud, len(mixture.labels)
        worst_first = np.argsort(mixture.scores.max(axis=1))
        least = min(NEIGHBORS * (cloud.freedom + 1), n)
        most = max(least, NEIGHBORHOOD_SHARE * n / mixture.n_clusters)
        sizes = np.geomspace(least, most, SEEDS).round().astype(int)
        # The embedding lacks any flat that LRR took for outliers, so the cloud is searched too.
        spaces: list[tuple[np.ndarray, Metric]] = [
            (self.embedding, "abs_cosine"),
            (cloud.points, "euclidean" if cloud.affine else "abs_cosine"),
        ]
        groups = []
        for points, metric in spaces:
            seeds = worst_first[(n * self.rng.random(SEEDS) ** 2).astype(int)]
            near = nearest_neighbors(points[seeds], points, int(sizes[-1]), metric).indices
            groups += [group[:size] for group, size in zip(near, sizes, strict=True)]
        return groups

    def _grow_flats(self, mixture: Mixture) -> np.ndarray:
        """What each point would gain from each of some flats grown from neighbourhoods."""
        cloud, current = self.judge.cloud, mixture.scores.max(axis=1)
        groups = self._neighborhoods(mixture)
        points = cloud.points @ mixture.flats.projection
        noise = float(np.median(mixture.flats.noise))
        for _ in range(GROWTH_STEPS):
            flats = cloud.fit(points, groups, np.ones(len(points)), noise)
            gains = np.maximum(flats.log_densities(*flats.distances(points)) - current[:, None], 0)
            groups = [
                np.flatnonzero(gain) if np.count_nonzero(gain) > cloud.freedom else group
                for gain, group in zip(gains.T, groups, strict=True)
            ]
        return gains
