"""Classification by the class whose training samples best explain a query's robust code."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, ClassVar, NamedTuple, Self, Unpack

import numpy as np

from dasksub.base.calibration import Calibration
from dasksub.base.enrolment import (
    RETUNING_GROWTH,
    EnrollingClassifier,
    balanced_if_better,
    require_row_numbers,
)
from dasksub.base.model import Footprint
from dasksub.base.weights import check_class_weight, require_weighted_classes, weighed
from dasksub.data.alignment import labelled_among
from dasksub.data.inputs import Reading
from dasksub.data.labels import Labels, open_labels
from dasksub.data.matrices import Matrix, has_values
from dasksub.data.views import Views, open_views
from dasksub.engine.blas import blas_threads
from dasksub.engine.mask import Mask
from dasksub.errors import InputError
from dasksub.linalg.copies import first_copies
from dasksub.pursuit.atoms import mask_of_atoms, memory_needs, read_atoms, require_atoms
from dasksub.pursuit.bank import AtomBank, Recipe
from dasksub.pursuit.model import PursuitFit, PursuitModel
from dasksub.pursuit.trials import calibrate, choose_recipe, with_shortlist
from dasksub.pursuit.votes import AtomsInUse, Votes

N_NONZERO = 20
# (standardize, n_neighbors, ridge): for classes that are subspaces, as faces under changing light
# are; for features in different units; and for classes that overlap. The first wins a tie.
DEFAULTS = ((False, None, 0.01), (True, None, 0.1), (False, None, 0.3))


@dataclass(frozen=True)
class ClassifierFit(PursuitFit):
    owners: np.ndarray
    classes: np.ndarray
    n_atoms: int
    # Format 1 has none of these.
    class_weight: np.ndarray | None = None
    atom_weights: np.ndarray | None = None  # None if all are 1
    atom_rows: np.ndarray | None = None
    reach: float = np.inf
    calibration: Calibration | None = None
    n_samples_tuned: int | None = None

    @property
    def masses(self) -> np.ndarray:
        return np.bincount(self.owners, self.atom_weights, len(self.classes)).astype(float)

    def votes(self) -> Votes:
        weights = np.ones(len(self.classes)) if self.class_weight is None else self.class_weight
        return Votes(self.gallery, self.owners, weights, self.atom_weights, self.reach)


class _Samples(NamedTuple):
    """The labelled rows, of which copies in a class are one, with the weight of them all."""

    views: list[Matrix]
    owners: np.ndarray
    weights: np.ndarray | None  # None if all are 1
    numbers: np.ndarray

    @classmethod
    def of(cls, rows: list[Matrix], labels: Labels, weights: np.ndarray | None) -> _Samples:
        numbers = np.flatnonzero(labels.known)
        owners = labels.codes[numbers].astype(np.int32)
        keys = np.column_stack([owners, *map(_first_equals, rows)])
        _, first, sample = np.unique(keys, axis=0, return_index=True, return_inverse=True)
        totals = np.bincount(first[sample], None if weights is None else weights[numbers])
        if len(first := np.sort(first)) < len(numbers):
            rows = [view[first] for view in rows]
        weights = None if (totals[first] == 1).all() else totals[first].astype(float)
        return cls(rows, owners[first], weights, numbers[first])


class SRMPClassifier(PursuitModel, EnrollingClassifier):
    """Classify samples with one or more views, even if many of their entries are grossly wrong.

    A query is coded on the training samples by `dasksub.srmp`. A class's score is the share of
    the query's weighted squares that its atoms alone explain, averaged over the views.

    Parameters
    ----------
    n_nonzero : int or None
        The most training samples in a code. None is 20, or all of them if there are fewer.
    loss : "welsch", "huber", "cauchy" or "squared"
    n_neighbors : int, None or "auto"
        Offer a query only its nearest training samples. That is much faster on a large gallery,
        but the search for them is not robust. "auto" offers 100 of a gallery of over 2,000, and
        all to a query that is unusually far from it.
    ridge : float or "auto"
        A penalty on the squared coefficients.
    standardize : bool or "auto"
        Clip, centre and scale the features of views that are not sparse. "auto", here and for
        `ridge`, takes the best leave-one-out accuracy on the training samples.
    class_weight : "auto", "balanced", None or mapping
        A class's score is multiplied by its weight to the power 0.4. "auto" is "balanced", unless
        a small gallery is nearly even and gains nothing by it.
    missing : "error", "skip" or "fill"
        For samples that lack some values, in the fit and in queries. Those that lack all are
        always passed over.

    Attributes
    ----------
    classes_, class_weight_ : (n_classes,)
    n_nonzero_, n_neighbors_, ridge_, standardize_
        What was used.
    n_atoms_, n_skipped_, n_views_, view_widths_, view_names_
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

    _records: ClassVar[Any] = (*PursuitModel._records, Calibration)

    def __init__(
        self,
        n_nonzero: int | None = None,
        *,
        loss: str = "welsch",
        n_neighbors: int | str | None = "auto",
        ridge: float | str = "auto",
        standardize: bool | str = "auto",
        class_weight: Any = "auto",
        missing: str = "error",
    ) -> None:
        self.n_nonzero = n_nonzero
        self.loss = loss
        self.n_neighbors = n_neighbors
        self.ridge = ridge
        self.standardize = standardize
        self.class_weight = class_weight
        self.missing = missing

    def fit(
        self,
        X: Any,
        y: Any = None,
        sample_weight: Any = None,
        *,
        client: Any = None,
        unlabelled: Any = None,
        **reading: Unpack[Reading],
    ) -> Self:
        """Keep the samples as atoms. Without `y`, X is a group or Dataset with a `y` in it.

        Samples whose label is `unlabelled`, such as -1, are left out whatever they hold, as are
        those with no data.
        """
        self._check_options()
        views = open_views(X, **reading)
        samples = labelled_among(views.sources)
        labels = open_labels(y, samples, X, unlabelled=unlabelled, **reading)
        require_weighted_classes(self.class_weight, labels.classes)
        labels, weights = weighed(labels, samples, sample_weight)
        rows, labels, mask = self._read(views, labels, client, None)
        labels.require_two_classes()
        require_atoms(self.n_nonzero, int(labels.counts.sum()), "training sample(s)")
        self._begin(views, _Samples.of(rows, labels, weights), labels, mask)
        return self

    def partial_fit(
        self,
        X: Any,
        y: Any = None,
        classes: Any = None,
        sample_weight: Any = None,
        *,
        client: Any = None,
        unlabelled: Any = None,
        **reading: Unpack[Reading],
    ) -> Self:
        """Enrol more samples, of old or new classes. They are standardised as the first were."""
        self._check_options()
        is_fitted = "gallery_" in vars(self)
        views = (
            Views(tuple(self._open_queries(X, **reading)))
            if is_fitted
            else open_views(X, **reading)
        )
        samples = labelled_among(views.sources)
        labels = open_labels(y, samples, X, unlabelled=unlabelled, **reading)
        labels, weights = weighed(labels, samples, sample_weight)
        rows, labels, mask = self._read(views, labels, client, self._mask() if is_fitted else None)
        labels, codes = self._among_known(labels, classes)
        new = _Samples.of(rows, labels, weights)
        if not is_fitted:
            self._begin(views, new, labels, mask)
            return self
        old = self._stored_fit()
        n_seen = vars(self).get("n_rows_seen_", old.n_atoms)
        if old.atom_weights is not None or new.weights is not None:
            weights = np.concatenate(
                [_or_ones(old.atom_weights, old.owners), _or_ones(new.weights, new.owners)]
            )
        else:
            weights = None
        fit = replace(
            old,
            gallery=old.gallery.extended(new.views),
            owners=np.concatenate([codes[old.owners], new.owners]),
            classes=labels.classes,
            n_atoms=old.n_atoms + len(new.owners),
            atom_weights=weights,
            atom_rows=None
            if old.atom_rows is None
            else np.append(old.atom_rows, n_seen + new.numbers),
            calibration=self._recoded_calibration(codes),
            n_samples_tuned=old.n_atoms if old.n_samples_tuned is None else old.n_samples_tuned,
        )
        if fit.n_atoms >= RETUNING_GROWTH * (fit.n_samples_tuned or 0) or self._was_changed(old):
            fit = self._resettled(fit)
        else:
            # The classes that were there keep their weights, and so their scores' meaning.
            totals = old.masses * old.votes().class_weights
            fit = replace(fit, class_weight=self._class_weights(fit.classes, fit.masses, totals))
        self._keep(fit)
        self._count_rows(labels, n_seen)
        return self

    def forget(self, classes: Any) -> Self:
        """Drop a class, or several, with all that the model holds or has learned of them."""
        codes, old = self._codes_without(classes), self._stored_fit()
        kept = codes[old.owners] >= 0
        fit = replace(
            old,
            gallery=old.gallery.only(kept),
            owners=codes[old.owners[kept]],
            classes=old.classes[codes >= 0],
            n_atoms=int(kept.sum()),
            atom_weights=None if old.atom_weights is None else old.atom_weights[kept],
            atom_rows=None if old.atom_rows is None else old.atom_rows[kept],
        )
        self._keep(self._resettled(fit))
        self._drop_names(old.classes[codes < 0])
        return self

    def _read(
        self, views: Views, labels: Labels, client: Any, mask: Mask | None
    ) -> tuple[list[Matrix], Labels, Mask]:
        """The labelled rows that have data, the labels of those alone, and the mask."""
        find = partial(self._fit_mask, wanted=labels.known)
        mask = mask or mask_of_atoms(views, client, self.missing, find)
        rows, numbers = read_atoms(views, client, mask, labels.known)
        return rows, labels.only(np.bincount(numbers, minlength=views.n_rows) > 0), mask

    def _begin(self, views: Views, samples: _Samples, labels: Labels, mask: Mask) -> None:
        rows, owners, weights, numbers = samples
        masses = np.bincount(owners, weights).astype(float)

        def fit_with(emphases: np.ndarray) -> ClassifierFit:
            recipe = choose_recipe(self._recipes_for(len(owners)), rows, owners, masses * emphases)
            atoms = AtomBank.of(rows, recipe), owners, labels.classes, len(owners)
            return self._calibrated(ClassifierFit(*recipe[:4], *atoms, emphases, weights, numbers))

        self._keep_with_views(self._tuned(fit_with, labels.classes, masses, owners), views)
        self._keep_mask(mask)
        self._count_rows(labels, 0)

    def _resettled(self, fit: ClassifierFit) -> ClassifierFit:
        """Chosen again, but for `standardize`: the atoms are no longer the samples as given."""
        recipes = [
            recipe._replace(standardize=False)
            for recipe in self._recipes_for(fit.n_atoms)
            if recipe.standardize == fit.standardize
        ]
        if not recipes:
            raise InputError("standardize has changed since the fit: set it back, or fit again")
        views = fit.gallery.split(fit.gallery.coder.atoms)

        def fit_with(emphases: np.ndarray) -> ClassifierFit:
            recipe = choose_recipe(recipes, views, fit.owners, fit.masses * emphases)
            gallery = fit.gallery.coding_by(recipe)
            chosen = replace(fit, gallery=gallery, ridge=recipe.ridge, n_nonzero=recipe.n_nonzero)
            return self._calibrated(replace(chosen, class_weight=emphases, reach=np.inf))

        return self._tuned(fit_with, fit.classes, fit.masses, fit.owners)

    def _tuned(
        self,
        fit_with: Callable[[np.ndarray], ClassifierFit],
        classes: np.ndarray,
        masses: np.ndarray,
        owners: np.ndarray,
    ) -> ClassifierFit:
        weights = self._class_weights(classes, masses)
        in_doubt = self._doubts_balancing(masses, np.maximum(masses, np.bincount(owners)))
        with blas_threads(1):
            return balanced_if_better(fit_with, weights) if in_doubt else fit_with(weights)

    def _calibrated(self, fit: ClassifierFit) -> ClassifierFit:
        votes, is_whole = fit.votes(), len(fit.classes) > 1
        if is_whole and self.n_neighbors == "auto":
            votes = with_shortlist(votes)
        calibration = calibrate(votes, fit.masses * votes.class_weights) if is_whole else None
        return replace(
            fit,
            gallery=votes.gallery,
            n_neighbors=votes.gallery.n_neighbors,
            reach=votes.reach,
            calibration=calibration,
            n_samples_tuned=fit.n_atoms * is_whole,
        )

    def _recipes_for(self, n_atoms: int) -> list[Recipe]:
        return self._recipes(DEFAULTS, min(N_NONZERO, n_atoms))

    def _was_changed(self, fit: ClassifierFit) -> bool:
        """Whether an option has been set to something other than the value in use."""
        offered = None if self.n_neighbors == "auto" else fit.n_neighbors
        used = fit.standardize, offered, fit.ridge, fit.n_nonzero, fit.gallery.coder.settings.loss
        is_offered = Recipe(*used) in self._recipes_for(fit.n_atoms)
        return not is_offered or self._weighs_otherwise(fit.masses, fit.class_weight)

    def _check_options(self) -> None:
        super()._check_options()
        check_class_weight(self.class_weight)

    def _footprint(self, X: Any, **reading: Unpack[Reading]) -> Footprint:
        views = open_views(X, **reading)
        return Footprint(views.sources, memory_needs(views), "1")

    def _stored_fit(self) -> ClassifierFit:
        return self._fitted_as(ClassifierFit)

    def _scorer(self) -> Votes:
        self._require_two_classes()
        return self._stored_fit().votes()

    def _explainer(self) -> AtomsInUse:
        return AtomsInUse(self._scorer(), require_row_numbers(self._stored_fit().atom_rows))


def _first_equals(rows: Matrix) -> np.ndarray:
    """`first_copies`, but only to the bit: no sample that differs may be lost."""
    first = first_copies(rows)
    later = np.flatnonzero(first < np.arange(len(first)))
    differing = later[has_values(rows[later] != rows[first[later]])]
    first[differing] = differing
    return first


def _or_ones(weights: np.ndarray | None, owners: np.ndarray) -> np.ndarray:
    return np.ones(len(owners)) if weights is None else weights
