"""The distance to a class's affine hull as a scikit-learn estimator."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from dasksub.classify.codes import HullCodes
from dasksub.classify.estimator import GalleryClassifier, GalleryFit, Settings, Settled, given
from dasksub.classify.fit import GalleryReader, Retention
from dasksub.classify.gallery import Gallery, as_given
from dasksub.classify.hulls import Hulls
from dasksub.classify.kernel_hulls import LandmarkFeatures, kernel_energies, kernel_scorer
from dasksub.classify.kernels import Kernel
from dasksub.classify.piecewise import PiecewiseScorer
from dasksub.classify.relevance import trial_of_scales
from dasksub.classify.sizes import USUAL_POWER, SizeCurve
from dasksub.classify.tuning.hulls import (
    calibrate,
    choose_gamma_and_mu,
    choose_mu,
    kernel_trial_rows,
)
from dasksub.data.labels import Labels
from dasksub.data.source import Source
from dasksub.engine.sampling import uniform
from dasksub.errors import InputError
from dasksub.options import require_choice, require_count, require_positive

# A class of m samples takes 4.5 m² bytes, about 3 m³ operations to fit, and m² for each query.
KERNEL_CLASS_LIMIT = 5000


@dataclass(frozen=True)
class DslFit(GalleryFit):
    kernel: Any
    mu: float
    gamma: Any  # this and the next two are None if the kernel has none
    degree: Any
    coef0: Any
    anchor: str
    size_curve: SizeCurve | None = None  # None in format 1
    feature_scales: np.ndarray | None = None

    @property
    def function(self) -> Kernel | None:
        if self.kernel == "linear":
            return None
        return Kernel(self.kernel, self.gamma, self.degree, self.coef0)

    @property
    def factors(self) -> np.ndarray:
        sizes = self.gallery.sizes
        if not self.size_curve:
            return np.ones(len(sizes))
        return self.size_curve.factors(sizes, sizes * self.gallery.emphases)

    def scorer(self) -> PiecewiseScorer:
        if kernel := self.function:
            return kernel_scorer(self.gallery, kernel, self.mu, self.anchor, self.factors)
        return Hulls.of(self.gallery, self.anchor, self.feature_scales).scorer(
            self.mu, self.factors
        )

    def patched(self, scorer: PiecewiseScorer, codes: np.ndarray) -> PiecewiseScorer:
        return Hulls.patched(scorer, codes, self.gallery, self.anchor, self.mu, self.factors)

    def to_store(self, keep_rows: bool) -> Gallery:
        return self.gallery.to_store(keep_rows or self.kernel != "linear", self.anchor == "first")


class DSL(GalleryClassifier):
    """Pick the class whose regularised affine hull lies nearest.

    With u the query less a class's anchor, and the columns of C its samples less that anchor, the
    score is minus the least ``|u - C a|² + mu |a|²``, in the kernel's space if there is one.

    Parameters
    ----------
    mu : float or "auto"
        In the data's squared units, or the kernel's. "auto" chooses it by leaving samples out.
    kernel : "linear", "rbf", "poly" or callable
        ``exp(-gamma |a - b|²)``, ``(gamma a·b + coef0)^degree``, or a function of two matrices
        of rows that gives their kernel matrix.
    gamma : float or "auto"
    degree : int
    coef0 : float
    anchor : "mean" or "first"
        The paper anchors a class at its first sample, which makes the order of the rows matter.
    rank : int or None
        For a kernel: a class with more samples than this is projected on the span of that many
        of them. None is exact, and refuses a class of more than 5,000.
    class_weight : "auto", "balanced", None or mapping
        A class's distance is scaled towards what it would be with that many times the samples.
        "auto" is "balanced" unless `mu` is a number, or a small gallery is nearly even and gains
        nothing by it.
    keep_rows : bool
        Keep the samples of a linear model's large classes too, for `explain`.
    missing : "error", "skip" or "fill"
        For samples that lack some values, in the fit and in queries. Those that lack all are
        always passed over.

    Attributes
    ----------
    classes_, class_weight_, n_samples_, n_skipped_, mu_, gamma_
        `gamma_` is None unless the kernel has one.
    feature_scales_ : (n_features,) or None
        With over 16,384 features and mu="auto", a linear model may first multiply each by how
        well it tells the classes apart.

    Examples
    --------
    >>> from sklearn.datasets import make_circles
    >>> from dasksub import DSL
    >>> X, y = make_circles(200, noise=0.05, factor=0.5, random_state=0)
    >>> DSL(kernel="rbf").fit(X[::2], y[::2]).score(X[1::2], y[1::2])
    1.0
    """

    _features = as_given
    _fit_type = DslFit
    _records = (*GalleryClassifier._records, SizeCurve)

    def __init__(
        self,
        mu: float | str = "auto",
        *,
        kernel: str | Callable[[np.ndarray, np.ndarray], np.ndarray] = "linear",
        gamma: float | str = "auto",
        degree: int = 3,
        coef0: float = 1.0,
        anchor: str = "mean",
        rank: int | None = None,
        class_weight: Any = "auto",
        keep_rows: bool = False,
        missing: str = "error",
    ) -> None:
        self.mu = mu
        self.kernel = kernel
        self.gamma = gamma
        self.degree = degree
        self.coef0 = coef0
        self.anchor = anchor
        self.rank = rank
        self.class_weight = class_weight
        self.keep_rows = keep_rows
        self.missing = missing

    def _balances(self) -> bool:
        return isinstance(self.mu, str)

    def _can_enrol(self) -> bool:
        return self.kernel == "linear" == vars(self).get("kernel_", "linear")

    def _check_options(self) -> None:
        super()._check_options()
        require_positive("mu", self.mu, "auto")
        if not callable(self.kernel):
            require_choice("kernel", self.kernel, "linear", "rbf", "poly", "polynomial")
        require_positive("gamma", self.gamma, "auto")
        require_count("degree", self.degree)
        if self.coef0 != 0:
            require_positive("coef0", self.coef0, 0)
        require_choice("anchor", self.anchor, "mean", "first")
        require_count("rank", self.rank, None)
        if (self.rank or 0) > KERNEL_CLASS_LIMIT:
            raise InputError(f"rank must be at most {KERNEL_CLASS_LIMIT}, not {self.rank}")

    def _solved_together(self, counts: np.ndarray) -> tuple[int, str]:
        return int(counts.max()), "a class"

    def _retention(
        self, labels: Labels, source: Source, counts: np.ndarray | None = None
    ) -> Retention:
        if self.kernel == "linear":
            return super()._retention(labels, source, counts)
        counts, rank = labels.counts, self.rank or KERNEL_CLASS_LIMIT
        if self.rank is None and counts.max() > rank:
            raise InputError(
                f"class {labels.classes.tolist()[counts.argmax()]!r} has {counts.max()} samples, "
                f"but exact kernel DSL takes at most {rank} in a class: pass rank=1000 (--rank) "
                "for a low-rank approximation"
            )
        kept = labels.known
        if counts.max() > rank:
            # By another seed than the probes, which would else all be landmarks.
            order = np.lexsort((uniform(0, len(kept), 1), labels.codes))[: counts.sum()]
            places = np.arange(len(order)) - np.repeat(np.cumsum(counts) - counts, counts)
            kept[order] = places < rank
        sizes = np.minimum(counts, rank)
        values = int(sizes @ (sizes // 3 + source.row_values) + 3 * sizes.max() ** 2)
        return Retention(kept, counts > rank, int(sizes.max()), values)

    def _settings(self) -> Settings:
        settings = {"kernel": self.kernel, "mu": given(self.mu), "anchor": self.anchor}
        if self.kernel in ("rbf", "poly", "polynomial"):
            settings["gamma"] = given(self.gamma)
        if self.kernel in ("poly", "polynomial"):
            settings |= {"degree": int(self.degree), "coef0": float(self.coef0)}
        return settings

    def _is_due(self, gallery: Gallery) -> bool:
        # A model of format 1 has yet to learn its curve.
        return "size_curve_" not in vars(self) or super()._is_due(gallery)

    def _gallery(self) -> Gallery:
        gallery = super()._gallery()
        has_moved = (vars(self).get("anchor_"), self.anchor) == ("mean", "first")
        if has_moved and len(gallery.moments.classes) and not gallery.moments.firsts.any():
            raise InputError("the model was stored without its first samples: fit it again")
        return gallery if self.kernel == "linear" else _without_landmarks(gallery)

    def _explainer(self) -> HullCodes:
        scorer, fit = self._scorer(), self._stored_fit()
        assert isinstance(fit, DslFit)
        if fit.function and not fit.gallery.has_every_row:
            raise InputError("with rank the model keeps only some samples, so it cannot explain")
        rows = self._explained_rows()
        return HullCodes(scorer, rows, fit.function, fit.mu, fit.anchor, fit.feature_scales)

    def _fit(self, reader: GalleryReader, classes: np.ndarray) -> Settled:
        if self.kernel == "linear":
            return super()._fit(reader, classes)
        gallery = self._weighted(reader.gallery(None), classes)
        reader.engine.progress.step("choosing settings")
        settle = partial(self._settle_kernel, settings=self._settings(), tune=True, reader=reader)
        return self._tuned(gallery, settle)

    def _settle(self, gallery: Gallery, settings: Settings, tune: bool = True) -> Settled:
        if self.kernel != "linear":
            if "gamma" in settings and len(gallery.moments.classes):  # they are of that kernel
                settings = settings | {"gamma": vars(self)["gamma_"]}
            return self._settle_kernel(gallery, settings, tune)
        mu, hulls = settings["mu"], Hulls.of(gallery, self.anchor, None)
        if mu is None and (trial := trial_of_scales(gallery)):
            judged, scales = trial
            plain = self._settle_linear(judged, hulls, mu, tune).calibration
            scaled = self._settle_linear(judged, Hulls.of(gallery, self.anchor, scales), mu, tune)
            if plain and scaled.calibration and scaled.calibration.beats(plain, 1):
                return scaled._replace(fit=replace(scaled.fit, gallery=gallery))
        return self._settle_linear(gallery, hulls, mu, tune)

    def _settle_linear(self, gallery: Gallery, hulls: Hulls, mu: Any, tune: bool) -> Settled:
        power = self._size_power()
        if tune:
            mu, power = choose_mu(hulls, gallery, mu, self.anchor)
        curve = SizeCurve.of(hulls.largest(), mu / hulls.unit**2, power)
        fit = DslFit(
            gallery, "linear", mu, None, None, None, self.anchor, curve, hulls.frame.scales
        )
        scorer, exact = hulls.scorer(mu, fit.factors), np.zeros(len(gallery.counts), bool)
        held_out = calibrate(scorer, gallery, fit.factors, mu, self.anchor, exact) if tune else None
        return Settled(fit, scorer, held_out)

    def _settle_kernel(
        self, gallery: Gallery, settings: Settings, tune: bool, reader: GalleryReader | None = None
    ) -> Settled:
        kernel_with = partial(Kernel, self.kernel, degree=int(self.degree), coef0=float(self.coef0))
        gamma, mu, power = settings.get("gamma", 1.0), settings["mu"], self._size_power()
        # The trial's rows have no weights, so its mu is for samples that weigh 1.
        rows, unit = kernel_trial_rows(gallery.rows), gallery.unit_weight
        if tune:
            each = reader.engine.each if reader else _each_here
            trial = gallery, rows, kernel_with, gamma, mu and mu / unit, self.anchor, each
            gamma, chosen, power = choose_gamma_and_mu(*trial)
            mu = mu or chosen * unit
        if reader and not gallery.has_every_row:
            features = LandmarkFeatures.of(kernel_with(gamma), gallery.rows)
            gallery = replace(gallery, moments=reader.moments(features))
        energies = kernel_energies(rows, kernel_with(gamma), self.anchor)
        curve = SizeCurve.of(energies, mu / unit, power)
        gamma = gamma if "gamma" in settings else None
        degree, coef0 = settings.get("degree"), settings.get("coef0")
        fit = DslFit(gallery, self.kernel, mu, gamma, degree, coef0, self.anchor, curve)
        scorer, held_out = fit.scorer(), None
        if tune:
            probing = _without_landmarks(gallery)
            held_out = calibrate(scorer, probing, fit.factors, mu, self.anchor, gallery.summed)
        return Settled(fit, scorer, held_out)

    def _size_power(self) -> float:
        curve = vars(self).get("size_curve_")
        return curve.power if curve else USUAL_POWER


def _without_landmarks(gallery: Gallery) -> Gallery:
    """A landmark lies in its class's span, as no new sample does, so it is no fair probe."""
    probes, landmarks = gallery.probes, gallery.rows.of_classes(gallery.summed)
    if probes.numbers is None or landmarks.numbers is None:
        fair = ~gallery.summed[probes.codes]
    else:
        fair = ~np.isin(probes.numbers, landmarks.numbers)
    return replace(gallery, probes=probes[fair], priorities=gallery.priorities[fair])


def _each_here(function: Callable[..., Any], state: Any, items: Sequence[Any]) -> list[Any]:
    return [function(item, state) for item in items]
