"""LRR's options, checked, and the solver that they call for."""

import math
from dataclasses import dataclass, replace
from typing import Any

from dasksub.clusters.geometries import AFFINITIES
from dasksub.errors import InputError
from dasksub.options import require_choice, require_count, require_positive, require_seed

_MOST_PASSES = {"factored": 300, "alm": 2000, "admm": 2000}
# The solver's work grows as the cube of the rank, and a chosen lam needs far fewer axes than these.
_AUTO_AXES, _EXACT_AXES = 256, 512
# Of axes that the landmarks alone give, the later ones are their noise, and each costs the same.
_DRAWN_AXES = 128
# Where memory is short, these are tried in turn.
_FEWER_AXES = 256, 128, 64, 32


@dataclass(frozen=True)
class Settings:
    n_clusters: int | None
    lam: Any
    tol: float
    max_passes: int | None
    solver: str
    error: str
    dictionary: Any
    max_rank: Any
    affine: bool
    subspace_dim: int | None
    affinity: str
    affinity_power: Any
    eigenvalue_threshold: float | None
    outlier_threshold: Any
    contamination: Any
    outlier_share: float | None
    random_state: Any

    def __post_init__(self) -> None:
        require_count("n_clusters", self.n_clusters, None)
        require_positive("lam", self.lam, "auto", "theorem", math.inf)
        require_positive("tol", self.tol, below=1)
        require_count("max_passes", self.max_passes, None)
        require_choice("solver", self.solver, "auto", *_MOST_PASSES)
        require_choice("error", self.error, "l21", "l1", "fro")
        require_count("max_rank", self.max_rank, None, "auto")
        require_choice("affine", self.affine, False, True)
        require_count("subspace_dim", self.subspace_dim, None)
        require_choice("affinity", self.affinity, "auto", *AFFINITIES)
        require_positive("contamination", self.contamination, "auto", 0.5, below=0.5)
        require_positive("affinity_power", self.affinity_power, "auto")
        require_positive("eigenvalue_threshold", self.eigenvalue_threshold, None, below=1)
        require_positive("outlier_threshold", self.outlier_threshold, "auto", math.inf)
        require_positive("outlier_share", self.outlier_share, None, below=1)
        require_seed(self.random_state)
        for clash, message in self._clashes():
            if clash:
                raise InputError(message)

    def _clashes(self) -> list[tuple[bool, str]]:
        clean, theorem = self.lam == math.inf, self.lam == "theorem"
        return [
            (
                self.solver == "factored" and self.error != "l21",
                f"solver='factored' needs error='l21', not {self.error!r}",
            ),
            (clean and self.solver != "auto", "lam=inf has a closed form, so it takes no solver"),
            (
                clean and self.max_rank not in (None, "auto"),
                "lam=inf allows no error, but max_rank leaves part of the data as error",
            ),
            (
                theorem != (self.outlier_share is not None),
                "lam='theorem' and outlier_share go together: give both or neither",
            ),
            (
                theorem and (self.error != "l21" or self.dictionary is not None),
                "lam='theorem' holds only for error='l21' with the data as its own dictionary",
            ),
            (
                self.eigenvalue_threshold is not None
                and (self.affinity_power == "auto" or self.subspace_dim is not None),
                "eigenvalue_threshold counts clusters in the paper's graph: give a numeric "
                "affinity_power, and no subspace_dim",
            ),
            (
                self.affinity not in ("auto", "dense") and self.affinity_power != "auto",
                f"affinity_power is that of the dense graph, not of affinity={self.affinity!r}",
            ),
            (
                self.affinity != "auto" and self.subspace_dim is not None,
                "subspace_dim chooses its own graphs: give it or affinity, not both",
            ),
            (
                self.contamination != "auto" and self.outlier_threshold != "auto",
                "contamination sets outlier_threshold: give one or the other",
            ),
            (
                self.eigenvalue_threshold is not None and self.n_clusters is not None,
                "eigenvalue_threshold estimates n_clusters: give one or the other",
            ),
        ]

    @property
    def method(self) -> str:
        """The solver to use: if it is left open, the fastest that applies."""
        if self.solver != "auto":
            return self.solver
        if self.lam == math.inf or self.error == "fro":
            return "gram"
        return "factored" if self.error == "l21" else "admm"

    @property
    def uses_detector(self) -> bool:
        """A lam, a threshold or a dictionary means the paper's scores: the errors' lengths."""
        return self.lam == self.outlier_threshold == "auto" and self.dictionary is None

    @property
    def takes_sparse(self) -> bool:
        """Centred rows are dense, and so are the errors by which flats are judged."""
        return not self.affine and self.subspace_dim is None

    @property
    def pass_limit(self) -> int:
        return self.max_passes or _MOST_PASSES.get(self.method, _MOST_PASSES["admm"])

    def for_atoms(self, n_atoms: int, n_features: int, drawn: bool) -> list[Settings]:
        """With `max_rank` settled, and then with each smaller one to try if that does not fit.

        Only a problem that is ours to choose is made smaller for the sake of speed. `drawn` is
        whether the axes would come from the landmarks.
        """
        if self.max_rank != "auto":
            return [self]
        ours = self.lam == "auto" and self.dictionary is None and self.error != "l1"
        exact = min(n_atoms, n_features)
        usual = _DRAWN_AXES if drawn else _AUTO_AXES
        first = usual if ours and exact > _EXACT_AXES else None
        fewer = [axes for axes in _FEWER_AXES if axes < (first or exact) and self.lam != math.inf]
        return [replace(self, max_rank=axes) for axes in (first, *fewer)]

    def require_shape(self, n_samples: int, n_features: int) -> None:
        self.require_samples(n_samples, "sample(s)")
        if self.subspace_dim is not None and self.subspace_dim >= n_features:
            raise InputError(
                f"subspace_dim={self.subspace_dim} must be less than the {n_features} feature(s)"
            )

    def require_samples(self, count: int, what: str) -> None:
        if self.n_clusters is not None and self.n_clusters > count:
            raise InputError(f"n_clusters={self.n_clusters} is more than the {count} {what}")
