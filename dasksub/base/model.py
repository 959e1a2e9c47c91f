"""What every dasksub estimator shares, and the hooks by which a method joins the rest."""

from collections.abc import Mapping, Sequence
from dataclasses import fields, replace
from textwrap import indent
from typing import Any, ClassVar, NamedTuple, Unpack

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.utils import Tags, check_random_state
from sklearn.utils.validation import check_is_fitted

from dasksub.base import records
from dasksub.base.scorer import Scorer
from dasksub.base.transformer import Transformer
from dasksub.data.alignment import require_same_features
from dasksub.data.inputs import Reading, open_samples
from dasksub.data.location import PathLike
from dasksub.data.selection import in_order_of
from dasksub.data.source import Source
from dasksub.engine.core import Engine
from dasksub.engine.kernels import Needs
from dasksub.engine.mask import CANNOT_FILL, Filler, Mask, require_missing
from dasksub.engine.observed import mask_for
from dasksub.errors import InputError
from dasksub.report import aligned


class Footprint(NamedTuple):
    """What a job would take, for `dasksub info`."""

    sources: Sequence[Source]
    needs: Needs
    passes: str
    caches: bool = False  # whether it keeps blocks between passes


class Model(BaseEstimator):
    """Its fitted state is the attributes that end in an underscore, and exactly those are saved.

    A method writes `fit`, which ends with `_keep`, and overrides those of the hooks that it needs:
    `_records`, `_takes_gaps` and the methods from `_check_options` to `_options_to_save`.
    """

    # The dataclasses that may appear in the fitted state. Their names and fields are stored format.
    _records: ClassVar[tuple[type, ...]] = ()

    # Whether with missing="fill" its kernels take NaN, so that it needs no filler.
    _takes_gaps: ClassVar[bool] = False

    missing = "error"
    n_features_in_: int

    def _check_options(self) -> None:
        """Raise an `InputError` for an option that cannot be used, without seeing the data."""
        require_missing(self.missing)

    def _learn_filler(self, engine: Engine, mask: Mask, wanted: np.ndarray | None) -> Filler:
        """For missing="fill". Blocks with this mask hold the `wanted` rows, with their NaN."""
        raise InputError(f"a {type(self).__name__} cannot fill gaps: pass missing='skip'")

    def _mask(self) -> Mask:
        """For queries, and for the samples of `partial_fit` and `recut`."""
        require_missing(self.missing)
        mask = Mask(self.missing, vars(self).get("ignored_features_"), vars(self).get("filler_"))
        if mask.leaves_gaps and not self._takes_gaps:
            raise InputError(CANNOT_FILL)
        return mask

    def _footprint(self, X: Any, **reading: Unpack[Reading]) -> Footprint:
        """What a fit would take, from the data's shape and labels alone."""
        raise InputError(f"a {type(self).__name__} does not say what its fit needs")

    def _fit_inputs(self, X: Any, **reading: Unpack[Reading]) -> Sequence[Source]:
        """The samples, and whatever else a fit reads. No output may replace them."""
        return [open_samples(X, **reading)]

    def _open_queries(self, X: Any, **reading: Unpack[Reading]) -> Sequence[Source]:
        """New samples, as one source for each view, checked against those of the fit."""
        if "n_features_in_" not in vars(self):
            check_is_fitted(self, "n_features_in_")
        named = getattr(self, "feature_names_in_", None)
        source = in_order_of(
            open_samples(X, **reading), named, reading.get("allow_missing_features", False)
        )
        if source.n_features != self.n_features_in_:
            raise InputError(
                f"X has {source.n_features} features, but {type(self).__name__} is expecting "
                f"{self.n_features_in_} features as input"
            )
        self._require_same_axes(source)
        expected = getattr(self, "feature_labels_in_", [named])  # all that format 1 need hold
        require_same_features(source.feature_labels, expected, "in fit")
        return [source]

    def _scorer(self) -> Scorer:
        """What labels rows, for `predict` and `dasksub.score`. Each call asks, so it is cheap."""
        raise InputError(f"a {type(self).__name__} gives no labels, so it cannot score queries")

    def _transformer(self) -> Transformer:
        """What turns rows into features, for `transform` and pipelines."""
        raise InputError(f"a {type(self).__name__} makes no features, so it cannot transform")

    def _identity(self) -> Any:
        """Values that tell this fitted model from any other that would score differently."""
        return self._scorer()

    def _options_to_save(self) -> dict[str, Any]:
        return self.get_params(deep=False)

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        records.register(cls)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        tags.input_tags.allow_nan = self.missing != "error"
        return tags

    def __str__(self) -> str:
        """The usual repr and, once it is fitted, the summary."""
        try:
            return f"{self!r}\n{indent(aligned(self.summary()), '  ')}"
        except AttributeError, InputError:  # not fitted, or its `out` has been removed
            return repr(self)

    def save(
        self,
        path: PathLike,
        *,
        overwrite: bool = False,
        storage_options: dict[str, Any] | None = None,
    ) -> None:
        """Store the fitted model as a Zarr group, which `dasksub.load` opens."""
        check_is_fitted(self)
        records.write(self, path, overwrite, storage_options)

    def summary(self) -> dict[str, Any]:
        """The main facts of the fitted model, by name."""
        check_is_fitted(self)
        facts, ignored = plain_facts(vars(self)), vars(self).get("ignored_features_")
        return facts if ignored is None else facts | {"ignored_features": len(ignored)}

    def _keep(self, fit: Any, source: Source | None = None) -> None:
        """Set an attribute for each field of the dataclass `fit`, and note the source's features.

        A fit sets nothing before this, so one that fails leaves the estimator as it was.
        """
        self.__dict__.update(attributes_of(fit))
        if source is None:
            return
        self.n_features_in_ = source.n_features
        self.feature_shape_in_ = source.shape[1:]
        self.feature_dims_in_ = source.dims and source.dims[1:]
        self.feature_labels_in_ = source.feature_labels
        self.__dict__.pop("feature_names_in_", None)
        if source.feature_names is not None:
            self.feature_names_in_ = source.feature_names

    def _fit_mask(self, engine: Engine, wanted: np.ndarray | None = None) -> Mask:
        """The mask of a new fit, which `_keep_mask` keeps for its queries."""
        mask = mask_for(engine, self.missing, wanted)
        if mask.leaves_gaps and not self._takes_gaps:
            return replace(mask, filler=self._learn_filler(engine, mask, wanted))
        return mask

    def _keep_mask(self, mask: Mask) -> None:
        self.ignored_features_, self.filler_ = mask.ignored, mask.filler

    def _require_same_axes(self, source: Source) -> None:
        """Flat rows pass. Images must have the shape and order of axes that they had in fit."""
        shape, dims = source.shape[1:], source.dims and source.dims[1:]
        was = getattr(self, "feature_shape_in_", shape)
        if shape != was and len(shape) == len(was):
            raise InputError(f"each sample has shape {shape}, but had {was} in fit")
        named = getattr(self, "feature_dims_in_", None)
        if dims and named and dims != named and set(dims) == set(named):
            raise InputError(f"each sample has the axes {dims}, but had {named} in fit")


def seed_of(random_state: Any) -> int:
    """One integer that every worker can derive its random numbers from."""
    if isinstance(random_state, np.random.Generator):
        return int(random_state.integers(2**31))
    return int(check_random_state(random_state).randint(2**31))


def attributes_of(fit: Any) -> dict[str, Any]:
    return {f"{field.name}_": getattr(fit, field.name) for field in fields(fit)}


def plain_facts(attributes: Mapping[str, Any]) -> dict[str, Any]:
    """The fitted attributes that are one word or one finite number, and so fit in JSON."""
    return {
        name.removesuffix("_"): value
        for name, value in attributes.items()
        if name.endswith("_")
        and (isinstance(value, int | str) or (isinstance(value, float) and np.isfinite(value)))
    }
