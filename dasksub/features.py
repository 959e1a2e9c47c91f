"""Turn samples into features with any model that has a `Transformer`, in memory or into Zarr."""

from typing import Any, Unpack

from dasksub.data.columns import Column
from dasksub.data.inputs import Reading
from dasksub.data.location import PathLike
from dasksub.data.outputs import Output
from dasksub.engine import Engine, Needs
from dasksub.transformer import FEATURES, features_block


def transform(
    model: Any,
    X: Any,
    *,
    client: Any = None,
    out: PathLike | None = None,
    overwrite: bool = False,
    **reading: Unpack[Reading],
) -> Any:
    """Samples x features: a Dask array for Dask input or with `out`, and else a NumPy array."""
    source, transformer = model._open_queries(X, **reading), model._transformer()
    column = Column(transformer.dtype_for(source.dtype), {"feature": transformer.n_outputs})
    if (output := Output.if_wanted(out, "result", overwrite, [source], reading)) is None:
        columns = {FEATURES: column}
        return model._apply(source, features_block, transformer, columns, client)[FEATURES]

    from dasksub.engine.lazy import lazy_column

    with output, Engine(source, client=client, title="transform", output=output) as engine:
        # The features, and their compressed copy.
        blocks = engine.blocks(Needs(row=2 * column.row_bytes))
        blocks.map(features_block, transformer, {FEATURES: column})
    return source.fold(lazy_column(output.published(FEATURES)))
