"""What every dasksub classifier shares: predictions and scores, from its one `Scorer`."""

from typing import Any, Unpack

import numpy as np
from sklearn.base import ClassifierMixin

from dasksub.data.inputs import Reading
from dasksub.data.labels import open_labels
from dasksub.data.outputs import Column
from dasksub.model import Model
from dasksub.scoring import passes


class Classifier(ClassifierMixin, Model):
    """A subclass sets `classes_` in `fit`, and implements `_scorer`."""

    classes_: np.ndarray

    def predict(self, X: Any, *, client: Any = None, **reading: Unpack[Reading]) -> Any:
        """The class of each sample: a Dask array for Dask input, and else a NumPy array."""
        views, scorer = self._open_views(X, **reading), self._scorer()
        naming, columns = (
            passes.Naming(scorer, self.classes_),
            {"label": Column(self.classes_.dtype)},
        )
        return self._apply(views, passes.predict_block, naming, columns, client, scorer.task_bytes)[
            "label"
        ]

    def class_scores(self, X: Any, *, client: Any = None, **reading: Unpack[Reading]) -> Any:
        """Samples x classes, in the order of `classes_`. The highest wins."""
        views, scorer = self._open_views(X, **reading), self._scorer()
        columns = {"scores": Column(np.float64, {"class": scorer.n_classes})}
        return self._apply(views, passes.scores_block, scorer, columns, client, scorer.task_bytes)[
            "scores"
        ]

    def decision_function(self, X: Any, *, client: Any = None, **reading: Unpack[Reading]) -> Any:
        """`class_scores`, but for two classes scikit-learn's one column: the second's lead."""
        scores = self.class_scores(X, client=client, **reading)
        return scores[:, 1] - scores[:, 0] if scores.shape[1] == 2 else scores

    def score(
        self,
        X: Any,
        y: Any = None,
        sample_weight: Any = None,
        *,
        client: Any = None,
        **reading: Unpack[Reading],
    ) -> float:
        """The share of the samples that get their label. X and y are of any kind that `fit` takes."""
        truth = open_labels(y, self._open_views(X, **reading)[0], X, **reading)
        predicted = np.asarray(self.predict(X, client=client, **reading))
        return float(np.average(predicted == truth.classes[truth.codes], weights=sample_weight))

    def summary(self) -> dict[str, Any]:
        return {**super().summary(), "classes": len(self.classes_)}
