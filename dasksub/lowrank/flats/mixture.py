"""Fitting flats to a clustering, and moving rows between them until it settles."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import scipy.linalg

from dasksub.lowrank.flats.densities import TAIL, Flats, log_student

STRAY = -1
# The least variance of the noise, where a typical point has length one.
NOISE_FLOOR = 1e-11
# Labels wait for the first estimate of the noise, which takes a few more steps to settle.
MIN_STEPS, MAX_STEPS = 4, 15
SETTLED_SHARE = 0.002
# Until then outliers are presumed this common, or a start that has none might never find any.
FIRST_STRAY_SHARE = 0.1


@dataclass(frozen=True)
class Cloud:
    """Different rows in few coordinates, of typical length one, and the kind of flat to fit."""

    points: np.ndarray
    dim: int
    affine: bool

    @property
    def freedom(self) -> int:
        """The number of points that determine a flat."""
        return self.dim + self.affine

    @cached_property
    def centred(self) -> np.ndarray:
        return self.points - self.affine * self.points.mean(axis=0)

    @cached_property
    def covariance(self) -> np.ndarray:
        return self.centred.T @ self.centred / len(self.points)

    @property
    def least_size(self) -> int:
        """Some flat passes close to any fewer points than this."""
        return 2 * self.freedom + 1

    def stray_scores(self, strays: np.ndarray, least_share: float) -> np.ndarray:
        """Each point's log-likelihood as an outlier: one of a round cloud, fitted to a mask."""
        (n, width), count = self.points.shape, np.count_nonzero(strays)
        # A few strays say little, so imagined ones from the whole cloud are counted with them.
        total = count + self.least_size
        offsets = self.centred - self.affine * self.centred[strays].sum(axis=0) / total
        squares = np.vecdot(offsets, offsets)
        variance = np.exp(np.log(squares[strays] + NOISE_FLOOR).sum() / total) / width
        peak = np.log(max((count + 1) / n, least_share)) - width / 2 * np.log(variance)
        return peak + log_student(squares / variance, width)

    def fit(
        self,
        points: np.ndarray,
        groups: list[np.ndarray],
        weights: np.ndarray,
        usual_noise: float | None = None,
    ) -> Flats:
        """A flat for each group of indices into `points`, by weighted least squares."""
        k, width = len(groups), points.shape[1]
        centres, axes = np.zeros((k, width)), np.empty((k, self.dim, width))
        spreads, residuals = np.empty((k, self.dim)), np.empty(k)
        for i, group in enumerate(groups):
            members, shares = points[group], weights[group] / weights[group].sum()
            if self.affine:
                centres[i] = shares @ members
            members = (members - centres[i]) * np.sqrt(shares)[:, None]
            axes[i] = _principal_axes(members, self.dim)
            spreads[i] = np.square(members @ axes[i].T).sum(axis=0)
            residuals[i] = np.vdot(members, members) - spreads[i].sum()
        sizes = np.array([len(group) for group in groups])
        spare = np.maximum(sizes - self.freedom, 0)
        residuals *= sizes / (width - self.dim)
        if usual_noise is None:
            usual_noise = residuals.sum() / max(spare.sum(), 1)
        # One imagined point with the usual noise keeps a flat through few points from being exact.
        # The mean is geometric, so that a noisy cluster does not blur a clean one.
        own = np.log(np.maximum(residuals / np.maximum(spare, 1), NOISE_FLOOR))
        noise = np.exp((spare * own + np.log(max(usual_noise, NOISE_FLOOR))) / (spare + 1))
        spreads += noise[:, None]
        return Flats(
            k, "", False, np.eye(width), centres, axes, spreads, noise, sizes / len(points)
        )


@dataclass(frozen=True)
class Mixture:
    """Flats fitted to a cloud, and what they make of its points."""

    flats: Flats  # its projection whitens the noise
    labels: np.ndarray  # STRAY for outliers
    weights: np.ndarray  # lower for points that are far from their flat
    scores: np.ndarray  # points x (flats, then outliers): log-densities of the whitened points

    @property
    def n_clusters(self) -> int:
        return self.flats.n_clusters

    @property
    def log_likelihood(self) -> float:
        stretch = np.linalg.slogdet(self.flats.projection).logabsdet
        return float((self.scores.max(axis=1) + stretch).sum())


def refine(
    cloud: Cloud, labels: np.ndarray, keep_all: bool, start: Mixture | None = None
) -> Mixture:
    """Alternate between fitting flats and noise to the clusters, and relabelling the points.

    Without `keep_all`, clusters too small to be evidence of a flat are dropped, all but the last.
    `start` lends its estimate of the noise.
    """
    least_size = 1 if keep_all else cloud.least_size
    n, width = cloud.points.shape
    whitening = start.flats.projection if start else np.eye(width)
    weights = start.weights if start else np.ones(n)
    for step in range(1, MAX_STEPS + 1):
        groups = groups_of(labels, least_size)
        points = cloud.points @ whitening
        flats = replace(cloud.fit(points, groups, weights), projection=whitening)
        along, across = flats.distances(points)
        held = labels_of(groups, n)
        stray = cloud.stray_scores(held == STRAY, FIRST_STRAY_SHARE * (step < MIN_STEPS))
        stray -= np.linalg.slogdet(whitening).logabsdet
        scores = np.column_stack([flats.log_densities(along, across), stray])
        moved = _relabel(scores, groups, keep_all or len(groups) == 1)
        labels = moved if start or step > 1 else held
        weights = (TAIL + width - cloud.dim) / (TAIL + across[np.arange(n), labels])
        settled = np.mean(moved != held) <= SETTLED_SHARE and step >= MIN_STEPS
        if settled and len(groups_of(moved, least_size)) == len(groups):
            break
        whitening = _whiten_noise(points, flats, groups, across)
    if len(groups_of(labels, least_size)) < len(groups):
        labels = held
    return Mixture(flats, labels, weights, scores)


def groups_of(labels: np.ndarray, least_size: int = 1) -> list[np.ndarray]:
    """The indices of each cluster that is large enough, and at least of the largest."""
    sizes = np.bincount(labels[labels != STRAY])
    kept = np.flatnonzero(sizes >= min(least_size, int(sizes.max())))
    return [np.flatnonzero(labels == cluster) for cluster in kept]


def labels_of(groups: list[np.ndarray], n_points: int) -> np.ndarray:
    labels = np.full(n_points, STRAY)
    for cluster, group in enumerate(groups):
        labels[group] = cluster
    return labels


def _relabel(scores: np.ndarray, groups: list[np.ndarray], keep_all: bool) -> np.ndarray:
    labels = scores.argmax(axis=1)
    labels[labels == len(groups)] = STRAY
    if keep_all or (labels == STRAY).all():  # each cluster holds on to its best point
        for cluster, group in enumerate(groups):
            labels[group[scores[group, cluster].argmax()]] = cluster
    return labels


def _principal_axes(members: np.ndarray, dim: int) -> np.ndarray:
    n, width = members.shape
    if n < dim:
        members, n = np.vstack([members, np.zeros((dim - n, width))]), dim
    gram = members @ members.T if n < width else members.T @ members
    top = (len(gram) - dim, len(gram) - 1)
    vectors = scipy.linalg.eigh(gram, subset_by_index=top, check_finite=False)[1][:, ::-1]
    return (np.linalg.qr(members.T @ vectors).Q if n < width else vectors).T


def _whiten_noise(
    points: np.ndarray, flats: Flats, groups: list[np.ndarray], across: np.ndarray
) -> np.ndarray:
    """The map of the cloud under which the flats' pooled residuals are alike in all directions."""
    _, dim, width = flats.axes.shape
    parts = []
    for i, group in enumerate(groups):
        offsets = points[group] - flats.centres[i]
        offsets -= offsets @ flats.axes[i].T @ flats.axes[i]
        weights = (TAIL + width - dim) / (TAIL + across[group, i]) / flats.noise[i]
        parts.append(offsets * np.sqrt(weights)[:, None])
    residuals = np.vstack(parts)
    level = np.vdot(residuals, residuals) / len(residuals) / (width - dim)
    if flats.noise.max() < 2 * NOISE_FLOOR or level == 0:
        return np.eye(width)
    # Noise along a flat cannot be seen, so the estimate of it stays as it was.
    sizes = np.array([len(group) for group in groups])
    unseen = (flats.axes * np.sqrt(level * sizes)[:, None, None]).reshape(-1, width)
    back = np.linalg.inv(flats.projection)
    variances, axes = np.linalg.eigh(back.T @ (residuals.T @ residuals + unseen.T @ unseen) @ back)
    variances /= variances.mean()
    # Shrinkage towards equal variances, by the oracle approximation of Chen, Wiesel and others.
    count, excess = np.maximum(sizes - dim, 0).sum(), np.sum((variances - 1) ** 2)
    chance = variances @ variances + width**2
    shrinkage = chance / max((count + 1) * excess, chance)
    return axes / np.sqrt((1 - shrinkage) * variances + shrinkage)
