"""Collaborative representation classifiers as scikit-learn estimators."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from sklearn.utils import Tags

from dasksub.classify.codes import CollaborativeCodes
from dasksub.classify.collaborative import (
    Collaboration,
    Dictionary,
    LeastResidual,
    ResidualAndMagnitude,
)
from dasksub.classify.estimator import GalleryClassifier, GalleryFit, Settings, Settled, given
from dasksub.classify.gallery import Gallery, unit_length
from dasksub.classify.piecewise import PiecewiseScorer
from dasksub.classify.tuning.collaborative import calibrate, choose_lam, choose_lam_and_b
from dasksub.errors import InputError
from dasksub.options import require_choice, require_positive


@dataclass(frozen=True)
class CrcFit(GalleryFit):
    lam: float
    regularized_residual: bool

    def rule(self, dictionary: Dictionary) -> Collaboration:
        return LeastResidual(dictionary.spectrum, self.lam, self.regularized_residual)

    def scorer(self) -> PiecewiseScorer:
        dictionary = Dictionary.of(self.gallery, False)
        return dictionary.scorer(self.rule(dictionary))


@dataclass(frozen=True)
class AbsCrcFit(GalleryFit):
    lam: float
    b: float
    uses_sums: bool = True  # not with b = 0, except in format 1

    def rule(self, dictionary: Dictionary) -> Collaboration:
        if self.uses_sums:
            return ResidualAndMagnitude(dictionary.spectrum, self.lam, self.b)
        return LeastResidual(dictionary.spectrum, self.lam, False)

    def scorer(self) -> PiecewiseScorer:
        dictionary = Dictionary.of(self.gallery, self.uses_sums)
        return dictionary.scorer(self.rule(dictionary))

    def to_store(self, keep_rows: bool) -> Gallery:
        return super().to_store(keep_rows or self.uses_sums)


def _settled(fit: CrcFit | AbsCrcFit, dictionary: Dictionary, tune: bool) -> Settled:
    rule = fit.rule(dictionary)
    calibration = calibrate(dictionary, fit.gallery, rule) if tune else None
    return Settled(fit, dictionary.scorer(rule), calibration)


class _Collaborative(GalleryClassifier):
    _features = unit_length

    lam: float | str

    def _balances(self) -> bool:
        return isinstance(self.lam, str)

    def _check_options(self) -> None:
        super()._check_options()
        require_positive("lam", self.lam, "auto")

    def _explainer(self) -> CollaborativeCodes:
        scorer = self._scorer()
        return CollaborativeCodes(scorer, self._explained_rows().emphasised(self.class_weight_))

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        # It sees only directions through the origin, which cannot part three blobs in a plane.
        tags.classifier_tags.poor_score = True
        return tags


class CRC(_Collaborative):
    """Code each query on the whole gallery, and pick the class whose share rebuilds it best.

    With unit-length samples as the columns of X, the code of a unit-length query y minimises
    ``|y - X a|² + lam |a|²``. The cost of a query does not grow with the size of a large class.

    Parameters
    ----------
    lam : float or "auto"
        "auto" chooses it by leaving out each of up to 3,000 gallery samples.
    regularized_residual : bool
        A class's score is ``-|y - X_c a_c|``, divided by ``|a_c|`` if this is true.
    class_weight : "auto", "balanced", None or mapping
        Each sample counts as that many copies. "auto" is "balanced" unless `lam` is a number, or
        a small gallery is nearly even and gains nothing by it.
    keep_rows : bool
        Keep the samples of large classes too, for `explain`.
    missing : "error", "skip" or "fill"
        For samples that lack some values, in the fit and in queries. Those that lack all are
        always passed over.

    Attributes
    ----------
    classes_, class_weight_, n_samples_, n_skipped_, lam_

    Examples
    --------
    >>> from dasksub import CRC, make_subspaces
    >>> X, y = make_subspaces(600, 40, n_clusters=3, outliers=0)
    >>> CRC().fit(X[::2], y[::2]).score(X[1::2], y[1::2])
    1.0
    """

    _fit_type = CrcFit

    def __init__(
        self,
        lam: float | str = "auto",
        *,
        regularized_residual: bool = True,
        class_weight: Any = "auto",
        keep_rows: bool = False,
        missing: str = "error",
    ) -> None:
        self.lam = lam
        self.regularized_residual = regularized_residual
        self.class_weight = class_weight
        self.keep_rows = keep_rows
        self.missing = missing

    def _check_options(self) -> None:
        super()._check_options()
        require_choice(
            "regularized_residual", self.regularized_residual, True, False, np.True_, np.False_
        )

    def _settings(self) -> Settings:
        return {"lam": given(self.lam), "regularized_residual": bool(self.regularized_residual)}

    def _settle(self, gallery: Gallery, settings: Settings, tune: bool = True) -> Settled:
        dictionary, regularized = Dictionary.of(gallery, False), settings["regularized_residual"]
        lam = settings["lam"] or choose_lam(dictionary, gallery, regularized)
        return _settled(CrcFit(gallery, lam, regularized), dictionary, tune)


class AbsCRC(_Collaborative):
    """CRC that also favours the class with the largest sum of absolute coefficients.

    For each query, the residuals ``|y - X_c a_c|`` and the sums ``Σ|a_j|`` are each scaled to
    [0, 1] across the classes. A class's score is b times its sum, less its residual. Every
    coefficient is computed, so the model keeps the whole gallery. With b = 0 it is CRC with the
    plain residual, in its score and in its cost.

    Parameters
    ----------
    lam, b : float or "auto"
        "auto" chooses them together, by leaving out each of up to 3,000 gallery samples.
    abs_only : bool
        The paper's ABS rule: the score is the sum alone, unscaled, and `b` is ignored.
    class_weight : "auto", "balanced", None or mapping
        Each sample counts as that many copies. "auto" is "balanced" unless `lam` is a number, or
        a small gallery is nearly even and gains nothing by it.
    keep_rows : bool
        Keep the samples of large classes too, for `explain`.
    missing : "error", "skip" or "fill"
        For samples that lack some values, in the fit and in queries. Those that lack all are
        always passed over.

    Attributes
    ----------
    classes_, class_weight_, n_samples_, n_skipped_, lam_, b_
        `b_` is infinite for the ABS rule.

    Examples
    --------
    >>> from dasksub import AbsCRC, make_subspaces
    >>> X, y = make_subspaces(600, 40, n_clusters=3, outliers=0)
    >>> AbsCRC(lam=0.01, b=0.2).fit(X[::2], y[::2]).score(X[1::2], y[1::2])
    1.0
    """

    _fit_type = AbsCrcFit

    def __init__(
        self,
        lam: float | str = "auto",
        b: float | str = "auto",
        *,
        abs_only: bool = False,
        class_weight: Any = "auto",
        keep_rows: bool = False,
        missing: str = "error",
    ) -> None:
        self.lam = lam
        self.b = b
        self.abs_only = abs_only
        self.class_weight = class_weight
        self.keep_rows = keep_rows
        self.missing = missing

    def _check_options(self) -> None:
        super()._check_options()
        if self.b != 0:
            require_positive("b", self.b, 0, "auto")
        require_choice("abs_only", self.abs_only, True, False, np.True_, np.False_)

    def _keeps_every_row(self) -> bool:
        return super()._keeps_every_row() or self._settings()["b"] != 0

    def _settings(self) -> Settings:
        return {"lam": given(self.lam), "b": np.inf if self.abs_only else given(self.b)}

    def _settle(self, gallery: Gallery, settings: Settings, tune: bool = True) -> Settled:
        lam, b = settings["lam"], settings["b"]
        if not gallery.has_every_row:
            if b:
                raise InputError("with b=0 the model did not keep every sample: fit it again")
            b = 0.0
        dictionary = Dictionary.of(gallery, b != 0)
        if b == 0:
            lam = lam or choose_lam(dictionary, gallery, False)
        elif lam is None or b is None:
            lam, b = choose_lam_and_b(dictionary, gallery, lam, b)
            dictionary = dictionary if b else Dictionary.of(gallery, False)
        return _settled(AbsCrcFit(gallery, lam, b, b != 0), dictionary, tune)
