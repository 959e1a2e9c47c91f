"""Clustering of samples with several views, by coding each on the others."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any, Self, Unpack

import numpy as np

from dasksub.base.apply import apply
from dasksub.base.clusterer import Clusterer
from dasksub.base.model import Footprint, attributes_of, seed_of
from dasksub.clusters.geometries import MOST_AXES
from dasksub.clusters.stability import stability_of
from dasksub.clusters.table import Tried
from dasksub.data.columns import Column
from dasksub.data.inputs import Reading
from dasksub.data.location import PathLike
from dasksub.data.outputs import Output
from dasksub.data.views import Views, open_views
from dasksub.engine.blas import blas_threads
from dasksub.engine.blocks import Blocks
from dasksub.engine.core import Engine
from dasksub.engine.kernels import Needs
from dasksub.engine.runners import local_threads
from dasksub.errors import InputError
from dasksub.options import require_count
from dasksub.pursuit.atoms import require_atoms
from dasksub.pursuit.bank import RUN_VALUES, AtomBank, Recipe
from dasksub.pursuit.codes import Edges
from dasksub.pursuit.landmarks import (
    cluster_landmarks,
    code_on_others,
    draw_landmarks,
    landmark_count,
)
from dasksub.pursuit.membership import ClusterScorer, cluster_block, landmark_scores
from dasksub.pursuit.model import PursuitFit, PursuitModel

N_NONZERO = 5
# (standardize, n_neighbors, ridge): for clusters that are curved or clumped, as most are; and the
# paper's way, for subspaces in which a sample's nearest others may belong to other clusters.
DEFAULTS = ((True, 20, 0.1), (False, None, 0.01))
COLUMNS = {"label": Column(np.int32)}
_ADVICE = "other views or better features"


@dataclass(frozen=True)
class ClusteringFit(PursuitFit):
    graph_labels: np.ndarray
    n_clusters: int
    n_landmarks: int
    graph_neighbors: np.ndarray
    graph_weights: np.ndarray
    graph_scores: np.ndarray
    affinity: str
    eigenvalues: np.ndarray
    stability: np.ndarray
    tried: tuple[Tried, ...]


class SRMPClustering(Clusterer, PursuitModel):
    """Cluster samples that have one or more views, in any units.

    Each landmark is coded on the others by `dasksub.srmp`, and the graph of the coefficients is
    cut. By default, graphs of nearest neighbours compete with it. Any other sample is coded on the
    landmarks, and joins the cluster that explains it best.

    Parameters
    ----------
    n_clusters : int or None
        None estimates it.
    n_nonzero : int or None
        The most samples in a code. None is 5.
    loss : "welsch", "huber", "cauchy" or "squared"
    n_neighbors : int, None or "auto"
        Offer a sample only its nearest others; None offers all.
    ridge : float or "auto"
        A penalty on the squared coefficients.
    standardize : bool or "auto"
        Clip, centre and scale the features of views that are not sparse. With "auto" for these
        three, it tries (20, 0.1, True), (None, 0.01, False) and graphs of nearest neighbours.
    max_landmarks : int or None
        The most samples in the graph. None is 10,000, or fewer if the rows are very wide.
    missing : "error", "skip" or "fill"
        For samples that lack some values, in the fit and in queries. Those that lack all are
        always passed over.
    random_state : int, generator or None
        Seeds the draw of landmarks and the cut.

    Attributes
    ----------
    labels_ : (n,) int32
        Each sample's cluster, or -1 for one that is skipped, or is zero in every view.
    cluster_sizes_, cluster_means_, exemplars_
        Each cluster's number of samples, their mean with the views side by side, and the row
        numbers of five typical ones.
    n_skipped_ : int
        The samples that were passed over.
    stability_ : (n_clusters,)
        From 0 to 1, how well each cluster comes back when the landmarks are drawn again. If their
        mean is low, the fit gives an `UnclearClustersWarning`.
    candidates_ : DataFrame
        The cuts that were tried, with their scores.
    n_clusters_, affinity_, n_landmarks_, n_nonzero_, n_neighbors_, ridge_, standardize_
        What was found or used.
    graph_neighbors_, graph_weights_ : (n_landmarks, n_nonzero)
        The others in each landmark's code, and their shares of it.
    graph_labels_, eigenvalues_
        Each landmark's cluster, and the low end of the graph's Laplacian spectrum.
    n_views_, view_widths_, view_names_
        What it was fitted on.

    Examples
    --------
    >>> from dasksub import clustering_accuracy, make_subspaces
    >>> X, y = make_subspaces(300, 60, n_clusters=3, outliers=0)
    >>> model = SRMPClustering().fit([X[:, :40], 1000 * X[:, 40:]])
    >>> model.n_clusters_, clustering_accuracy(y, model.labels_)
    (3, 1.0)
    """

    _records = (*PursuitModel._records, Tried)

    graph_labels_: np.ndarray
    graph_neighbors_: np.ndarray
    graph_weights_: np.ndarray
    standardize_: bool
    n_neighbors_: int | None
    ridge_: float
    n_nonzero_: int

    def __init__(
        self,
        n_clusters: int | None = None,
        *,
        n_nonzero: int | None = None,
        loss: str = "welsch",
        n_neighbors: int | str | None = "auto",
        ridge: float | str = "auto",
        standardize: bool | str = "auto",
        max_landmarks: int | None = None,
        missing: str = "error",
        random_state: Any = 0,
    ) -> None:
        self.n_clusters = n_clusters
        self.n_nonzero = n_nonzero
        self.loss = loss
        self.n_neighbors = n_neighbors
        self.ridge = ridge
        self.standardize = standardize
        self.max_landmarks = max_landmarks
        self.missing = missing
        self.random_state = random_state

    def fit(
        self,
        X: Any,
        y: Any = None,
        *,
        client: Any = None,
        out: PathLike | None = None,
        overwrite: bool = False,
        **reading: Unpack[Reading],
    ) -> Self:
        """Fit on one input, a list of views, a Dataset or a group of views. `y` is ignored.

        With `out`, the workers write `label` to that Zarr group, and `labels_` reads it lazily.
        """
        self._check_options()
        self._fit(open_views(X, **reading), code_on_others, None, client, out, overwrite, reading)
        self._warn_if_unclear(_ADVICE)
        return self

    def recut(
        self,
        data: Any,
        n_clusters: int | None,
        *,
        client: Any = None,
        out: PathLike | None = None,
        overwrite: bool = False,
        **reading: Unpack[Reading],
    ) -> Self:
        """A new model with another number of clusters of `data`, by the same recipe for codes.

        None estimates the number. If `data` gives the same landmarks, they are not coded again.
        The other arguments are those of `fit`.
        """
        model = self._with_count(n_clusters)
        views = self._open_views(data, **reading)
        recipe = Recipe(
            self.standardize_, self.n_neighbors_, self.ridge_, self.n_nonzero_, self.loss
        )

        def code(engine: Engine, gallery: AtomBank) -> Edges:
            if gallery.has_atoms_of(self.gallery_):
                return Edges(self.graph_neighbors_, self.graph_weights_)
            return code_on_others(engine, gallery)

        model._fit(views, code, recipe, client, out, overwrite, reading)
        model._warn_if_unclear(_ADVICE)
        return model

    def _fit(
        self,
        views: Views,
        code: Callable[[Engine, AtomBank], Edges],
        recipe: Recipe | None,
        client: Any,
        out: PathLike | None,
        overwrite: bool,
        reading: Reading,
    ) -> None:
        size = landmark_count(views, self.max_landmarks, self.n_clusters)
        self._require_samples(size, "sample(s)" if size == views.n_rows else "landmarks")
        output = Output.if_wanted(out, "result", overwrite, views.sources, reading)
        with Engine(*views.sources, client=client, title="SRMP", output=output) as engine:
            mask = self._mask() if recipe else self._fit_mask(engine)
            blocks = engine.blocks(memory_needs(views, size, output is None), mask=mask)
            fit = self._cut(blocks, views, size, partial(code, engine), recipe)
            fitted = attributes_of(fit)
            found, census = self._label(blocks, cluster_block, _scorer_of(fitted), COLUMNS, fitted)
        self.labels_ = found["label"]
        self._keep_with_views(fit, views)
        self._keep(census)
        self._keep_mask(mask)

    def _check_options(self) -> None:
        super()._check_options()
        require_count("n_clusters", self.n_clusters, None)
        require_count("max_landmarks", self.max_landmarks, None, least=2)

    def _footprint(self, X: Any, **reading: Unpack[Reading]) -> Footprint:
        views = open_views(X, **reading)
        size = landmark_count(views, self.max_landmarks, self.n_clusters)
        return Footprint(views.sources, memory_needs(views, size, False), "2 or 3")

    def _cut(
        self,
        blocks: Blocks,
        views: Views,
        size: int,
        code: Callable[[AtomBank], Edges],
        recipe: Recipe | None,
    ) -> ClusteringFit:
        progress, seed = blocks.engine.progress, seed_of(self.random_state)
        progress.step("drawing landmarks")
        landmarks = draw_landmarks(blocks, views, size, seed)
        count = landmarks[0].shape[0]
        if not count:
            raise InputError("every sample that was drawn is zero in every view")
        self._require_samples(count, "different sample(s) that are not all zero")
        progress.step("cutting the graph")
        recipes = [recipe] if recipe else self._recipes(DEFAULTS, min(N_NONZERO, max(count - 1, 1)))
        codes_only = (self.standardize, self.n_neighbors, self.ridge) != ("auto",) * 3
        chosen, gallery, graph, table = cluster_landmarks(
            landmarks, recipes, code, self.n_clusters, codes_only, seed
        )
        best = table.best
        progress.note(f"{best.n_clusters} cluster(s) by {best.description}")
        with blas_threads(1):
            return ClusteringFit(
                *chosen[:4],
                gallery=gallery,
                graph_labels=best.labels,
                n_clusters=best.n_clusters,
                n_landmarks=count,
                graph_neighbors=graph.neighbors,
                graph_weights=graph.shares,
                graph_scores=landmark_scores(gallery, best.labels, graph.neighbors),
                affinity=best.description,
                eigenvalues=best.graph.spectrum(best.n_clusters + 1).eigenvalues,
                stability=stability_of(table, seed, local_threads()),
                tried=table.tried,
            )

    def predict(self, X: Any, *, client: Any = None, **reading: Unpack[Reading]) -> Any:
        """The cluster of each sample, by the rule that labelled the training samples."""
        views, scorer = self._open_queries(X, **reading), self._scorer()
        needs = Needs(task=scorer.task_bytes, operations=scorer.operations, sparse=True)
        work = cluster_block, scorer, COLUMNS, client
        return apply(views, *work, title="SRMP", needs=needs, mask=self._mask())["label"]

    def _scorer(self) -> ClusterScorer:
        return _scorer_of(vars(self))

    def _require_samples(self, count: int, what: str) -> None:
        if self.n_clusters is not None and self.n_clusters > count:
            raise InputError(f"n_clusters={self.n_clusters} is more than the {count} {what}")
        require_atoms(self.n_nonzero, count - 1, f"others of the {count} {what}")


def _scorer_of(fitted: Mapping[str, Any]) -> ClusterScorer:
    landmarks = fitted["gallery_"], fitted["graph_labels_"]
    return ClusterScorer(*landmarks, fitted["n_clusters_"], fitted.get("graph_scores_"))


def memory_needs(views: Views, n_landmarks: int, keeps_labels: bool) -> Needs:
    values = n_landmarks * sum(source.row_values for source in views.sources)
    # The principal axes are dense, whatever the rows are.
    axes = min(n_landmarks, MOST_AXES) * sum(views.widths) * any(s.is_sparse for s in views.sources)
    return Needs(
        task=16 * values + 32 * min(RUN_VALUES, views.n_rows * sum(views.widths)),
        row=32,
        driver=48 * values + 32 * axes + 8000 * n_landmarks + keeps_labels * 8 * views.n_rows,
        operations=2 * values,
        advice="Memory grows with max_landmarks x features",
        sparse=True,
    )
