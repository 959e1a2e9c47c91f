"""What the classifiers that keep a gallery share: weights, calibration, and a changing gallery."""

from collections.abc import Callable, Mapping
from dataclasses import fields, replace
from typing import TYPE_CHECKING, Any, Protocol, Unpack

import numpy as np
from sklearn.utils.validation import check_is_fitted

from dasksub.base import ranks
from dasksub.base.apply import apply
from dasksub.base.calibration import Calibration
from dasksub.base.classifier import Classifier, calibration_of
from dasksub.base.no_label import label_column, narrowed
from dasksub.base.placement import scoring_needs
from dasksub.base.support import Explainer, support_block
from dasksub.base.weights import class_weights, codes_of, is_slightly_uneven
from dasksub.data.columns import Column
from dasksub.data.inputs import Reading
from dasksub.data.labels import Labels, merge_classes
from dasksub.errors import InputError
from dasksub.options import require_count

if TYPE_CHECKING:
    import xarray

# Settings and calibration are worked out again once enrolment has grown the gallery by this factor.
RETUNING_GROWTH = 1.1


class _Tried(Protocol):
    @property
    def calibration(self) -> Calibration | None: ...


def balanced_if_better[Fit: _Tried](
    fit_with: Callable[[np.ndarray], Fit], weights: np.ndarray
) -> Fit:
    """The fit with those class weights if the probes clearly gain by them, and else with none."""
    balanced, plain = fit_with(weights), fit_with(np.ones(len(weights)))
    if balanced.calibration and plain.calibration:
        return balanced if balanced.calibration.beats(plain.calibration, 2) else plain
    return balanced


class EnrollingClassifier(Classifier):
    """A model of format 1 has no calibration, class weights or row numbers."""

    class_weight: Any
    calibration_: Calibration | None
    n_rows_seen_: int
    n_skipped_: int
    n_samples_tuned_: int

    def predict_proba(self, X: Any, *, client: Any = None, **reading: Unpack[Reading]) -> Any:
        """Samples x classes, calibrated on the scores of training samples that were held out."""
        views = self._open_queries(X, **reading)
        column = Column(np.float64, {"class": len(self.classes_)})
        temperature = calibration_of(self).temperature
        return self._classify(views, ranks.scores_block, "scores", column, client, temperature)

    def explain(
        self, X: Any, top_k: int = 5, *, client: Any = None, **reading: Unpack[Reading]
    ) -> xarray.Dataset:
        """Each query's `label`, and the `top_k` samples of that class that count most in its code.

        Along the axis `rank`, `row` is a sample's place in the data of `fit`, counted on through
        each `partial_fit`, and `coef` its coefficient. Spare places hold -1 and NaN.
        """
        require_count("top_k", top_k)
        views, explainer = self._open_queries(X, **reading), self._explainer()
        columns = {
            "label": label_column(self.classes_),
            "row": Column(np.int64, {"rank": top_k}),
            "coef": Column(np.float64, {"rank": top_k}),
        }
        needs = scoring_needs(explainer.scorer)
        needs = replace(needs, task=needs.task + 2 * explainer.scorer.nbytes)
        state = explainer, self.classes_, top_k
        work = support_block, state, columns, client
        found = apply(views, *work, title="explain", needs=needs, mask=self._mask()).dataset()
        labels = found["label"]
        return found.assign(label=labels.copy(data=narrowed(labels.data, self.classes_)))

    def summary(self) -> dict[str, Any]:
        hidden = ("n_samples_tuned", "n_rows_seen", "reach", "uses_sums")
        return {name: fact for name, fact in super().summary().items() if name not in hidden}

    def _explainer(self) -> Explainer:
        raise NotImplementedError

    def _identity(self) -> Any:
        # The scorer's last digits may differ between processes, and these do not.
        return type(self), {k: v for k, v in vars(self).items() if k.endswith("_")}

    def _fitted_as(self, fit_type: Any) -> Any:
        """The dataclass that `_keep` took apart, with defaults for what the model lacks."""
        names = [field.name for field in fields(fit_type) if f"{field.name}_" in vars(self)]
        return fit_type(**{name: vars(self)[f"{name}_"] for name in names})

    def _count_rows(self, labels: Labels, n_seen: int) -> None:
        """Note rows that follow `n_seen`, of which the labelled ones were used."""
        earlier = vars(self).get("n_skipped_", 0) if n_seen else 0
        self.n_skipped_ = earlier + len(labels.codes) - int(np.count_nonzero(labels.known))
        self.n_rows_seen_ = n_seen + len(labels.codes)

    def _balances(self) -> bool:
        """What class_weight="auto" means."""
        return True

    def _class_weights(
        self, classes: np.ndarray, masses: np.ndarray, totals: np.ndarray | None = None
    ) -> np.ndarray:
        option = None if self.class_weight == "auto" and not self._balances() else self.class_weight
        return class_weights(option, classes, masses, totals)

    def _weighs_otherwise(self, masses: np.ndarray, weights: np.ndarray | None) -> bool:
        """Whether `class_weight` has been set to something that does not give those weights."""
        if weights is None:
            return False
        return not np.allclose(
            self._class_weights(self.classes_, masses, masses * weights), weights, atol=0
        )

    def _doubts_balancing(self, masses: np.ndarray, sizes: np.ndarray) -> bool:
        return (
            self.class_weight == "auto" and self._balances() and is_slightly_uneven(masses, sizes)
        )

    def _among_known(self, labels: Labels, allowed: Any) -> tuple[Labels, np.ndarray]:
        """New labels coded among the model's classes too, and those classes' new codes."""
        if allowed is not None and len(stray := np.setdiff1d(labels.classes, allowed)):
            raise InputError(f"the label {stray.tolist()[0]!r} is not one of the given classes")
        if "classes_" not in vars(self):
            return labels, np.empty(0, np.int32)
        labels = labels.among(merge_classes(self.classes_, labels.classes))
        return labels, np.searchsorted(labels.classes, self.classes_).astype(np.int32)

    def _codes_without(self, forgotten: Any) -> np.ndarray:
        """Each class's code once those are gone, which is -1 for them."""
        check_is_fitted(self, "classes_")
        self._check_options()
        several = np.iterable(forgotten) and not isinstance(forgotten, str)
        labels = [np.asarray(label)[()] for label in (forgotten if several else [forgotten])]
        if any(map(np.ndim, labels)):
            raise InputError("forget takes one label, or a flat list of them")
        if ((codes := codes_of(labels, self.classes_)) < 0).any():
            stray = labels[codes.argmin()]
            name = stray.item() if isinstance(stray, np.generic) else stray
            raise InputError(f"{name!r} is not one of the model's classes")
        kept = ~np.isin(np.arange(len(self.classes_)), codes)
        if kept.sum() < 2:
            raise InputError(f"that would leave {kept.sum()} class(es), and a model needs two")
        return np.where(kept, np.cumsum(kept) - 1, -1).astype(np.int32)

    def _drop_names(self, forgotten: np.ndarray) -> None:
        """Once those classes are gone, neither an option nor the width of the labels names them."""
        if self.classes_.dtype.kind == "U":
            self.classes_ = np.array(self.classes_.tolist())
        if isinstance(self.class_weight, Mapping):
            pairs = zip(
                self.class_weight.items(), codes_of(self.class_weight, forgotten), strict=True
            )
            self.class_weight = dict(item for item, code in pairs if code < 0)

    def _recoded_calibration(self, codes: np.ndarray) -> Calibration | None:
        calibration: Calibration | None = vars(self).get("calibration_")
        return calibration and calibration.recoded(codes)

    def _require_two_classes(self) -> None:
        if len(self.classes_) < 2:
            raise InputError("the gallery has only 1 class: enrol another before predicting")


def require_row_numbers(numbers: np.ndarray | None) -> np.ndarray:
    if numbers is None:
        raise InputError(
            "this model was stored without its samples' row numbers, so it cannot explain: "
            "fit it again"
        )
    return numbers
