"""How many clusters the landmarks hold: by a decisive gap, or else by what all graphs suggest."""

from collections.abc import Sequence
from itertools import combinations, pairwise

import numpy as np

from dasksub.clusters.graphs import Graph, PointGraph
from dasksub.graph.communities import Pieces, eigenvalues_of
from dasksub.graph.merging import after_merges, merge_order
from dasksub.graph.metrics import adjusted_rand
from dasksub.graph.spectral.count import MAX_LEAK, SEPARATE, is_decisive, widest_gap
from dasksub.graph.spectral.kmeans import cluster_sums
from dasksub.linalg.dense import eigh_descending, row_norms, unit_rows

# Graphs are first cut into pieces for so many clusters, if each then has this many landmarks.
_FIRST_GUESS, _PIECE_ROWS = 100, 12
# Their spectrum costs the cube of their number.
_MOST_PIECES = 1500
# Counts are compared in steps of this ratio. A cluster has this many landmarks on average, and
# without a decisive gap the count is at most this many times the root of their number.
_STEP, _CLUSTER_ROWS, _MOST_PER_ROOT = 1.25, 6, 3
# Beside the links kept: the worth of the graphs' agreement and of a gap, and the price of a count
# so small that any cut keeps most links.
_AGREEMENT_WEIGHT, _GAP_WEIGHT, _FEWNESS_PRICE = 0.33, 1.6, 0.47
# Agreement is that of this share of the pairs of graphs that agree best, on so many landmarks.
_PAIRS_HEARD, _ROWS_COMPARED = 0.2, 2000
# Pieces are also linked by likeness, with this share of the weight and this sharpness.
_LIKENESS_SHARE, _LIKENESS_SHARPNESS = 0.15, 10.0
# Rows hold clusters if their graph splits this much more easily than that of a Gaussian cloud.
_STRUCTURE_RATIO, _SPLITS_COMPARED, _CLOUD_ROWS = 2.0, 3, 2000
# A cloud along a curve splits this easily at chance gaps, so nothing can be told from it.
_CHANCE_GAPS = 0.003
_IN_PLANE = 0.98
# Beyond three standard errors.
_SKEW = 0.3
# An eigenvalue this many times what a chain would have marks the end of the clusters.
_JUMP = 3.0


def decisive_count(graph: Graph) -> int | None:
    """The count at the widest gap in the graph's spectrum, if that cannot be an accident."""
    values = eigenvalues_of(_fine_pieces(graph).links)
    count = widest_gap(values)
    return count if ends_at(values, count) else None


def ends_at(values: np.ndarray, count: int) -> bool:
    """Whether the clusters plainly end after that many of these eigenvalues.

    Along one chain they grow as squares. Near zero, only a far greater jump means anything.
    """
    if not 1 < count < len(values):
        return False
    along_a_chain = values[count - 1] * (count / (count - 1)) ** 2
    return is_decisive(values, count) or values[count] > max(_JUMP * along_a_chain, SEPARATE)


def likeliest_count(graphs: Sequence[Graph]) -> int:
    """The count that keeps most links, at which the graphs agree, and that lies before a gap.

    The graphs' pieces stand in for their nodes, so hundreds of counts cost little.
    """
    pieces, n = [_fine_pieces(graph) for graph in graphs], len(graphs[0])
    resolved = np.median([each.count for each in pieces]) / _STEP**2
    most = int(min(n / _CLUSTER_ROWS, _MOST_PER_ROOT * np.sqrt(n), resolved))
    if most < 2:
        return 1
    edges = [2]
    while edges[-1] <= most:
        edges.append(min(max(edges[-1] + 1, round(_STEP * edges[-1])), most + 1))

    kept, gaps, orders = np.zeros(most + 1), np.zeros((len(graphs), most + 1)), []
    for graph, own, row in zip(graphs, pieces, gaps, strict=True):
        links = own.links + _likeness(graph, own)
        orders.append(merge_order(links, links.sum(axis=1), by_spread=False))
        kept += _kept_beyond_chance(own.links, orders[-1], most) / len(graphs)
        found = np.diff(eigenvalues_of(links), prepend=0)[: most + 1]
        row[: len(found)] = found

    counts = np.array([low + gaps[:, low:high].sum(0).argmax() for low, high in pairwise(edges)])
    widest = np.array([gaps[:, low:high].max(1).mean() for low, high in pairwise(edges)])
    agreements = np.array([_agreement(pieces, orders, count) for count in counts])
    merits = kept[counts] + _AGREEMENT_WEIGHT * agreements + _GAP_WEIGHT * widest
    return int(counts[np.argmax(merits - _FEWNESS_PRICE / counts)])


def is_one_cloud(graph: PointGraph, members: np.ndarray) -> bool:
    """Whether those landmarks split no more easily than a Gaussian cloud of the same shape."""
    points = graph.points[members[:_CLOUD_ROWS]]
    if len(points) <= 2 * _CLUSTER_ROWS:
        return True
    if graph.name != "distance" and is_a_ring(unit_rows(points)):
        return True
    cloud = graph.geometry.cloud_like(points, graph.seed)
    found, null = (
        PointGraph.of(graph.geometry, each, 1, graph.seed).spectrum(_SPLITS_COMPARED + 1)
        for each in (points, cloud)
    )
    splits, by_chance = found.eigenvalues.cumsum(), null.eigenvalues.cumsum()
    return not np.any(_STRUCTURE_RATIO * splits + _CHANCE_GAPS < by_chance)


def is_lopsided(points: np.ndarray) -> bool:
    """Whether centred points are skewed along a leading axis, as classes that overlap make them."""
    leading = points[:, :_SPLITS_COMPARED].astype(float)
    skews = np.mean((leading / np.maximum(leading.std(axis=0), 1e-30)) ** 3, axis=0)
    return bool(np.abs(skews).max() > _SKEW + 3 * np.sqrt(6 / len(points)))


def is_a_ring(directions: np.ndarray) -> bool:
    """The directions of a plane, or a line's two, fall apart whether or not the rows do."""
    plane = eigh_descending(directions.T @ directions)[1][:, :2]
    return bool(np.median(row_norms(directions @ plane)) > _IN_PLANE)


def _fine_pieces(graph: Graph) -> Pieces:
    """Pieces so small that most lie within a cluster, and so lose many of their links."""
    guess = max(2, min(_FIRST_GUESS, len(graph) // _PIECE_ROWS))
    while True:
        pieces = graph.pieces(guess)
        leaks = 1 - pieces.links.diagonal() / pieces.links.sum(axis=1)
        if (
            np.median(leaks) > MAX_LEAK / 4
            or pieces.count > _MOST_PIECES
            or guess > len(graph) / _CLUSTER_ROWS
        ):
            return pieces
        guess *= 2


def _agreement(pieces: Sequence[Pieces], orders: Sequence[np.ndarray], count: int) -> float:
    pairs = zip(pieces, orders, strict=True)
    cuts = [after_merges(order, count)[own.labels[:_ROWS_COMPARED]] for own, order in pairs]
    indices = sorted(adjusted_rand(*pair) for pair in combinations(cuts, 2)) or [0.0]
    return float(np.mean(indices[int((1 - _PAIRS_HEARD) * len(indices)) :]))


def _likeness(graph: Graph, pieces: Pieces) -> np.ndarray | float:
    """Weak links between pieces that look alike, without which every tight clump would count."""
    if not isinstance(graph, PointGraph) or graph.geometry.metric == "abs_cosine":
        return 0.0
    means = cluster_sums(graph.points, pieces.labels) / np.bincount(pieces.labels)[:, None]
    directions, volumes = unit_rows(means - graph.points.mean(axis=0)), pieces.links.sum(axis=1)
    weak = np.outer(volumes, volumes)
    weak *= np.exp(_LIKENESS_SHARPNESS * (directions @ directions.T - 1))
    np.fill_diagonal(weak, 0)
    return weak * (_LIKENESS_SHARE * volumes.sum() / weak.sum())


def _kept_beyond_chance(links: np.ndarray, merges: np.ndarray, most: int) -> np.ndarray:
    """For each count from 0 to `most`, the share of the links within clusters beyond chance."""
    links = links / links.sum()
    volumes, kept = links.sum(axis=1), np.zeros(max(len(links), most) + 1)
    inside, chance = links.trace(), volumes @ volumes
    for count, (into, absorbed) in zip(range(len(links), 1, -1), merges.tolist(), strict=True):
        kept[count] = (inside - chance) / (1 - chance)
        inside += 2 * links[into, absorbed]
        chance += 2 * volumes[into] * volumes[absorbed]
        volumes[into] += volumes[absorbed]
        links[into] += links[absorbed]
        links[:, into] += links[:, absorbed]
    return kept[: most + 1]
