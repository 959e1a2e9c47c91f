"""What CRC, AbsCRC and DSL share: a gallery that is surveyed, tuned on, and made into a scorer."""

from collections.abc import Callable
from typing import Any, ClassVar, NamedTuple, Self, Unpack

import numpy as np
from sklearn.utils.metaestimators import available_if
from sklearn.utils.validation import check_is_fitted

from dasksub.classifier import Classifier
from dasksub.classify.gallery import Features, Gallery, Moments, Rows
from dasksub.classify.job import Layout, Survey
from dasksub.classify.tuning.margins import MOST_PROBES
from dasksub.data.inputs import Reading, open_samples
from dasksub.data.labels import Labels, merge_classes, open_labels
from dasksub.engine import Engine
from dasksub.engine.blas import threads_for
from dasksub.errors import InputError
from dasksub.model import plain_facts
from dasksub.scorer import Scorer

# Settings are chosen again once enrolment has grown the gallery by this factor.
_RETUNING_GROWTH = 1.1


class Settled(NamedTuple):
    attributes: dict[str, Any]
    scorer: Scorer | None = None  # if choosing the settings did most of its work


class GalleryClassifier(Classifier):
    """Only the gallery and the settings are stored. The scorer is made from them when needed."""

    _records = (Gallery, Moments, Rows)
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
        layout = self._layout(labels, source.n_features)
        with Engine(source, client=client, title=type(self).__name__) as engine:
            survey = Survey(engine, labels, layout)
            attributes, scorer = self._fit(survey)
            chosen = ", ".join(f"{k}={v}" for k, v in plain_facts(attributes).items())
            engine.progress.note(f"done, with {chosen}")
        # Nothing is set until here, so a failed fit leaves the estimator as it was.
        self.__dict__.update(attributes, _compiled=scorer or self._compile(attributes))
        self.classes_ = labels.classes
        self.n_samples_ = self.n_samples_tuned_ = int(labels.counts.sum())
        self._remember_features(source)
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
        source = self._open_queries(X, **reading) if old else open_samples(X, **reading)
        labels = open_labels(y, source, X, unlabelled=unlabelled, **reading)
        if classes is not None and len(stray := np.setdiff1d(labels.classes, classes)):
            raise InputError(f"the label {stray.tolist()[0]!r} is not one of the given classes")
        if old:
            labels = labels.among(merge_classes(self.classes_, labels.classes))
        n_seen, n_classes = self.n_samples_ if old else 0, len(labels.classes)
        n_samples, n_tuned = n_seen + int(labels.counts.sum()), self.n_samples_tuned_ if old else 0
        features: Features = type(self)._features
        with Engine(source, client=client, title=type(self).__name__) as engine:
            layout = self._layout(labels, source.n_features)
            gallery = Survey(engine, labels, layout, n_seen).gallery(features)
            if old:
                codes = np.searchsorted(labels.classes, self.classes_).astype(np.int32)
                gallery = old.recoded(codes, n_classes).enrol(gallery, features, MOST_PROBES)
            attributes: dict[str, Any] = {"gallery_": gallery}
            scorer = None
            if n_classes > 1 and (n_samples >= _RETUNING_GROWTH * n_tuned or self._was_changed()):
                attributes, scorer = self._settle(gallery)
                n_tuned = n_samples
        self.__dict__.update(attributes, _compiled=scorer)
        self.classes_, self.n_samples_, self.n_samples_tuned_ = labels.classes, n_samples, n_tuned
        if not old:
            self._remember_features(source)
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
            scorer = self._compiled = self._compile(self.__dict__)
        return scorer

    def _identity(self) -> Any:
        # The scorer's last digits may differ between processes, and these do not.
        return type(self).__name__, {k: v for k, v in vars(self).items() if k.endswith("_")}

    def summary(self) -> dict[str, Any]:
        facts = super().summary()
        del facts["n_samples_tuned"]
        return facts

    def _fit(self, survey: Survey) -> Settled:
        gallery = survey.gallery(type(self)._features)
        survey.engine.progress.step("choosing settings")
        with threads_for(min(gallery.counts.sum(), survey.engine.sources[0].n_features) * 8):
            return self._settle(gallery)

    def _layout(self, labels: Labels, n_features: int) -> Layout:
        return Layout.linear(labels, n_features, all_rows=False)

    def _check_options(self) -> None:
        raise NotImplementedError

    def _settle(self, gallery: Gallery) -> Settled:
        """`gallery_` and the settings, with those that are "auto" chosen."""
        raise NotImplementedError

    def _compile(self, fitted: dict[str, Any]) -> Scorer:
        raise NotImplementedError


def given(option: Any) -> float | None:
    """A numeric option, or None for "auto"."""
    return None if isinstance(option, str) else float(option)
