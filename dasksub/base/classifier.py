"""What every dasksub classifier shares: predictions and scores, from its one `Scorer`."""

from collections.abc import Sequence
from typing import Any, Unpack

import numpy as np
from sklearn.base import ClassifierMixin

from dasksub.base import ranks
from dasksub.base.apply import apply
from dasksub.base.calibration import Calibration
from dasksub.base.model import Model
from dasksub.base.no_label import label_column, narrowed
from dasksub.base.placement import place_scorer, scoring_needs
from dasksub.data.alignment import labelled_among
from dasksub.data.columns import Column
from dasksub.data.inputs import Reading
from dasksub.data.labels import open_labels, values_for
from dasksub.data.source import Source
from dasksub.engine.kernels import Kernel
from dasksub.errors import InputError


class Classifier(ClassifierMixin, Model):
    """A subclass sets `classes_` in `fit`, and implements `_scorer`."""

    classes_: np.ndarray

    def predict(self, X: Any, *, client: Any = None, **reading: Unpack[Reading]) -> Any:
        """The class of each sample: a Dask array for Dask input, and else a NumPy array.

        One that is passed over gets "" if the classes are text, and else the first of -1, -2, ...
        that is no class.
        """
        views, column = self._open_queries(X, **reading), label_column(self.classes_)
        labels = self._classify(views, ranks.predict_block, "label", column, client)
        return narrowed(labels, self.classes_)

    def class_scores(self, X: Any, *, client: Any = None, **reading: Unpack[Reading]) -> Any:
        """Samples x classes, in the order of `classes_`. The highest wins."""
        views = self._open_queries(X, **reading)
        column = Column(np.float64, {"class": len(self.classes_)})
        return self._classify(views, ranks.scores_block, "scores", column, client)

    def decision_function(self, X: Any, *, client: Any = None, **reading: Unpack[Reading]) -> Any:
        """`class_scores`, but for two classes scikit-learn's one column: the second's lead."""
        scores = self.class_scores(X, client=client, **reading)
        return scores[..., 1] - scores[..., 0] if scores.shape[-1] == 2 else scores

    def score(
        self,
        X: Any,
        y: Any = None,
        sample_weight: Any = None,
        *,
        client: Any = None,
        unlabelled: Any = None,
        **reading: Unpack[Reading],
    ) -> float:
        """The share of the samples that get their label, from any input that `fit` takes.

        Those that are unlabelled or passed over are not counted.
        """
        samples = labelled_among(self._open_queries(X, **reading))
        truth = open_labels(y, samples, X, unlabelled=unlabelled, **reading)
        predicted = np.asarray(self.predict(X, client=client, **reading)).ravel()
        if not (known := truth.known & np.isin(predicted, self.classes_)).any():
            raise InputError("every labelled sample was passed over, so there is no accuracy")
        predicted, weights = predicted[known], None
        if sample_weight is not None:
            weights = values_for(samples, sample_weight, "sample_weight")[known]
        return float(np.average(predicted == truth.classes[truth.codes[known]], weights=weights))

    def summary(self) -> dict[str, Any]:
        return {**super().summary(), "classes": len(self.classes_)}

    def _classify(
        self,
        views: Sequence[Source],
        kernel: Kernel,
        name: str,
        column: Column,
        client: Any,
        temperature: float | None = None,
    ) -> Any:
        scorer, title = self._scorer(), type(self).__name__
        ranking = ranks.Ranking(scorer, self.classes_, temperature=temperature)
        work, needs = (kernel, ranking, {name: column}, client), scoring_needs(scorer)
        found = apply(views, *work, title=title, needs=needs, mask=self._mask(), place=place_scorer)
        return found[name]


def calibration_of(model: Model) -> Calibration:
    if calibration := getattr(model, "calibration_", None):
        return calibration
    if not hasattr(model, "classes_"):
        raise InputError("only a classifier gives probabilities")
    raise InputError(
        "this model has no calibration, so it gives no probabilities: fit it again, with two or "
        "more different samples in some class"
    )
