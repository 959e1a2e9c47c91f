"""What CRC, AbsCRC and DSL share: a gallery that is surveyed, tuned on, and made into a scorer."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, fields
from typing import Any, ClassVar, NamedTuple, Self, Unpack

import numpy as np
from sklearn.utils.metaestimators import available_if
from sklearn.utils.validation import check_is_fitted

from dasksub.base.classifier import Classifier
from dasksub.base.model import Footprint, attributes_of, plain_facts
from dasksub.base.scorer import Scorer
from dasksub.classify.fit import GalleryReader, Retention, memory_needs
from dasksub.classify.gallery import Features, Gallery, Moments, Rows
from dasksub.classify.tuning.margins import MOST_PROBES
from dasksub.data.inputs import Reading, open_samples
from dasksub.data.labels import Labels, merge_classes, open_labels
from dasksub.engine.blas import threads_for
from dasksub.engine.core import Engine
from dasksub.errors import InputError

# Settings are chosen again once enrolment has grown the gallery by this factor.
_RETUNING_GROWTH = 1.1


@dataclass(frozen=True)
class GalleryFit(ABC):
    """The fitted attributes: a gallery and, in a subclass, the settings in use."""

    gallery: Gallery

    @abstractmethod
    def scorer(self) -> Scorer: ...


@dataclass(frozen=True)
class _Enrolled:
    gallery: Gallery  # under the settings that it had


class Settled(NamedTuple):
    fit: GalleryFit
    scorer: Scorer | None = None  # if choosing the settings did most of its work


class GalleryClassifier(Classifier):
    """Only the gallery and the settings are stored. The scorer is made from them when needed."""

    _records = (Gallery, Moments, Rows)
    _fit_type: ClassVar[type[GalleryFit]]
    _features: ClassVar[Callable[..., np.ndarray]]

    gallery_: Gallery
    n_samples_: int
    n_samples_tuned_: int

    def fit(
        self,
        X: Any,
        y: Any = None,
        *,
        client: Any = None,
        unlabelled: Any = None,
        **reading: Unpack[Reading],
    ) -> Self:
        """Fit on samples and labels of any kind that dasksub reads.

        Without `y`, X is a Zarr group or a Dataset that has one. Samples with the label
        `unlabelled`, such as -1, are left out.
        """
        self._check_options()
        source = open_samples(X, **reading)
        labels = open_labels(y, source, X, unlabelled=unlabelled, **reading)
        labels.require_two_classes()
        retention = self._retention(labels, source.n_features)
        with Engine(source, client=client, title=type(self).__name__) as engine:
            reader = GalleryReader(engine, labels, retention)
            fit, scorer = self._fit(reader)
            chosen = ", ".join(f"{k}={v}" for k, v in plain_facts(attributes_of(fit)).items())
            engine.progress.note(f"done, with {chosen}")
        self._compiled: Scorer | None = scorer or fit.scorer()
        self._keep(fit, source)
        self.classes_ = labels.classes
        self.n_samples_ = self.n_samples_tuned_ = int(labels.counts.sum())
        return self

    def _can_enrol(self) -> bool:
        return False

    @available_if(lambda self: self._can_enrol())
    def partial_fit(
        self,
        X: Any,
        y: Any = None,
        classes: Any = None,
        *,
        client: Any = None,
        unlabelled: Any = None,
        **reading: Unpack[Reading],
    ) -> Self:
        """Enrol more samples, of old or new classes. `classes` is optional, and only checked."""
        self._check_options()
        old: Gallery | None = vars(self).get("gallery_")
        source = self._open_queries(X, **reading)[0] if old else open_samples(X, **reading)
        labels = open_labels(y, source, X, unlabelled=unlabelled, **reading)
        if classes is not None and len(stray := np.setdiff1d(labels.classes, classes)):
            raise InputError(f"the label {stray.tolist()[0]!r} is not one of the given classes")
        if old:
            labels = labels.among(merge_classes(self.classes_, labels.classes))
        n_seen, n_classes = self.n_samples_ if old else 0, len(labels.classes)
        n_samples, n_tuned = n_seen + int(labels.counts.sum()), self.n_samples_tuned_ if old else 0
        features: Features = type(self)._features
        with Engine(source, client=client, title=type(self).__name__) as engine:
            retention = self._retention(labels, source.n_features)
            gallery = GalleryReader(engine, labels, retention, n_seen).gallery(features)
            if old:
                codes = np.searchsorted(labels.classes, self.classes_).astype(np.int32)
                gallery = old.recoded(codes, n_classes).enrol(gallery, features, MOST_PROBES)
            fit: Any = _Enrolled(gallery)
            scorer = None
            if n_classes > 1 and (n_samples >= _RETUNING_GROWTH * n_tuned or self._was_changed()):
                (fit, scorer), n_tuned = self._settle(gallery), n_samples
        self._keep(fit, None if old else source)
        self._compiled = scorer
        self.classes_, self.n_samples_, self.n_samples_tuned_ = labels.classes, n_samples, n_tuned
        return self

    def _was_changed(self) -> bool:
        """Whether an option has been set to something other than the value in use."""
        options = self.get_params().items()
        return any(v != "auto" and v != vars(self).get(f"{k}_", v) for k, v in options)

    def __getstate__(self) -> dict[str, Any]:
        return {k: v for k, v in super().__getstate__().items() if k != "_compiled"}

    def _scorer(self) -> Scorer:
        if (scorer := vars(self).get("_compiled")) is None:
            check_is_fitted(self, "gallery_")
            if len(self.classes_) < 2:
                raise InputError("the gallery has only 1 class: enrol another before predicting")
            fitted = (getattr(self, f"{field.name}_") for field in fields(self._fit_type))
            scorer = self._compiled = self._fit_type(*fitted).scorer()
        return scorer

    def _identity(self) -> Any:
        # The scorer's last digits may differ between processes, and these do not.
        return type(self), {k: v for k, v in vars(self).items() if k.endswith("_")}

    def summary(self) -> dict[str, Any]:
        facts = super().summary()
        del facts["n_samples_tuned"]
        return facts

    def _fit(self, reader: GalleryReader) -> Settled:
        gallery = reader.gallery(type(self)._features)
        reader.engine.progress.step("choosing settings")
        with threads_for(min(gallery.counts.sum(), reader.engine.sources[0].n_features) * 8):
            return self._settle(gallery)

    def _retention(self, labels: Labels, n_features: int) -> Retention:
        return Retention.linear(labels, n_features, all_rows=False)

    def _footprint(self, X: Any, **reading: Unpack[Reading]) -> Footprint:
        source = open_samples(X, **reading)
        retention = self._retention(open_labels(None, source, X, **reading), source.n_features)
        passes = "1 or 2, or more if the classes' sums do not fit a worker at once"
        return Footprint([source], memory_needs(source, retention), passes)

    def _settle(self, gallery: Gallery) -> Settled:
        """The gallery and the settings, with those that are "auto" chosen."""
        raise NotImplementedError


def given(option: Any) -> float | None:
    """A numeric option, or None for "auto"."""
    return None if isinstance(option, str) else float(option)
