"""Fitted scikit-learn estimators, behind the hooks that dasksub's own models have."""

import warnings
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Unpack

import numpy as np
import pandas as pd
import scipy.sparse

from dasksub.base.model import Model
from dasksub.base.records import PLAIN_STEPS, is_plain_step
from dasksub.base.scorer import Ranked, Scorer
from dasksub.base.transformer import Transformer
from dasksub.data.alignment import require_same_features
from dasksub.data.inputs import Reading, open_samples
from dasksub.data.selection import in_order_of
from dasksub.data.source import Source
from dasksub.engine.mask import Mask
from dasksub.errors import InputError


class Foreign(Model):
    """One step. `n_outputs` is the number of features that it makes, or 0 if unknown."""

    def __init__(self, estimator: Any, n_outputs: int = 0) -> None:
        self.estimator, self.n_outputs = estimator, n_outputs
        self.n_features_in_ = getattr(estimator, "n_features_in_", 0)
        if hasattr(estimator, "classes_"):
            self.classes_ = estimator.classes_

    @property
    def name(self) -> str:
        return type(self.estimator).__name__

    def summary(self) -> dict[str, Any]:
        return {"n_features_in": self.n_features_in_} if self.n_features_in_ else {}

    def _open_queries(self, X: Any, **reading: Unpack[Reading]) -> Sequence[Source]:
        names = getattr(self.estimator, "feature_names_in_", None)
        source = in_order_of(
            open_samples(X, **reading), names, reading.get("allow_missing_features", False)
        )
        if self.n_features_in_ not in (0, source.n_features):
            raise InputError(
                f"X has {source.n_features} features, but {self.name} is expecting "
                f"{self.n_features_in_} features as input"
            )
        require_same_features(source.feature_labels, [names], "in fit")
        return [source]

    def _mask(self) -> Mask:
        takes_nan = hasattr(self.estimator, "transform") and self._tolerates_nan()
        return Mask("fill" if takes_nan and self.missing != "skip" else self.missing)

    def _transformer(self) -> ForeignTransformer:
        if not hasattr(self.estimator, "transform"):
            raise InputError(f"a {self.name} makes no features, so it cannot transform")
        return ForeignTransformer(self.estimator, self.n_outputs)

    def _scorer(self, probability: bool = False) -> ForeignScorer:
        clusters = np.arange(len(getattr(self.estimator, "cluster_centers_", ())))
        classes = getattr(self, "classes_", clusters)
        if not hasattr(self.estimator, "predict") or not len(classes) or np.ndim(classes[0]):
            raise InputError(f"a {self.name} gives no labels, one to a query, so it cannot score")
        if probability and not hasattr(self.estimator, "predict_proba"):
            raise InputError(f"this {self.name} has no predict_proba, so it gives no probabilities")
        return ForeignScorer(self.estimator, classes, probability)

    def _identity(self) -> Any:
        if not is_plain_step(self.estimator):
            return self.estimator
        # Its other attributes may differ once it has been saved and loaded.
        return self.name, [getattr(self.estimator, name) for name in PLAIN_STEPS[self.name].state]

    def _tolerates_nan(self) -> bool:
        """By trial, since the tags of a `ColumnTransformer` do not speak for its imputers."""
        row = np.full((1, self.n_features_in_), np.nan)
        try:
            with warnings.catch_warnings(action="ignore"):
                return bool(row.size and _call(self.estimator, self.estimator.transform, row).size)
        except InputError:
            return False


@dataclass(frozen=True)
class ForeignTransformer(Transformer):
    estimator: Any
    width: int  # 0 if it is not known

    @property
    def n_outputs(self) -> int:
        return self.width

    def features(self, rows: np.ndarray) -> np.ndarray:
        made = _call(self.estimator, self.estimator.transform, rows).reshape(len(rows), -1)
        if self.width not in (0, made.shape[1]):
            raise InputError(
                f"the pipeline's {type(self.estimator).__name__} gives {made.shape[1]} features, "
                f"but the step after it was fitted on {self.width}"
            )
        return made if made.dtype.kind == "f" else made.astype(np.float64)


@dataclass(frozen=True)
class ForeignScorer(Scorer):
    estimator: Any
    classes: np.ndarray
    with_probability: bool

    @property
    def n_classes(self) -> int:
        return len(self.classes)

    @property
    def extras(self) -> Mapping[str, type]:
        return {"probability": float} if self.with_probability else {}

    def rank(self, depth: int, *views: np.ndarray) -> Ranked:
        ranked = super().rank(depth, *views)
        if not self.with_probability:
            return ranked
        odds, codes = _call(self.estimator, self.estimator.predict_proba, *views), ranked.codes[0]
        own = np.where(codes < 0, np.nan, odds[np.arange(len(codes)), codes])
        return ranked._replace(extras={"probability": own})

    def scores(self, *views: np.ndarray) -> np.ndarray:
        estimator, (rows,) = self.estimator, views
        codes = pd.Index(self.classes).get_indexer(_call(estimator, estimator.predict, rows))
        chosen = codes[:, None] == np.arange(self.n_classes)
        by_pairs = getattr(estimator, "decision_function_shape", None) == "ovo"
        if hasattr(estimator, "decision_function") and not by_pairs:
            scores = _call(estimator, estimator.decision_function, rows).astype(np.float64)
            if scores.ndim == 1:  # the second class's lead
                scores = np.outer(scores, [-0.5, 0.5])
        elif hasattr(estimator, "predict_proba"):
            scores = _call(estimator, estimator.predict_proba, rows).astype(np.float64)
        else:
            scores = chosen.astype(np.float64)
        # `predict` has the last word: it may break ties by votes, or have a threshold of its own.
        overruled = (scores.argmax(axis=1) != codes)[:, None] & chosen
        scores = np.where(overruled, np.nextafter(scores.max(axis=1), np.inf)[:, None], scores)
        return np.where(codes[:, None] < 0, np.nan, scores)


def _call(estimator: Any, method: Callable[[Any], Any], rows: np.ndarray) -> np.ndarray:
    """It gets a copy, which it may change, under the column names that it was fitted with."""
    names = getattr(estimator, "feature_names_in_", None)
    try:
        found = method(rows.copy() if names is None else pd.DataFrame(rows.copy(), columns=names))
    except ValueError as error:
        raise InputError(f"{type(estimator).__name__} refuses the queries: {error}") from error
    return found.toarray() if scipy.sparse.issparse(found) else np.asarray(found)
