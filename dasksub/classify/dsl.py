"""The distance to a class's affine hull as a scikit-learn estimator."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from dasksub.base.scorer import Scorer
from dasksub.classify.estimator import GalleryClassifier, GalleryFit, Settled, given
from dasksub.classify.fit import GalleryReader, Retention
from dasksub.classify.gallery import Gallery, Rows, as_given
from dasksub.classify.hulls import Hulls
from dasksub.classify.kernel_hulls import LandmarkFeatures, kernel_scorer
from dasksub.classify.kernels import Kernel
from dasksub.classify.tuning.hulls import choose_gamma_and_mu, choose_mu
from dasksub.data.labels import Labels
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

    def scorer(self) -> Scorer:
        if self.kernel == "linear":
            return Hulls.of(self.gallery, self.anchor).scorer(self.mu)
        kernel = Kernel(self.kernel, self.gamma, self.degree, self.coef0)
        return kernel_scorer(self.gallery, kernel, self.mu, self.anchor)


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

    Attributes
    ----------
    classes_, n_samples_, mu_, gamma_
        `gamma_` is None unless the kernel has one.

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
    ) -> None:
        self.mu = mu
        self.kernel = kernel
        self.gamma = gamma
        self.degree = degree
        self.coef0 = coef0
        self.anchor = anchor
        self.rank = rank

    def _can_enrol(self) -> bool:
        return self.kernel == "linear" == vars(self).get("kernel_", "linear")

    def _check_options(self) -> None:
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

    def _retention(self, labels: Labels, n_features: int) -> Retention:
        if self.kernel == "linear":
            return super()._retention(labels, n_features)
        counts, rank = labels.counts, self.rank or KERNEL_CLASS_LIMIT
        if self.rank is None and counts.max() > rank:
            raise InputError(
                f"class {labels.classes.tolist()[counts.argmax()]!r} has {counts.max()} samples, "
                f"but exact kernel DSL takes at most {rank} in a class: pass rank=1000 (--rank) "
                "for a low-rank approximation"
            )
        kept = labels.codes < len(counts)
        if counts.max() > rank:
            order = np.lexsort((uniform(0, len(kept), 0), labels.codes))[: counts.sum()]
            places = np.arange(len(order)) - np.repeat(np.cumsum(counts) - counts, counts)
            kept[order] = places < rank
        sizes = np.minimum(counts, rank)
        values = int(sizes @ (sizes // 3 + n_features) + 3 * sizes.max() ** 2)
        return Retention(kept, counts > rank, int(sizes.max()), values)

    def _fit(self, reader: GalleryReader) -> Settled:
        if self.kernel == "linear":
            return super()._fit(reader)
        gallery = reader.gallery(None)
        # No closed form needs the probes later, for a kernel model does not enrol.
        gallery = replace(gallery, probes=gallery.probes[:0], priorities=gallery.priorities[:0])
        kernel_with = partial(Kernel, self.kernel, degree=int(self.degree), coef0=float(self.coef0))
        gamma, mu = 1.0 if callable(self.kernel) else given(self.gamma), given(self.mu)
        if gamma is None or mu is None:
            reader.engine.progress.step("choosing settings")
            shuffled: Rows = gallery.rows[np.argsort(uniform(0, len(gallery.rows), 0))]
            anywhere = reader.engine.each
            gamma, mu = choose_gamma_and_mu(shuffled, kernel_with, gamma, mu, self.anchor, anywhere)
        if self.rank and gallery.counts.max() > self.rank:
            features = LandmarkFeatures.of(kernel_with(gamma), gallery.rows)
            gallery = replace(gallery, moments=reader.moments(features))
        return Settled(self._fitted(gallery, mu, None if callable(self.kernel) else gamma))

    def _settle(self, gallery: Gallery) -> Settled:
        hulls = Hulls.of(gallery, self.anchor)
        mu = given(self.mu) or choose_mu(hulls, gallery, self.anchor)
        return Settled(self._fitted(gallery, mu, None), hulls.scorer(mu))

    def _fitted(self, gallery: Gallery, mu: float, gamma: float | None) -> DslFit:
        is_poly = self.kernel in ("poly", "polynomial")
        degree, coef0 = (int(self.degree), float(self.coef0)) if is_poly else (None, None)
        return DslFit(gallery, self.kernel, mu, gamma, degree, coef0, self.anchor)
