"""Turn samples into features with any model that has a `Transformer`, in memory or into Zarr."""

from contextlib import AbstractContextManager, nullcontext
from typing import Any, Unpack

import pandas as pd
from sklearn.base import ClassNamePrefixFeaturesOutMixin, TransformerMixin

from dasksub.base.apply import apply
from dasksub.base.model import Model
from dasksub.base.transformer import FEATURES, features_block
from dasksub.data.alignment import require_same_rows
from dasksub.data.columns import Column
from dasksub.data.inputs import Reading, open_samples, open_values
from dasksub.data.location import PathLike
from dasksub.data.outputs import Output
from dasksub.data.source import is_stored
from dasksub.engine.checkpoints import SUFFIX, checkpoint, current_checkpoint
from dasksub.engine.kernels import Needs
from dasksub.errors import InputError


def transform(
    model: Model,
    X: Any,
    *,
    client: Any = None,
    out: PathLike | None = None,
    overwrite: bool = False,
    **reading: Unpack[Reading],
) -> Any:
    """`FeatureMaker.transform`, for a pipeline too."""
    views, transformer = model._open_queries(X, **reading), model._transformer()
    if not transformer.n_outputs:
        raise InputError("the last step does not say how many features it makes: fit it first")
    column = Column(transformer.dtype_for(views[0].dtype), {"feature": transformer.n_outputs})
    output = Output.if_wanted(out, "result", overwrite, views, reading)
    work = features_block, transformer, {FEATURES: column}
    needs = Needs(sparse=transformer.takes_sparse)
    found = apply(views, *work, client, output, title="transform", needs=needs, mask=model._mask())
    return found[FEATURES]


class FeatureMaker(ClassNamePrefixFeaturesOutMixin, TransformerMixin, Model):
    """A subclass implements `_transformer`."""

    def transform(
        self,
        X: Any,
        *,
        client: Any = None,
        out: PathLike | None = None,
        overwrite: bool = False,
        **reading: Unpack[Reading],
    ) -> Any:
        """Each sample's features, as one row: a NumPy array, or a Dask array for Dask input.

        With `out`, the workers write them to that Zarr group as `X`, and the result is a Dask array
        that reads it.
        """
        return transform(self, X, client=client, out=out, overwrite=overwrite, **reading)

    def fit_transform(
        self,
        X: Any,
        y: Any = None,
        *,
        out: PathLike | None = None,
        overwrite: bool = False,
        **options: Any,
    ) -> Any:
        """`fit` with these options, then `transform` the same samples, read the same way."""
        reading: Any = {name: options[name] for name in Reading.__annotations__ if name in options}
        keeping: AbstractContextManager[None] = nullcontext()
        if out is not None:  # checked now, so that a long fit is not lost to a taken path
            inputs = self._fit_inputs(X, **reading)
            output = Output.if_wanted(out, "result", overwrite, inputs, reading)
            if output and current_checkpoint() is None and is_stored(inputs[:1]):
                place = output.location.suffixed(SUFFIX)
                keeping = checkpoint(place.url, storage_options=place.options)
        if hasattr(y, "coords") or isinstance(y, pd.Series):
            # A pipeline's next step gets bare features, and can match them only by position.
            labels, samples = open_values(y), open_samples(X, **reading)
            if labels.n_rows == samples.n_rows:
                require_same_rows(labels, samples, "y", by_labels=True)
        with keeping:
            self.fit(X, y, **options)
            client = options.get("client")
            return self.transform(X, client=client, out=out, overwrite=overwrite, **reading)

    @property
    def _n_features_out(self) -> int:
        return self._transformer().n_outputs
