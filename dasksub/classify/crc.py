"""Collaborative representation classifiers as scikit-learn estimators."""

from dataclasses import dataclass

import numpy as np
from sklearn.utils import Tags

from dasksub.base.scorer import Scorer
from dasksub.classify.collaborative import Dictionary, LeastResidual, ResidualAndMagnitude
from dasksub.classify.estimator import GalleryClassifier, GalleryFit, Settled, given
from dasksub.classify.fit import Retention
from dasksub.classify.gallery import Gallery, unit_length
from dasksub.classify.tuning.collaborative import choose_lam, choose_lam_and_b
from dasksub.data.labels import Labels
from dasksub.options import require_choice, require_positive


@dataclass(frozen=True)
class CrcFit(GalleryFit):
    lam: float
    regularized_residual: bool

    def scorer(self, dictionary: Dictionary | None = None) -> Scorer:
        dictionary = dictionary or Dictionary.of(self.gallery, False)
        rule = LeastResidual(dictionary.spectrum, self.lam, self.regularized_residual)
        return dictionary.scorer(rule)


@dataclass(frozen=True)
class AbsCrcFit(GalleryFit):
    lam: float
    b: float

    def scorer(self, dictionary: Dictionary | None = None) -> Scorer:
        dictionary = dictionary or Dictionary.of(self.gallery, True)
        return dictionary.scorer(ResidualAndMagnitude(dictionary.spectrum, self.lam, self.b))


class _Collaborative(GalleryClassifier):
    _features = unit_length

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

    Attributes
    ----------
    classes_, n_samples_, lam_

    Examples
    --------
    >>> from dasksub import CRC, make_subspaces
    >>> X, y = make_subspaces(600, 40, n_clusters=3, outliers=0)
    >>> CRC().fit(X[::2], y[::2]).score(X[1::2], y[1::2])
    1.0
    """

    _fit_type = CrcFit

    def __init__(self, lam: float | str = "auto", *, regularized_residual: bool = True) -> None:
        self.lam = lam
        self.regularized_residual = regularized_residual

    def _can_enrol(self) -> bool:
        return True

    def _check_options(self) -> None:
        require_positive("lam", self.lam, "auto")
        require_choice(
            "regularized_residual", self.regularized_residual, True, False, np.True_, np.False_
        )

    def _settle(self, gallery: Gallery) -> Settled:
        dictionary, regularized = Dictionary.of(gallery, False), bool(self.regularized_residual)
        lam = given(self.lam) or choose_lam(dictionary, gallery, regularized)
        fit = CrcFit(gallery, lam, regularized)
        return Settled(fit, fit.scorer(dictionary))


class AbsCRC(_Collaborative):
    """CRC that also favours the class with the largest sum of absolute coefficients.

    For each query, the residuals ``|y - X_c a_c|`` and the sums ``Σ|a_j|`` are each scaled to
    [0, 1] across the classes. A class's score is b times its sum, less its residual. Every
    coefficient is computed, so the model keeps the whole gallery.

    Parameters
    ----------
    lam, b : float or "auto"
        "auto" chooses them together, by leaving out each of up to 3,000 gallery samples.
    abs_only : bool
        The paper's ABS rule: the score is the sum alone, unscaled, and `b` is ignored.

    Attributes
    ----------
    classes_, n_samples_, lam_, b_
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
        self, lam: float | str = "auto", b: float | str = "auto", *, abs_only: bool = False
    ) -> None:
        self.lam = lam
        self.b = b
        self.abs_only = abs_only

    def _check_options(self) -> None:
        require_positive("lam", self.lam, "auto")
        if self.b != 0:
            require_positive("b", self.b, 0, "auto")
        require_choice("abs_only", self.abs_only, True, False, np.True_, np.False_)

    def _retention(self, labels: Labels, n_features: int) -> Retention:
        return Retention.linear(labels, n_features, all_rows=True)

    def _settle(self, gallery: Gallery) -> Settled:
        dictionary = Dictionary.of(gallery, True)
        lam, b = given(self.lam), np.inf if self.abs_only else given(self.b)
        if lam is None or b is None:
            lam, b = choose_lam_and_b(dictionary, gallery, lam, b)
        fit = AbsCrcFit(gallery, lam, b)
        return Settled(fit, fit.scorer(dictionary))
