"""Improving a mixture by adding, removing and merging flats, which relabelling cannot do."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from dasksub.graph.neighbors import nearest_neighbors
from dasksub.lowrank.flat_fit import STRAY, Mixture, refine
from dasksub.lowrank.flat_merit import Judge

# New flats grow from this many seeds, each with this many neighbours per point that a flat needs.
SEEDS, NEIGHBORS, GROWTH_STEPS = 24, 2.5, 3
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

    def _grow_flats(self, mixture: Mixture) -> np.ndarray:
        """What each point would gain from each of some flats grown from small neighbourhoods."""
        cloud, current = self.judge.cloud, mixture.scores.max(axis=1)
        n = len(current)
        worst_first = np.argsort(current)
        seeds = worst_first[(n * self.rng.random(SEEDS) ** 2).astype(int)]
        count = min(round(NEIGHBORS * (cloud.freedom + 1)), n)
        near = nearest_neighbors(self.embedding[seeds], self.embedding, count, "abs_cosine")
        groups = list(near.indices)
        points = cloud.points @ mixture.flats.projection
        noise = float(np.median(mixture.flats.noise))
        for _ in range(GROWTH_STEPS):
            flats = cloud.fit(points, groups, np.ones(n), noise)
            gains = np.maximum(flats.log_densities(*flats.distances(points)) - current[:, None], 0)
            groups = [
                np.flatnonzero(gain) if np.count_nonzero(gain) > cloud.freedom else group
                for gain, group in zip(gains.T, groups, strict=True)
            ]
        return gains
