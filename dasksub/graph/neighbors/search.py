"""Every sample's nearest neighbours, as passes over the data: sample, try out, search."""

import warnings
from collections.abc import Sequence
from typing import Any, NamedTuple, Unpack

import numpy as np

from dasksub.data.inputs import Reading, open_samples
from dasksub.data.source import Source
from dasksub.engine.blas import threads_for
from dasksub.engine.blocks import Blocks
from dasksub.engine.core import Engine
from dasksub.engine.kernels import Needs
from dasksub.engine.observed import mask_for
from dasksub.engine.pairs import BlockPairs, Notes, Span
from dasksub.errors import InputError
from dasksub.graph.neighbors import cells, meetings
from dasksub.graph.neighbors.links import Lists, accept, measurable
from dasksub.graph.neighbors.nearest import MISSING
from dasksub.graph.neighbors.screen import Screen, cheapest_screen, principal_screen
from dasksub.graph.neighbors.weights import NeighborGraph
from dasksub.options import require_choice, require_count, require_positive

# "auto" is exact while samples² x features is at most this. Short rows count as 256 features.
EXACT_LIMIT = 1e13
# With fewer rows, finding a screen would take longer than it saves.
_WORTH_SCREENING = 6000
_SAMPLE_ROWS, _SAMPLE_BYTES = 3000, 64 << 20
# The rows whose true neighbours are found first. In an approximate search, half of them tune it
# and half measure its recall.
_TRIAL_ROWS = {"exact": 100, "approximate": 800}


class NeighborQuery(NamedTuple):
    n_neighbors: int
    search: str
    recall: float
    seed: int
    classes: np.ndarray | None  # codes; neighbours must share theirs

    def checked(self, source: Source, present: np.ndarray | None = None) -> NeighborQuery:
        """The request with "auto" decided, or an error if it does not suit the rows `present`."""
        require_count("n_neighbors", self.n_neighbors)
        require_choice("search", self.search, "auto", "exact", "approximate")
        require_positive("recall", self.recall, below=1)
        sizes = self.class_sizes(source, present)
        if self.n_neighbors >= (n_rows := int(sizes.sum())):
            raise InputError(
                f"n_neighbors={self.n_neighbors} needs more samples than that, but {source.name} "
                f"has {n_rows} sample(s){' to search' * (n_rows < source.n_rows)}"
            )
        work = sizes @ sizes * max(source.n_features, 256)
        affordable = self.search == "auto" and work <= EXACT_LIMIT
        exact = self.search == "exact" or affordable or n_rows < _WORTH_SCREENING
        search = "exact" if exact else "approximate"
        return self._replace(n_neighbors=int(self.n_neighbors), search=search)

    def class_sizes(self, source: Source, present: np.ndarray | None) -> np.ndarray:
        if self.classes is None:
            return np.array([source.n_rows if present is None else present.sum()], float)
        return np.bincount(self.classes, present).astype(float)

    def needs(self, source: Source) -> Needs:
        k, search = self.checked(source)[:2]
        n, d = source.n_rows, source.n_features
        drawn = _sample_size(n, d) * d
        visits = 8 * cells.MOST_VISITS if search == "approximate" else 0
        return Needs(
            task=min(n * d, 1 << 22) * 16 + drawn * max(4, source.dtype.itemsize),
            row=4 * d + 48 * k + visits,
            # The lists, and the sparse matrices that a graph is made through.
            driver=n * (100 * k + 32) + 20 * drawn,
            advice="Memory grows with samples x n_neighbors",
        )


def knn_graph(
    data: Any,
    n_neighbors: int = 5,
    *,
    labels: Any = None,
    search: str = "auto",
    recall: float = 0.95,
    missing: str = "error",
    random_state: int = 0,
    client: Any = None,
    **reading: Unpack[Reading],
) -> NeighborGraph:
    """Find each sample's nearest others by Euclidean distance, in data larger than memory.

    Parameters
    ----------
    data : anything that dasksub reads
    n_neighbors : int
    labels : optional
        One for each sample. Neighbours then come from the sample's own class, and lists that a
        small class cannot fill end in the index -1.
    search : "auto", "exact" or "approximate"
        "auto" is exact while samples² x features is at most 10¹³.
    recall : float
        The share of true neighbours that an approximate search aims to find.
    missing : "error" or "skip"
        For samples that lack some values. Those that lack all, or a label, are always passed
        over: they have no neighbours, and are no other sample's.

    Examples
    --------
    >>> graph = knn_graph(np.array([[0.0], [1.0], [3.0]]), 1)
    >>> graph.indices.ravel(), graph.heat_kernel().shape
    (array([1, 0, 1]), (3, 3))
    """
    source = open_samples(data, **reading)
    request = NeighborQuery(n_neighbors, search, recall, random_state, None)
    wanted = None
    if labels is not None:
        from dasksub.data.labels import open_labels

        opened = open_labels(labels, source, **reading)
        request, wanted = request._replace(classes=opened.codes), opened.known
    require_count("random_state", random_state, least=0)
    require_choice("missing", missing, "error", "skip")
    needs = request.needs(source)
    with Engine(source, client=client, title="neighbours") as engine, threads_for(source.n_rows):
        mask = mask_for(engine, missing, wanted)
        return find_neighbors(BlockPairs.of(engine, needs, mask, wanted), request)


def find_neighbors(pairs: BlockPairs, request: NeighborQuery) -> NeighborGraph:
    blocks, members = pairs.blocks, np.flatnonzero(pairs.present)
    source, progress = blocks.engine.sources[0], blocks.engine.progress
    request, n_rows = request.checked(source, pairs.present), len(members)
    k, rng = request.n_neighbors, np.random.default_rng(request.seed)
    n_classes = 1 if request.classes is None else int(request.classes.max()) + 1
    progress.step("sampling")
    numbers = rng.choice(members, _sample_size(n_rows, source.n_features), replace=False)
    sample = blocks.take(numbers)
    meetings.require_squarable(sample, numbers)
    if n_rows < _WORTH_SCREENING:
        search = meetings.Search(Screen.around(sample), k, n_classes, request.classes)
        return _graph(_link_all(pairs, search, None), "exact", 1.0)

    with threads_for(len(sample) // 10):
        widest = principal_screen(sample, rng)
    n_trials = min(_TRIAL_ROWS[request.search], len(sample) // 2)
    tried = numbers[:n_trials]
    whole = widest._replace(axes=None)
    truth = _try_out(blocks, meetings.Trial(sample[:n_trials], tried, k, whole, request.classes))
    if request.search == "exact":
        n_cells, visits = n_classes, None
        met = np.square(request.class_sizes(source, pairs.present)).sum() / n_rows / 2
    else:
        tuning = slice(n_trials // 2)
        plan = _plan_cells(
            blocks, members, widest, tried[tuning], truth.indices[tuning], request, rng
        )
        n_cells = len(plan.centres)
        progress.note(f"each sample visits {plan.n_visits} of {n_cells} cells")
        visits = pairs.notes(meetings.visits_block, plan)
        met = n_rows * plan.n_visits / n_cells / 2
    radius = np.where(truth.indices == MISSING, 0, truth.squares).max(axis=1)
    screen = cheapest_screen(widest, sample, radius, n_rows, met, pairs.panel_bytes)
    lists = _link_all(pairs, meetings.Search(screen, k, n_cells, request.classes), visits)
    if request.search == "exact":
        return _graph(lists, "exact", 1.0)

    # By distance, so that one of two equally near rows is as good as the other.
    unused = slice(n_trials // 2, None)
    wanted = (truth.indices[unused] != MISSING).sum(axis=1)
    found = (lists.squares[tried[unused]] <= radius[unused, None]).sum(axis=1)
    recall = float(np.minimum(found, wanted).sum() / wanted.sum()) if wanted.any() else 1.0
    progress.note(f"recall {recall:.1%} on {len(wanted)} samples")
    if recall < request.recall - 0.05:
        warnings.warn(
            f"the approximate search found {recall:.0%} of the true neighbours, short of "
            f"recall={request.recall:g}: the data has little structure. search='exact' finds all",
            stacklevel=3,
        )
    return _graph(lists, "approximate", recall)


def _sample_size(n_rows: int, n_features: int) -> int:
    if n_rows < _WORTH_SCREENING:
        return min(n_rows, 32)
    return min(n_rows, _SAMPLE_ROWS, max(600, _SAMPLE_BYTES // (4 * n_features)))


def _try_out(blocks: Blocks, trial: meetings.Trial) -> Lists:
    blocks.engine.progress.step(f"finding the true neighbours of {len(trial.rows)} samples")
    truth = Lists.within(np.full(len(trial.rows), np.inf), trial.n_neighbors)
    accept(truth, blocks.reduce(meetings.TRIAL, trial))
    return truth


def _plan_cells(
    blocks: Blocks,
    members: np.ndarray,
    widest: Screen,
    tried: np.ndarray,
    neighbors: np.ndarray,
    request: NeighborQuery,
    rng: np.random.Generator,
) -> cells.Cells:
    """Cells, and the fewest visits that would find enough of the tried rows' true neighbours."""
    blocks.engine.progress.step("drawing cells")
    n_cells, screen = cells.count_cells(len(members)), widest.leading(cells.CELL_AXES)
    training = rng.choice(members, n_cells * cells.TRAINING_ROWS_PER_CELL, replace=False)
    which, place = np.nonzero(neighbors != MISSING)
    earlier, later = np.sort([tried[which], neighbors[which, place]], axis=0)
    distinct, order = np.unique(np.concatenate([later, earlier, training]), return_inverse=True)
    places = blocks.reduce(meetings.PLACES, (screen, distinct))[order]
    later, earlier, training = np.split(places, [len(which), 2 * len(which)])
    centres = cells.cell_centres(training, n_cells)
    needed = cells.visits_needed(centres, later, earlier)
    enough = np.quantile(needed, request.recall, method="higher") if len(needed) else len(centres)
    return cells.Cells(screen, centres, int(np.clip(enough, 1, cells.MOST_VISITS)))


def _link_all(pairs: BlockPairs, search: meetings.Search, visits: Notes | None) -> Lists:
    engine = pairs.blocks.engine
    source, k = engine.sources[0], search.n_neighbors
    engine.progress.step(f"searching, with sketches of {search.screen.width} numbers", 0)
    lists = Lists.within(np.full(source.n_rows, np.inf), k)

    # Rows come in ascending order, so one that only ties with a list's last would lose to it.
    def radii(held: Sequence[Span], passing: Sequence[Span]) -> Any:
        radius = lists.squares[:, -1]
        panel = np.concatenate([radius[pairs.numbers_in(span)] for span in held])
        return panel, [radius[pairs.numbers_in(span)] for span in passing]

    values = source.n_features * measurable(source.dtype).itemsize
    for offers in pairs.sweep(
        meetings.hold_panel,
        meetings.link_blocks,
        search,
        brief=radii,
        held_row_bytes=values + 4 * search.screen.width + 48 * k + 32,
        notes=visits,
    ):
        accept(lists, offers)
    return lists


def _graph(lists: Lists, search: str, recall: float) -> NeighborGraph:
    return NeighborGraph(lists.indices, np.sqrt(lists.squares, out=lists.squares), search, recall)
