"""What CRC, AbsCRC and DSL share: a gallery that is surveyed, tuned on, and made into a scorer."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, ClassVar, NamedTuple, Self, Unpack

import numpy as np
from sklearn.utils.metaestimators import available_if
from sklearn.utils.validation import check_is_fitted

from dasksub.base.calibration import Calibration
from dasksub.base.enrolment import (
    RETUNING_GROWTH,
    EnrollingClassifier,
    balanced_if_better,
    require_row_numbers,
)
from dasksub.base.model import Footprint, attributes_of, plain_facts
from dasksub.base.weights import check_class_weight, require_weighted_classes, weighed
from dasksub.classify.fit import GalleryReader, Retention, among_present, memory_needs
from dasksub.classify.gallery import LONGEST_SIDE, Features, Gallery, Moments, Rows
from dasksub.classify.piecewise import PiecewiseScorer
from dasksub.data.inputs import Reading, open_samples
from dasksub.data.labels import Labels, open_labels
from dasksub.data.source import Source
from dasksub.engine.blas import threads_for
from dasksub.engine.core import Engine
from dasksub.errors import InputError
from dasksub.options import require_choice

# The settings by name, with None for one that is to be chosen.
Settings = dict[str, Any]
# A scorer that is patched gains pieces, so after this many patches it is made afresh.
_MOST_PATCHES = 64


@dataclass(frozen=True)
class GalleryFit(ABC):
    """The fitted attributes: a gallery and, in a subclass, the settings in use."""

    gallery: Gallery

    @abstractmethod
    def scorer(self) -> PiecewiseScorer: ...

    def patched(self, scorer: PiecewiseScorer, codes: np.ndarray) -> PiecewiseScorer:
        """The scorer, given one whose class c is now `codes[c]`, or -1 if it has changed."""
        return self.scorer()

    def to_store(self, keep_rows: bool) -> Gallery:
        return self.gallery.to_store(keep_rows, firsts=False)


class Settled(NamedTuple):
    fit: GalleryFit
    scorer: PiecewiseScorer
    calibration: Calibration | None


class _Working(NamedTuple):
    """What a model has in memory beyond its fitted attributes, and can do without."""

    gallery: Gallery | None = None  # with its probes
    scorer: PiecewiseScorer | None = None
    codes: np.ndarray | None = None  # what the scorer's classes have become, if it is out of date
    n_patches: int = 0


class GalleryClassifier(EnrollingClassifier):
    """Only the gallery and the settings are stored. The scorer is made from them when needed."""

    _records: ClassVar[tuple[type, ...]] = (Gallery, Moments, Rows, Calibration)
    _fit_type: ClassVar[type[GalleryFit]]
    _features: ClassVar[Callable[..., np.ndarray]]
    _working = _Working()

    keep_rows: bool
    gallery_: Gallery
    n_samples_: int

    @property
    def class_weight_(self) -> np.ndarray:
        return self.gallery_.emphases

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
        """Fit on samples and labels of any kind that dasksub reads.

        Without `y`, X is a Zarr group or a Dataset that has one. Samples with the label
        `unlabelled`, such as -1, are left out whatever they hold, as are those with no data. A
        sample of weight w counts as w copies of it.
        """
        self._check_options()
        source = open_samples(X, **reading)
        labels = open_labels(y, source, X, unlabelled=unlabelled, **reading)
        require_weighted_classes(self.class_weight, labels.classes)
        labels, weights = weighed(labels, source, sample_weight)

        def settle(labels: Labels) -> Settled:
            labels.require_two_classes()
            reader = GalleryReader(engine, labels, weights, self._retention(labels, source), mask)
            return self._fit(reader, labels.classes)

        with Engine(source, client=client, title=type(self).__name__) as engine:
            mask = self._fit_mask(engine, labels.known)
            labels, settled = among_present(labels, settle)
            facts = plain_facts(attributes_of(settled.fit))
            engine.progress.note(f"done, with {', '.join(f'{k}={v}' for k, v in facts.items())}")
        self._adopt(settled, labels.classes, source)
        self._keep_mask(mask)
        self._count_rows(labels, 0)
        return self

    def _can_enrol(self) -> bool:
        return True

    @available_if(lambda self: self._can_enrol())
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
        """Enrol more samples, of old or new classes. `classes` is optional, and only checked."""
        self._check_options()
        old = self._gallery() if "gallery_" in vars(self) else None
        source = self._open_queries(X, **reading)[0] if old else open_samples(X, **reading)
        labels = open_labels(y, source, X, unlabelled=unlabelled, **reading)
        labels, weights = weighed(labels, source, sample_weight)
        n_seen = vars(self).get("n_rows_seen_", self.n_samples_) if old else 0
        features: Features = type(self)._features

        def read(given: Labels) -> tuple[Labels, np.ndarray, Gallery]:
            labels, codes = self._among_known(given, classes)
            counts = labels.counts.copy()
            counts[codes] += old.counts if old else 0
            retention = self._retention(labels, source, counts)
            reader = GalleryReader(engine, labels, weights, retention, mask, n_seen)
            return labels, codes, reader.gallery(features)

        with Engine(source, client=client, title=type(self).__name__) as engine:
            mask = self._mask() if old else self._fit_mask(engine, labels.known)
            _, (labels, codes, gallery) = among_present(labels, read)
            if old:
                recoded = old.recoded(codes, len(labels.classes))
                gallery = recoded.enrol(gallery, features, self._keeps_every_row())
            if len(labels.classes) > 1 and self._is_due(gallery):
                settled = self._resettle(self._weighted(gallery, labels.classes, old), codes)
                self._adopt(settled, labels.classes, None if old else source)
            else:
                # The classes that were there keep their weights, and so their scores' meaning.
                totals = old.masses * old.emphases if old else None
                gallery = self._weighted(gallery, labels.classes, old, totals)
                self._adopt_samples(gallery, labels, codes, None if old else source)
        self._keep_mask(mask)
        self._count_rows(labels, n_seen)
        return self

    def forget(self, classes: Any) -> Self:
        """Drop a class, or several, with all that the model holds or has learned of them."""
        codes = self._codes_without(classes)
        if self._was_changed():
            raise InputError("options have changed since the fit: set them back, or fit again")
        old, left, gone = self._gallery(), self.classes_[codes >= 0], self.classes_[codes < 0]
        gallery = self._weighted(old.recoded(codes, len(left)), left, old)
        self._adopt(self._resettle(gallery, codes), left)
        self._drop_names(gone)
        return self

    def _gallery(self) -> Gallery:
        return self._working.gallery or self.gallery_.with_probes()

    def _weighted(
        self,
        gallery: Gallery,
        classes: np.ndarray,
        old: Gallery | None = None,
        totals: np.ndarray | None = None,
    ) -> Gallery:
        # It was tuned without weights, so it gains them only when they are asked for.
        is_format_1 = old and old.class_weights is None and len(old.counts) > 1
        if is_format_1 and self.class_weight == "auto":
            return gallery
        weights = self._class_weights(classes, gallery.masses, totals)
        return replace(gallery, class_weights=weights)

    def _is_due(self, gallery: Gallery) -> bool:
        """Whether enrolment is to work out the settings again."""
        n_tuned = vars(self).get("n_samples_tuned_", 0)
        has_grown = gallery.counts.sum() >= RETUNING_GROWTH * n_tuned and gallery.can_be_tuned
        if not n_tuned or has_grown or self._was_changed():
            return True
        return self._weighs_otherwise(self.gallery_.masses, self.gallery_.class_weights)

    def _was_changed(self) -> bool:
        """Whether an option has been set to something other than the value in use."""
        given = self._settings().items()
        return any(v is not None and v != vars(self).get(f"{k}_", v) for k, v in given)

    def _resettle(self, gallery: Gallery, codes: np.ndarray) -> Settled:
        """Without probes of every class, "auto" keeps what it chose, and the calibration stays."""
        settings = self._settings()
        with self._threads(gallery):
            if gallery.can_be_tuned or not vars(self).get("n_samples_tuned_"):
                return self._tuned(gallery, partial(self._settle, settings=settings))
            if self._in_doubt(gallery) and (self.class_weight_ == 1).all():
                gallery = replace(gallery, class_weights=np.ones(len(gallery.counts)))
            kept = {k: vars(self)[f"{k}_"] if v is None else v for k, v in settings.items()}
            settled = self._settle(gallery, kept, tune=False)
        if self._was_changed():  # the old scores no longer say what the new ones mean
            return settled
        return settled._replace(calibration=self._recoded_calibration(codes))

    def _in_doubt(self, gallery: Gallery) -> bool:
        is_weighted = gallery.class_weights is not None
        return is_weighted and self._doubts_balancing(gallery.masses, gallery.sizes)

    def _tuned(self, gallery: Gallery, settle: Callable[[Gallery], Settled]) -> Settled:
        if not self._in_doubt(gallery):
            return settle(gallery)
        return balanced_if_better(
            lambda weights: settle(replace(gallery, class_weights=weights)), gallery.emphases
        )

    def _adopt(self, settled: Settled, classes: np.ndarray, source: Source | None = None) -> None:
        fit, scorer, self.calibration_ = settled
        self._keep(replace(fit, gallery=fit.to_store(self.keep_rows)), source)
        self._working, self.classes_ = _Working(fit.gallery, scorer), classes
        self.n_samples_ = self.n_samples_tuned_ = int(fit.gallery.counts.sum())

    def _adopt_samples(
        self, gallery: Gallery, new: Labels, codes: np.ndarray, source: Source | None
    ) -> None:
        """Under the settings that it has. The scorer is brought up to date when it is needed."""
        _, scorer, earlier, n_patches = self._working
        unchanged = np.where(new.counts[codes] > 0, -1, codes).astype(np.int32)
        if earlier is not None:
            unchanged = np.append(unchanged, np.int32(-1))[earlier]
        if len(new.classes) > 1:
            stored = replace(self._stored_fit(), gallery=gallery).to_store(self.keep_rows)
        else:
            stored = gallery.to_store(self._keeps_every_row(), "first" in self._settings().values())
        self._keep(_Enrolled(stored, self._recoded_calibration(codes), new.classes), source)
        self._working = _Working(gallery, scorer, unchanged if scorer else None, n_patches)
        self.n_samples_ = int(gallery.counts.sum())
        self.n_samples_tuned_ = vars(self).get("n_samples_tuned_", 0)

    def __getstate__(self) -> dict[str, Any]:
        return {k: v for k, v in super().__getstate__().items() if k != "_working"}

    def _stored_fit(self) -> GalleryFit:
        return self._fitted_as(self._fit_type)

    def _scorer(self) -> PiecewiseScorer:
        gallery, scorer, codes, n_patches = self._working
        if scorer is None or codes is not None:
            check_is_fitted(self, "gallery_")
            self._require_two_classes()
            if scorer is None or codes is None or n_patches >= _MOST_PATCHES:
                scorer, n_patches = self._stored_fit().scorer(), 0
            else:
                scorer, n_patches = self._stored_fit().patched(scorer, codes), n_patches + 1
            self._working = _Working(gallery, scorer, None, n_patches)
        return scorer

    def _explained_rows(self) -> Rows:
        gallery = self.gallery_
        require_row_numbers(gallery.rows.numbers)
        if not gallery.has_every_row:
            label = self.classes_.tolist()[gallery.moments.classes[0]]
            raise InputError(
                f"the model keeps only a summary of large classes such as {label!r}, so it cannot "
                "explain: fit it again with keep_rows=True (--keep-rows)"
            )
        return gallery.rows

    def _check_options(self) -> None:
        super()._check_options()
        check_class_weight(self.class_weight)
        require_choice("keep_rows", self.keep_rows, True, False, np.True_, np.False_)

    def _fit(self, reader: GalleryReader, classes: np.ndarray) -> Settled:
        gallery = self._weighted(reader.gallery(type(self)._features), classes)
        reader.engine.progress.step("choosing settings")
        with self._threads(gallery):
            return self._tuned(gallery, partial(self._settle, settings=self._settings()))

    def _threads(self, gallery: Gallery) -> Any:
        return threads_for(min(gallery.counts.sum(), gallery.rows.values.shape[1]) * 8)

    def _keeps_every_row(self) -> bool:
        return bool(self.keep_rows)

    def _retention(
        self, labels: Labels, source: Source, counts: np.ndarray | None = None
    ) -> Retention:
        """Or a refusal. `counts` include any samples that the model has already."""
        size, what = self._solved_together(labels.counts if counts is None else counts)
        if (side := min(size, source.n_features)) > LONGEST_SIDE:
            raise InputError(
                f"with over {LONGEST_SIDE:,} features {type(self).__name__} takes at most "
                f"{LONGEST_SIDE:,} samples in {what}, but has {size:,} of {source.n_features:,} "
                "features: leave some out with unlabelled or sample_weight, or use fewer features"
            )
        return Retention.linear(labels, source, self._keeps_every_row(), side)

    def _solved_together(self, counts: np.ndarray) -> tuple[int, str]:
        """The most samples that share a matrix, and what they make up."""
        return int(counts.sum()), "its gallery"

    def _footprint(self, X: Any, **reading: Unpack[Reading]) -> Footprint:
        source = open_samples(X, **reading)
        retention = self._retention(open_labels(None, source, X, **reading), source)
        passes = "1 or 2, or more if the classes' sums do not fit a worker at once"
        return Footprint([source], memory_needs(source, retention), passes)

    def _settings(self) -> Settings:
        """As the options give them."""
        raise NotImplementedError

    def _settle(self, gallery: Gallery, settings: Settings, tune: bool = True) -> Settled:
        """The fit, with the settings that are None chosen. Without `tune` it uses no probes."""
        raise NotImplementedError


@dataclass(frozen=True)
class _Enrolled:
    gallery: Gallery
    calibration: Calibration | None
    classes: np.ndarray


def given(option: Any) -> float | None:
    """A numeric option, or None for "auto"."""
    return None if isinstance(option, str) else float(option)
