"""Clusters among the suspects: rows that the bulk explains badly and one flat explains well."""

from typing import NamedTuple

import numpy as np
from scipy.special import betaincinv

from dasksub.linalg.dense import eigh_descending, largest_eigenvalue, row_norms, tiles, unit_rows
from dasksub.outliers.limits import NEGLIGIBLE, OUTER, fence

# A flat explains a row that it leaves at most this share of.
_MAX_MISFIT = 0.45
# A row of which it leaves this share belongs elsewhere.
_UNRELATED = 0.6
# A cluster's singular values drop by this factor after its dimension. Those of clutter fade away.
_MIN_GAP = 2.5
_MAX_DIMENSION = 64
# Any q + 1 rows fit a flat of dimension q, so a cluster has this many more.
_SPARE_ROWS, _MIN_ROWS = 4, 8
# Few rows agree by chance in few directions, and a tight clump in a narrow table is an anomaly.
_MIN_CODIMENSION = 10
# A group with this share of the rows is a cluster even there.
_COMMON_SHARE = 1 / 8
# The sides of two clumps explain this share of their variance. A Gaussian's explain 0.64.
_CLUMPED = 0.8
# Two features that hold this share of a clump's energy are all that sets it apart.
_GLITCH_SHARE = 0.8
# The share of clean clusters in which a member is taken for a stray.
_STRAY_ALARM_RATE = 0.02
# Along a flat, rows reach this many standard deviations beyond the typical radius.
_REACH = 4.5
# The least score in a clump that lies apart from the rest: just under the threshold.
_CLUMP_SCORE = 0.95
_MAX_SUSPECTS, _FRINGE_ROWS, _FIT_ROWS, _REFITS = 4000, 200, 500, 2
# The search ends when this many of the most promising suspects have led to no group.
_PATIENCE = 5


class Group(NamedTuple):
    centre: np.ndarray
    #: Orthonormal rows.
    axes: np.ndarray
    #: The semi-axes of the ellipsoid that holds the cluster, and how far it reaches off the flat.
    extents: np.ndarray
    thickness: float
    least_score: float

    def scores(self, points: np.ndarray) -> np.ndarray:
        along, across = _split(points, self.centre, self.axes)
        return np.maximum(row_norms(along / self.extents), across / self.thickness)


def find_groups(points: np.ndarray, scores: np.ndarray, n_uniform: int) -> list[Group]:
    """Flats that explain some of the suspects: the centred points that score above 1.

    The first `n_uniform` points are a fair sample, and show what share of the rows a group holds.
    """
    suspects = np.flatnonzero(scores > 1)[:_MAX_SUSPECTS]
    groups: list[Group] = []
    if len(suspects) == 0:
        return groups
    fringe = np.flatnonzero((scores > 0) & (scores <= 1))
    wider = np.append(suspects, fringe[np.argsort(-scores[fringe])[:_FRINGE_ROWS]])
    lengths, directions = row_norms(points), unit_rows(points)
    promise = np.full(len(points), -1.0)
    promise[suspects] = _crowding(directions[suspects])
    failures = 0
    while failures < _PATIENCE and promise.max() >= 0:
        seed = promise.argmax()
        promise[seed], tried = -1, np.zeros(0, int)
        # If only a cluster's longest rows are suspects, the rest score nearly as high.
        for pool in suspects, wider:
            found = pool[_companions(directions[pool], directions[seed])]
            tried = np.append(tried, found)
            group = _cluster_of(points, lengths, found, suspects, n_uniform)
            if group and (inside := group.scores(points[suspects]) <= 1).any():
                groups.append(group)
                promise[suspects[inside]], suspects = -1, suspects[~inside]
                break
        else:
            promise[tried] = -1
            failures += 1
    return groups


def _crowding(directions: np.ndarray) -> np.ndarray:
    """How many others point along each row, with the nearest counting most."""
    crowding = np.empty(len(directions))
    for span, tile in tiles(directions, size=120):
        cosines = tile @ directions.T
        np.fill_diagonal(cosines[:, span], 0)
        for _ in range(3):
            cosines *= cosines
        crowding[span] = cosines.sum(axis=1)
    return crowding


def _companions(directions: np.ndarray, seed: np.ndarray) -> np.ndarray:
    """Grow a subspace by the nearest row outside it, until that brings no more rows into it."""
    most = min(_MAX_DIMENSION, max(1, len(seed) // 2))
    axes = np.zeros((most, len(seed)), np.float32)
    left, found = np.ones(len(directions)), np.zeros(len(directions), bool)
    for dimension in range(1, most + 1):
        axis = seed - (axes @ seed) @ axes
        axes[dimension - 1] = axis = axis / np.sqrt(max(axis @ axis, 1e-30))
        left -= np.square(directions @ axis)
        inside = left < _MAX_MISFIT**2
        n_before, n_now = np.count_nonzero(found), np.count_nonzero(inside)
        if n_before >= dimension + _SPARE_ROWS - 1 and n_now <= n_before + 1:
            break
        found, nearest = inside, np.where(inside, np.inf, left).argmin()
        is_whole = n_now >= dimension + _SPARE_ROWS and left[nearest] > _UNRELATED**2
        if is_whole or inside.all():
            break
        seed = directions[nearest]
    return np.flatnonzero(found)


def _cluster_of(
    points: np.ndarray,
    lengths: np.ndarray,
    found: np.ndarray,
    suspects: np.ndarray,
    n_uniform: int,
) -> Group | None:
    """The flat of the rows found and of all rows near it, if they are a cluster.

    Ordinary rows join in, so damaged members of an ordinary cluster are judged by its spread.
    """
    if (first := _group_without_strays(points, found)) is None:
        return None
    group, members = first, _members(first, points, lengths)
    for _ in range(_REFITS):
        if np.array_equal(found, members):
            break
        if (refitted := _group_without_strays(points, members)) is None:
            return None
        group, found, members = refitted, members, _members(refitted, points, lengths)
    if not _surround(points[np.intersect1d(members, suspects)], group):
        # The suspects are a clump of their own, which happens to share a flat with ordinary rows.
        group, members = first, np.intersect1d(_members(first, points, lengths), suspects)
    if len(members) < _MIN_ROWS or _is_clutter(points[members[:_FIT_ROWS]], group):
        return None
    is_common = np.count_nonzero(members < n_uniform) >= _COMMON_SHARE * n_uniform
    has_room = points.shape[1] - len(group.axes) >= _MIN_CODIMENSION
    return group if is_common or (has_room and not _is_a_glitch(points[members])) else None


def _members(group: Group, points: np.ndarray, lengths: np.ndarray) -> np.ndarray:
    """Those within the group, but for the short rows that lie near every subspace."""
    along, across = _split(points, group.centre, group.axes)
    near = across <= np.minimum(group.thickness, _MAX_MISFIT * lengths)
    return np.flatnonzero(near & (row_norms(along / group.extents) <= 1))


def _surround(suspects: np.ndarray, group: Group) -> bool:
    """Whether their mean is near the group's centre, allowing for chance if they are few."""
    total = (suspects - group.centre).sum(axis=0)
    return bool(total @ total <= (_MAX_MISFIT**2 * len(suspects) + 4) * np.square(suspects).sum())


def _is_clutter(members: np.ndarray, group: Group) -> bool:
    """Whether the flat fits loosely, and what it leaves has a leading direction, unlike noise."""
    if group.thickness**2 <= _MAX_MISFIT**2 * np.mean(row_norms(members) ** 2):
        return False
    left = members - group.centre
    left -= left @ group.axes.T @ group.axes
    # Noise may be stronger in some features than in others.
    left = unit_rows(left.T).T
    n, width = np.maximum(np.subtract(left.shape, len(group.axes)), 1)
    gram = left @ left.T if n < width else left.T @ left
    return bool(largest_eigenvalue(gram) > 2 * (n**-0.5 + width**-0.5) ** 2 * gram.trace())


def _is_a_glitch(members: np.ndarray) -> bool:
    """Whether the rows owe their length to a feature or two, as with spikes and fill values."""
    energies = row_norms(members.T) ** 2
    return bool(np.sort(energies)[-2:].sum() > _GLITCH_SHARE * energies.sum())


def _group_without_strays(points: np.ndarray, chosen: np.ndarray) -> Group | None:
    """A stray is a member that would have an axis of the flat to itself."""
    members = points[chosen[:_FIT_ROWS]].astype(np.float64)
    while len(members) >= _MIN_ROWS and (group := _group_of(members)):
        along = _split(members, group.centre, group.axes)[0]
        n, q = along.shape
        leverages = np.square(along / row_norms(along.T)).sum(axis=1) * n / (n - 1)
        # The leverages of Gaussian rows have a beta distribution.
        most = max(0.5, betaincinv(max(q, 1) / 2, (n - q - 1) / 2, 1 - _STRAY_ALARM_RATE / n))
        kept = leverages <= most
        if q and members.shape[1] - q < _MIN_CODIMENSION:
            # In a narrow table two clumps share a flat by chance, and would pool their rows.
            kept &= _larger_clump(along[:, 0])
        if kept.all():
            return group
        members = members[kept]
    return None


def _larger_clump(coordinates: np.ndarray) -> np.ndarray:
    """The fuller side of centred values that fall into two clumps, or else all of them."""
    above = coordinates > 0
    share = above.mean()
    between = coordinates[above].mean() ** 2 * share / (1 - share)
    if between < _CLUMPED * coordinates.var():
        return np.ones(len(above), bool)
    return above if share > 0.5 else ~above


def _group_of(members: np.ndarray) -> Group | None:
    """The flat that ends at the last gap in the members' spectrum, if it has one."""
    n, width = members.shape
    centre = members.mean(axis=0)
    centred = members - centre
    energies, vectors = eigh_descending(centred @ centred.T if n < width else centred.T @ centred)
    length = float(np.sqrt(np.mean(row_norms(members) ** 2)))
    apart = float(np.linalg.norm(centre))
    spreads = np.sqrt(np.maximum(energies / n, (NEGLIGIBLE * length) ** 2 / width))
    most = min(n - 1 - _SPARE_ROWS, width // 2, _MAX_DIMENSION)
    # A round clump is a flat of no dimension, and its gap is that to the centre of the data.
    gaps = np.append(apart / np.linalg.norm(spreads), spreads[:most] / spreads[1 : most + 1])
    if gaps.max() < _MIN_GAP:
        return None
    q = int(np.flatnonzero(gaps >= _MIN_GAP)[-1])
    axes = unit_rows(vectors[:, :q].T @ centred if n < width else vectors[:, :q].T)
    across = _split(members, centre, axes)[1]
    # The members fit their own flat better than new rows will.
    optimism = n / (n - q - 1)
    reach = optimism * max(fence(across, OUTER), 2 * np.median(across))
    thickness = float(np.clip(reach, NEGLIGIBLE * length, _UNRELATED * length))
    extents = optimism * (np.sqrt(q) + _REACH) * spreads[:q]
    least_score = _CLUMP_SCORE * apart / length
    return Group(centre.astype("f4"), axes.astype("f4"), extents, thickness, least_score)


def _split(
    points: np.ndarray, centre: np.ndarray, axes: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The points' coordinates along a flat, and their distances from it."""
    along, across = np.empty((len(points), len(axes))), np.empty(len(points))
    for span, tile in tiles(points, size=240):
        offsets = tile - centre
        along[span] = coordinates = offsets @ axes.T
        squares = np.vecdot(offsets, offsets) - np.vecdot(coordinates, coordinates)
        across[span] = np.sqrt(np.maximum(squares, 0))
    return along, across
