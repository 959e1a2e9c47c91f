"""What every dasksub estimator shares: opening inputs, applying itself by blocks, and saving."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from textwrap import indent
from typing import Any, ClassVar, Unpack

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.utils import Tags, check_random_state
from sklearn.utils.validation import check_is_fitted

from dasksub import saving
from dasksub.data.alignment import require_same_features
from dasksub.data.columns import Column
from dasksub.data.inputs import Reading, open_samples
from dasksub.data.location import PathLike
from dasksub.data.source import ArraySource, DaskSource, Source
from dasksub.engine import Block, Engine, Needs
from dasksub.engine.blocks import Results, make_block, map_block
from dasksub.errors import InputError
from dasksub.report import aligned
from dasksub.scorer import Scorer

# Up to this many values are handled in the caller's thread, with no job set up around them.
_DIRECT_VALUES = 1 << 16
_LIGHT_WORK = Needs()


def seed_of(random_state: Any) -> int:
    """One integer that every worker can derive its random numbers from."""
    if isinstance(random_state, np.random.Generator):
        return int(random_state.integers(2**31))
    return int(check_random_state(random_state).randint(2**31))


def plain_facts(attributes: Mapping[str, Any]) -> dict[str, Any]:
    """The fitted attributes that are one word or one finite number, and so fit in JSON."""
    return {
        name.removesuffix("_"): value
        for name, value in attributes.items()
        if name.endswith("_")
        and (isinstance(value, int | str) or (isinstance(value, float) and np.isfinite(value)))
    }


def without_job(
    views: Sequence[Source],
    kernel: Callable[[Block, Any], Results],
    state: Any,
    columns: Mapping[str, Column],
    client: Any,
) -> Mapping[str, Any] | None:
    """The kernel's columns if they can be had at once: lazily for Dask input, or for a few rows."""
    if any(isinstance(view, DaskSource) for view in views):
        from dasksub.engine.lazy import lazy_map

        return lazy_map(views, kernel, state, columns)
    n_rows, arrays = views[0].n_rows, [view for view in views if isinstance(view, ArraySource)]
    small = n_rows * sum(view.n_features for view in views) <= _DIRECT_VALUES
    if len(arrays) == len(views) and small and client is None:
        block = make_block(0, True, *(array.read(0, n_rows) for array in arrays))
        return map_block(kernel, block, state, columns)
    return None


class Model(BaseEstimator):
    """Its fitted state is the attributes that end in an underscore, and exactly those are saved."""

    # The dataclasses that may appear in that state. Their names and fields are stored format.
    _records: ClassVar[tuple[type, ...]] = ()

    n_features_in_: int

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        return tags

    def __str__(self) -> str:
        """The usual repr and, once it is fitted, the summary."""
        try:
            return f"{self!r}\n{indent(aligned(self.summary()), '  ')}"
        except (AttributeError, InputError):  # not fitted, or its `out` has been removed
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
        saving.save(self, path, overwrite, storage_options)

    def summary(self) -> dict[str, Any]:
        """The main facts of the fitted model, by name."""
        check_is_fitted(self)
        return plain_facts(vars(self))

    def _remember_features(self, source: Source) -> None:
        self.n_features_in_ = source.n_features
        self.feature_shape_in_ = source.shape[1:]
        self.feature_dims_in_ = source.dims and source.dims[1:]
        self.feature_labels_in_ = source.feature_labels
        self.__dict__.pop("feature_names_in_", None)
        if source.feature_names is not None:
            self.feature_names_in_ = source.feature_names

    def _open_queries(self, X: Any, **reading: Unpack[Reading]) -> Source:
        """New samples, checked against the ones that the model was fitted on."""
        if "n_features_in_" not in vars(self):
            check_is_fitted(self, "n_features_in_")
        source = open_samples(X, **reading)
        if source.n_features != self.n_features_in_:
            raise InputError(
                f"X has {source.n_features} features, but {type(self).__name__} is expecting "
                f"{self.n_features_in_} features as input"
            )
        self._require_same_axes(source)
        names = [getattr(self, "feature_names_in_", None)]  # all that format 1 need hold
        expected = getattr(self, "feature_labels_in_", names)
        require_same_features(source.feature_labels, expected, "in fit")
        return source

    def _require_same_axes(self, source: Source) -> None:
        """Flat rows pass. Images must have the shape and order of axes that they had in fit."""
        shape, dims = source.shape[1:], source.dims and source.dims[1:]
        was = getattr(self, "feature_shape_in_", shape)
        if shape != was and len(shape) == len(was):
            raise InputError(f"each sample has shape {shape}, but had {was} in fit")
        named = getattr(self, "feature_dims_in_", None)
        if dims and named and dims != named and set(dims) == set(named):
            raise InputError(f"each sample has the axes {dims}, but had {named} in fit")

    def _open_views(self, X: Any, **reading: Unpack[Reading]) -> Sequence[Source]:
        """The checked sources whose rows `_scorer` takes. Most models have one."""
        return [self._open_queries(X, **reading)]

    def _scorer(self) -> Scorer:
        """What classifies rows for this fitted model. Every prediction asks, so it is cheap."""
        raise InputError(f"a {type(self).__name__} gives no labels, so it cannot score queries")

    def _identity(self) -> Any:
        """Values that tell this fitted model from any other that would score differently."""
        return self._scorer()

    def _apply(
        self,
        source: Source | Sequence[Source],
        kernel: Callable[[Block, Any], Results],
        state: Any,
        columns: Mapping[str, Column],
        client: Any,
        work: Needs = _LIGHT_WORK,
    ) -> Mapping[str, Any]:
        """The kernel's columns for every row: Dask arrays for Dask input, and else NumPy arrays."""
        views = [source] if isinstance(source, Source) else source
        if (results := without_job(views, kernel, state, columns, client)) is None:
            row_bytes = sum(column.row_bytes for column in columns.values())
            needs = replace(
                work,
                row=row_bytes,
                driver=2 * views[0].n_rows * row_bytes,
                advice="Pass a Dask array to get a lazy result",
            )
            with Engine(*views, client=client, title=type(self).__name__) as engine:
                results = engine.blocks(needs).map(kernel, state, columns)
        return {name: views[0].fold(values) for name, values in results.items()}
