"""What SRMP's two estimators share: their options, and checking the views of new samples."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, Unpack

from sklearn.utils.validation import check_is_fitted

from dasksub.base.filling import IMPUTER_RECORDS
from dasksub.base.model import Model
from dasksub.data.inputs import Reading
from dasksub.data.matrices import Matrix
from dasksub.data.source import Source
from dasksub.data.views import Views, open_views
from dasksub.engine.blas import blas_threads
from dasksub.engine.mask import CANNOT_FILL, Mask
from dasksub.errors import InputError
from dasksub.gaps.imputer import Imputer
from dasksub.options import require_choice, require_count, require_positive
from dasksub.pursuit.bank import AtomBank, Recipe
from dasksub.pursuit.greedy import Pursuit, PursuitSettings
from dasksub.pursuit.incomplete import Completion
from dasksub.pursuit.loops import LOSSES
from dasksub.pursuit.standardize import Standardizer


@dataclass(frozen=True)
class PursuitFit:
    """The fitted attributes that both estimators have. The first four are those of a `Recipe`."""

    standardize: bool
    n_neighbors: int | None
    ridge: float
    n_nonzero: int
    gallery: AtomBank


class PursuitModel(Model):
    _records: ClassVar[tuple[type, ...]] = (
        AtomBank,
        Completion,
        *IMPUTER_RECORDS,
        Pursuit,
        PursuitSettings,
        Standardizer,
    )

    _takes_gaps = True

    n_nonzero: int | None
    loss: str
    n_neighbors: int | str | None
    ridge: float | str
    standardize: bool | str
    gallery_: AtomBank

    def _check_options(self) -> None:
        super()._check_options()
        require_count("n_nonzero", self.n_nonzero, None)
        require_choice("loss", self.loss, *LOSSES)
        require_count("n_neighbors", self.n_neighbors, None, "auto")
        require_positive("ridge", self.ridge, 0, 0.0, "auto")
        require_choice("standardize", self.standardize, "auto", True, False)
        if self.n_neighbors not in (None, "auto") and (self.n_nonzero or 0) > int(self.n_neighbors):
            raise InputError(
                f"n_nonzero={self.n_nonzero} is more than n_neighbors={self.n_neighbors}"
            )

    def _mask(self) -> Mask:
        if self.missing == "fill" and not self.gallery_.filler:
            raise InputError(CANNOT_FILL)
        return super()._mask()

    def _imputer_of(self, views: Sequence[Matrix]) -> Imputer | None:
        if self.missing != "fill":
            return None
        with blas_threads(1):
            return Imputer.of_any(views)

    def _recipes(
        self, defaults: Iterable[tuple[bool, int | None, float]], n_nonzero: int
    ) -> list[Recipe]:
        """Each default (standardize, n_neighbors, ridge) as the options that were set amend it."""
        recipes, wanted = [], int(self.n_nonzero or n_nonzero)
        for standardize, n_neighbors, ridge in defaults:
            if self.n_neighbors != "auto":
                n_neighbors = None if self.n_neighbors is None else int(self.n_neighbors)
            elif n_neighbors:
                n_neighbors = max(n_neighbors, 2 * wanted)
            recipes.append(
                Recipe(
                    standardize=standardize
                    if self.standardize == "auto"
                    else bool(self.standardize),
                    n_neighbors=n_neighbors,
                    ridge=ridge if self.ridge == "auto" else float(self.ridge),
                    n_nonzero=min(wanted, n_neighbors or wanted),
                    loss=self.loss,
                )
            )
        return list(dict.fromkeys(recipes))

    def _keep_with_views(self, fit: PursuitFit, views: Views) -> None:
        self._keep(fit, views.sources[0])
        self.n_views_, self.n_features_in_ = len(views.sources), sum(views.widths)
        self.view_widths_, self.view_names_ = views.widths, views.names
        self.view_feature_names_ = [source.feature_names for source in views.sources]
        self.view_feature_labels_ = [source.feature_labels for source in views.sources]
        if self.n_views_ > 1:
            self.__dict__.pop("feature_names_in_", None)

    def _open_queries(self, X: Any, **reading: Unpack[Reading]) -> Sequence[Source]:
        return self._open_views(X, **reading).sources

    def _open_views(self, X: Any, **reading: Unpack[Reading]) -> Views:
        if "gallery_" not in vars(self):
            check_is_fitted(self, "gallery_")
        views = open_views(X, **reading)
        views = views.matching(
            self.view_widths_,
            self.view_names_,
            type(self).__name__,
            features=self.view_feature_names_,
            allow_missing=reading.get("allow_missing_features", False),
        )
        names = [[each] for each in self.view_feature_names_]  # all that format 1 need hold
        views.require_features(getattr(self, "view_feature_labels_", names), "in fit")
        return views
