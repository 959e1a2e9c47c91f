"""Classification by the class whose training samples best explain a query's robust code."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self, Unpack

import numpy as np

from dasksub.base.classifier import Classifier
from dasksub.base.model import Footprint
from dasksub.data.alignment import labelled_among
from dasksub.data.inputs import Reading
from dasksub.data.labels import open_labels
from dasksub.data.views import open_views
from dasksub.engine.blas import blas_threads
from dasksub.linalg.copies import distinct_rows
from dasksub.pursuit.atoms import memory_needs, read_atoms, require_atoms
from dasksub.pursuit.bank import AtomBank, Recipe, ResidualScorer
from dasksub.pursuit.model import PursuitFit, PursuitModel

N_NONZERO = 20
# (standardize, n_neighbors, ridge): for classes that are subspaces, as faces under changing light
# are; for features in different units; and for classes that overlap. The first wins a tie.
DEFAULTS = ((False, None, 0.01), (True, None, 0.1), (False, None, 0.3))
# The choice is made by holding out this many rows, one at a time, from a trial gallery.
HELD_OUT, TRIAL_ROWS, TRIAL_ROWS_PER_CLASS = 300, 2000, 10
GOOD_ENOUGH = 0.98


@dataclass(frozen=True)
class ClassifierFit(PursuitFit):
    owners: np.ndarray
    classes: np.ndarray
    n_atoms: int


class SRMPClassifier(PursuitModel, Classifier):
    """Classify samples with one or more views, even if many of their entries are grossly wrong.

    A query is coded on the training samples by `dasksub.srmp`. A class's score is the share of
    the query's weighted squares that its atoms alone explain, averaged over the views.

    Parameters
    ----------
    n_nonzero : int or None
        The most training samples in a code. None is 20, or all of them if there are fewer.
    loss : "welsch", "huber", "cauchy" or "squared"
    n_neighbors : int or None
        Offer a query only its nearest training samples. That is much faster on a large gallery,
        but the search for them is not robust.
    ridge : float or "auto"
        A penalty on the squared coefficients.
    standardize : bool or "auto"
        Clip, centre and scale the features of views that are not sparse. "auto", here and for
        `ridge`, takes the best leave-one-out accuracy on the training samples.

    Attributes
    ----------
    classes_ : (n_classes,)
    n_nonzero_, n_neighbors_, ridge_, standardize_
        What was used.
    n_atoms_, n_views_, view_widths_, view_names_
        What it was fitted on.

    Examples
    --------
    >>> from dasksub import make_subspaces
    >>> X, y = make_subspaces(200, 60, n_clusters=4, outliers=0)
    >>> model = SRMPClassifier().fit([X[::2, :40], X[::2, 40:]], y[::2])
    >>> X[:, ::5] = 50
    >>> model.score([X[1::2, :40], X[1::2, 40:]], y[1::2])
    1.0
    """

    def __init__(
        self,
        n_nonzero: int | None = None,
        *,
        loss: str = "welsch",
        n_neighbors: int | None = None,
        ridge: float | str = "auto",
        standardize: bool | str = "auto",
    ) -> None:
        self.n_nonzero = n_nonzero
        self.loss = loss
        self.n_neighbors = n_neighbors
        self.ridge = ridge
        self.standardize = standardize

    def fit(
        self,
        X: Any,
        y: Any = None,
        *,
        client: Any = None,
        unlabelled: Any = None,
        **reading: Unpack[Reading],
    ) -> Self:
        """Keep the samples as atoms. Without `y`, X is a group or Dataset with a `y` in it.

        Samples whose label is `unlabelled`, such as -1, are left out.
        """
        self._check_options()
        views = open_views(X, **reading)
        labels = open_labels(y, labelled_among(views.sources), X, unlabelled=unlabelled, **reading)
        labels.require_two_classes()
        kept = labels.codes < len(labels.classes)
        owners = labels.codes[kept].astype(np.int32)
        require_atoms(self.n_nonzero, len(owners), "training sample(s)")
        rows = [view if kept.all() else view[kept] for view in read_atoms(views, client)]
        recipe = _choose(self._recipes(DEFAULTS, min(N_NONZERO, len(owners))), rows, owners)
        gallery = AtomBank.of(rows, recipe)
        fit = ClassifierFit(*recipe[:4], gallery, owners, labels.classes, len(owners))
        self._keep_with_views(fit, views)
        return self

    def _footprint(self, X: Any, **reading: Unpack[Reading]) -> Footprint:
        views = open_views(X, **reading)
        return Footprint(views.sources, memory_needs(views), "1")

    def _scorer(self) -> ResidualScorer:
        return ResidualScorer(self.gallery_, self.owners_, len(self.classes_))


def _choose(recipes: Sequence[Recipe], views: Sequence[np.ndarray], owners: np.ndarray) -> Recipe:
    if len(recipes) == 1:
        return recipes[0]
    rows = _trial_rows(owners)
    # A row that is held out must not leave its copy behind.
    rows = rows[distinct_rows(np.hstack([view[rows] for view in views]))]
    views, owners = [view[rows] for view in views], np.unique(owners[rows], return_inverse=True)[1]
    accuracies = []
    with blas_threads(1):
        for recipe in recipes:
            scorer = ResidualScorer(AtomBank.of(views, recipe), owners, owners.max() + 1)
            accuracies.append(scorer.held_out_accuracy(HELD_OUT))
            if accuracies[-1] >= GOOD_ENOUGH:
                break
    return recipes[int(np.argmax(accuracies))]


def _trial_rows(owners: np.ndarray) -> np.ndarray:
    """A shuffled sample, of few enough classes that its rows still have classmates in it."""
    rng = np.random.default_rng(0)
    rows = rng.permutation(len(owners))
    if len(rows) > TRIAL_ROWS:
        counts = np.bincount(owners)
        order = rng.permutation(len(counts))
        taken = np.minimum(counts[order], TRIAL_ROWS_PER_CLASS)
        rows = rows[np.isin(owners[rows], order[taken.cumsum() <= TRIAL_ROWS])]
    return rows[:TRIAL_ROWS]
