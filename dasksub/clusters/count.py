"""How many clusters the landmarks hold: by a decisive gap, or else by what all graphs suggest."""

from collections.abc import Sequence
from itertools import pairwise

import numpy as np

from dasksub.clusters.graphs import Graph, NeighborGraph
from dasksub.clusters.judge import Coding, relative
from dasksub.graph.communities import Pieces, eigenvalues_of
from dasksub.graph.merging import after_merges, merge_order
from dasksub.graph.spectral.count import MAX_LEAK, is_decisive, widest_gap
from dasksub.graph.spectral.kmeans import cluster_sums
from dasksub.linalg.dense import unit_rows

# Graphs are first cut into pieces for so many clusters, if each then has this many landmarks.
_FIRST_GUESS, _PIECE_ROWS = 100, 12
# Counts are compared in steps of this ratio, and a cluster has this many landmarks on average.
_STEP, _CLUSTER_ROWS = 1.25, 6
# What a gap in the spectrum and the shortest description are worth, beside the links kept.
_GAP_WEIGHT, _RATE_WEIGHT = 10.0, 0.1
# Pieces are also linked by likeness, with this share of the weight and this sharpness.
_LIKENESS_SHARE, _LIKENESS_SHARPNESS = 0.15, 10.0
# Rows hold clusters if their graph splits this much more easily than that of a Gaussian cloud.
_STRUCTURE_RATIO, _SPLITS_COMPARED, _CLOUD_ROWS = 2.0, 3, 2000
# A cloud along a curve splits this easily at chance gaps, so nothing can be told from it.
_CHANCE_GAPS = 0.003


def decisive_count(graph: Graph) -> int | None:
    """The count at the widest gap in the graph's spectrum, if that cannot be an accident."""
    values = eigenvalues_of(_fine_pieces(graph).links)
    count = widest_gap(values)
    return count if is_decisive(values, count) else None


def likeliest_count(graphs: Sequence[Graph], coding: Coding) -> int:
    """The count that keeps most links, lies before a gap and shortens the description.

    The graphs' pieces stand in for their nodes, so hundreds of counts cost little.
    """
    pieces = [_fine_pieces(graph) for graph in graphs]
    most = min(len(graphs[0]) // _CLUSTER_ROWS, int(np.median([each.count for each in pieces])) - 1)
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
    at = next((at for at, graph in enumerate(graphs) if graph.name == "centred"), 0)
    cuts = (after_merges(orders[at], count)[pieces[at].labels] for count in counts)
    savings = np.array([coding.saving(labels, chance_share=1) for labels in cuts])
    merits = kept[counts] + _GAP_WEIGHT * widest + _RATE_WEIGHT * relative(savings)
    return int(counts[merits.argmax()])


def is_one_cloud(graph: NeighborGraph, members: np.ndarray) -> bool:
    """Whether those landmarks split no more easily than a Gaussian cloud of the same shape."""
    points = graph.points[members[:_CLOUD_ROWS]]
    if len(points) <= 2 * _CLUSTER_ROWS:
        return True
    cloud = graph.geometry.cloud_like(points, graph.seed)
    found, null = (
        NeighborGraph.of(graph.geometry, each, 1, graph.seed).spectrum(_SPLITS_COMPARED + 1)
        for each in (points, cloud)
    )
    splits, by_chance = found.eigenvalues.cumsum(), null.eigenvalues.cumsum()
    return not np.any(_STRUCTURE_RATIO * splits + _CHANCE_GAPS < by_chance)


def _fine_pieces(graph: Graph) -> Pieces:
    """Pieces so small that most lie within a cluster, and so lose many of their links."""
    guess = max(2, min(_FIRST_GUESS, len(graph) // _PIECE_ROWS))
    while True:
        pieces = graph.pieces(guess)
        leaks = 1 - pieces.links.diagonal() / pieces.links.sum(axis=1)
        if np.median(leaks) > MAX_LEAK / 4 or guess > len(graph) / _CLUSTER_ROWS:
            return pieces
        guess *= 2


def _likeness(graph: Graph, pieces: Pieces) -> np.ndarray | float:
    """Weak links between pieces that look alike, without which every tight clump would count."""
    if not isinstance(graph, NeighborGraph) or graph.geometry.metric == "abs_cosine":
        return 0.0
    means = cluster_sums(graph.points, pieces.labels) / np.bincount(pieces.labels)[:, None]
    directions, volumes = unit_rows(means - graph.points.mean(axis=0)), pieces.links.sum(axis=1)
    weak = np.exp(_LIKENESS_SHARPNESS * (directions @ directions.T - 1)) * np.outer(
        volumes, volumes
    )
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
