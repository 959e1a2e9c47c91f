"""The table of candidate cuts, and the choice among them."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import scipy.sparse

from dasksub.clusters.count import (
    decisive_count,
    ends_at,
    is_a_ring,
    is_lopsided,
    is_one_cloud,
    likeliest_count,
)
from dasksub.clusters.graphs import FEW_DIMENSIONS, DenseGraph, Graph
from dasksub.clusters.judge import Coding, cohesion
from dasksub.clusters.origin import halves_a_line
from dasksub.engine.pool import map_ahead
from dasksub.graph.metrics import matched_share
from dasksub.graph.spectral.kmeans import lloyd, renumbered
from dasksub.linalg.dense import unit_rows

_SAVING_WEIGHT, _LEAST_SAVING = 0.6, 1e-3
# So many of the best candidates settle the winner's doubtful landmarks.
_VOTERS = 7
# A cluster that splits more easily than this may be several patches, or a part of one cluster.
_WELL_KNIT = 0.01
# No other graph could improve much on a cut that keeps this share of the neighbours together.
_FLAWLESS = 0.99
# Cuts that agree on this share of the landmarks show the same clusters.
_SAME_CUT = 0.98


@dataclass(frozen=True)
class Tried:
    """One row of `candidates_`."""

    affinity: str
    graph: str
    cut: str
    n_clusters: int
    largest_share: float
    cohesion: float
    saving: float
    decisive: bool
    score: float


class Candidate(NamedTuple):
    graph: Graph
    cut: str
    labels: np.ndarray
    decisive: bool = False

    @property
    def n_clusters(self) -> int:
        return int(self.labels.max()) + 1

    @property
    def giant(self) -> np.ndarray:
        """The members of a cluster that is nearer to holding all than its even share, if any is.

        Clumps of near-copies come off as cleanly as clusters do, and leave all else joined.
        """
        sizes = np.bincount(self.labels)
        is_giant = sizes > len(self.labels) * (1 + 1 / len(sizes)) / 2
        return np.flatnonzero(is_giant[self.labels])

    @property
    def head_start(self) -> float:
        return 0 if len(self.giant) else self.graph.head_start

    @property
    def is_flawless(self) -> bool:
        return bool(self.graph.kept(self.labels).mean() >= _FLAWLESS)

    @property
    def description(self) -> str:
        return f"{self.cut} cut of {self.graph.description}, {len(self.labels):,} landmarks"


class Table(NamedTuple):
    """The candidates, best first."""

    candidates: Sequence[Candidate]
    tried: tuple[Tried, ...]

    @classmethod
    def of(
        cls,
        candidates: Sequence[Candidate],
        graphs: Sequence[Graph],
        coding: Coding | None,
        n_threads: int = 1,
    ) -> Table:
        """The score is a cut's cohesion, and what it saves as a share of the most that any does."""

        def measure(candidate: Candidate) -> tuple[float, float]:
            saving = coding.saving(candidate.labels) if coding else 1.0
            return cohesion(candidate.labels, graphs), saving

        cohesions, savings = np.array(list(map_ahead(measure, candidates, n_threads))).T
        savings /= max(savings.max(), _LEAST_SAVING)
        scores = cohesions + _SAVING_WEIGHT * savings + [each.head_start for each in candidates]
        # Rounding must not decide between cuts that are the same.
        order = np.argsort(-scores.round(4), kind="stable")
        tried = [
            Tried(
                each.graph.name,
                each.graph.description,
                each.cut,
                each.n_clusters,
                float(np.bincount(each.labels).max() / len(each.labels)),
                float(cohesions[at]),
                float(savings[at]),
                each.decisive,
                float(scores[at]),
            )
            for at, each in enumerate(candidates)
        ]
        return cls([candidates[at] for at in order], tuple(tried[at] for at in order))

    @classmethod
    def of_one(cls, candidate: Candidate) -> Table:
        return cls.of([candidate], [candidate.graph], None)

    @classmethod
    def of_whole(cls, graph: Graph) -> Table:
        """All the landmarks as one cluster."""
        return cls.of_one(Candidate(graph, "none", np.zeros(len(graph), np.int32), decisive=True))

    @property
    def best(self) -> Candidate:
        return self.candidates[0]


def decisive_cut(graph: Graph, n_clusters: int | None) -> Candidate | None:
    """The cut that the graph shows beyond doubt, if there is one."""
    count = n_clusters or decisive_count(graph)
    if count is None or not all(ends_at(values, count) for values in graph.spectra(count)):
        return None
    if graph.may_fall_apart and graph.spectrum(count + 1).eigenvalues[count] < _WELL_KNIT:
        return None
    return Candidate(graph, "spectral", graph.cuts["spectral"](count), decisive=True)


def final_cut(graph: Graph, n_clusters: int | None) -> Candidate | None:
    """A decisive cut that no other graph need confirm."""
    cut = decisive_cut(graph, n_clusters)
    return cut if cut and not len(cut.giant) else None


def fill_table(
    makers: Iterable[Callable[[], Graph]],
    directions: np.ndarray,
    n_clusters: int | None,
    n_threads: int,
    suggested: int | None = None,
) -> Table:
    """Score the decisive cuts or, if there are none, every cut of every graph.

    `directions` are the landmarks as `Coding` takes them. A `suggested` count is used where none
    is given or decisive.
    """

    def begin(make: Callable[[], Graph]) -> tuple[Graph, Candidate | None]:
        graph = make()
        return graph, decisive_cut(graph, n_clusters)

    graphs, found = zip(*map_ahead(begin, makers, n_threads), strict=True)
    # A dense graph is judged on the neighbours of one that is already there.
    judges = [graph for graph in graphs if not isinstance(graph, DenseGraph)] or list(graphs)

    def is_whole(members: np.ndarray, graph: Graph, witness: str) -> bool:
        heard = [other for other in graphs if other.name == witness]
        # Whitening makes the noise about a plane look like more than a ring.
        evened = (other.by_neighbors.points for other in graphs if other.name == "standardized")
        heard += [] if heard and any(map(is_a_ring, evened)) else [graph]
        return all(is_one_cloud(each.by_neighbors, members) for each in heard)

    candidates = [each for each in found if each and is_whole(each.giant, each.graph, "angle")]
    for graph in (each.by_neighbors for each in graphs if each.name == "distance"):
        if n_clusters is None:
            rows = graph.points + graph.geometry.centre
            candidates = [each for each in candidates if not halves_a_line(rows, each.labels)]
        # Directions have a dimension less, and among so few would keep any cut's neighbours.
        if graph.points.shape[1] <= FEW_DIMENSIONS:
            judges, directions = [graph], graph.points / (graph.points.std() or 1)
    count = n_clusters or 0
    if candidates:
        candidates += _variants(candidates, graphs)
    else:
        count = n_clusters or suggested or likeliest_count(judges)

        def cut_all(graph: Graph) -> list[Candidate]:
            return [Candidate(graph, *each) for each in graph.cheap_cuts(count)]

        candidates = [each for cuts in map_ahead(cut_all, graphs, n_threads) for each in cuts]
        # Where points coincide, a cut may have fewer clusters than were asked for.
        reached = max(each.n_clusters for each in candidates)
        candidates = [each for each in candidates if each.n_clusters == reached]
    table = Table.of(candidates, judges, Coding(directions, count), n_threads)
    best, everyone = table.best, np.arange(len(directions))
    if best.decisive:
        return table
    lopsided = (is_lopsided(each.by_neighbors.points) for each in graphs if each.name == "distance")
    if n_clusters is None and not any(lopsided) and is_whole(everyone, best.graph, "distance"):
        whole = Table.of_whole(best.graph)
        return whole._replace(tried=whole.tried + table.tried)
    if best.head_start:  # the other graphs would outvote it
        return table
    agreed = best._replace(labels=_consensus([each.labels for each in table.candidates[:_VOTERS]]))
    return table._replace(candidates=[agreed, *table.candidates[1:]])


def _variants(decisive: Sequence[Candidate], graphs: Sequence[Graph]) -> list[Candidate]:
    """The same clusters in the other graphs, which may draw their boundaries better."""
    if any(each.is_flawless for each in decisive):
        return []
    first = decisive[0]
    others = (graph for graph in graphs if all(graph is not each.graph for each in decisive))
    cuts = ((graph, *next(graph.cheap_cuts(first.n_clusters))) for graph in others)
    return [
        Candidate(graph, name, labels, decisive=True)
        for graph, name, labels in cuts
        if labels.max() == first.labels.max() and matched_share(first.labels, labels) >= _SAME_CUT
    ]


def _consensus(cuts: Sequence[np.ndarray]) -> np.ndarray:
    """The first cut, with each landmark moved to those that the others put it with."""
    count, n = cuts[0].max() + 1, len(cuts[0])
    places = np.column_stack(cuts) + count * np.arange(len(cuts))
    weights = unit_rows(np.bincount(places.ravel())[places] ** -0.5)
    votes = scipy.sparse.csr_array((weights.ravel(), places.ravel(), len(cuts) * np.arange(n + 1)))
    return renumbered(lloyd(votes, cuts[0]))
