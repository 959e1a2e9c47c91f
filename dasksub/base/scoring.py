"""Batch scoring: any number of queries, from a store to a store."""

import os
from typing import TYPE_CHECKING, Any, Unpack

import numpy as np

from dasksub.base import ranks
from dasksub.base.apply import apply
from dasksub.base.classifier import batch_scorer
from dasksub.base.model import Model
from dasksub.base.pipeline import as_model
from dasksub.base.placement import place_scorer, scoring_needs
from dasksub.base.saving import load
from dasksub.data.columns import Column
from dasksub.data.inputs import Reading
from dasksub.data.location import Location, PathLike
from dasksub.data.outputs import Output
from dasksub.errors import InputError
from dasksub.options import require_count

if TYPE_CHECKING:
    import xarray


def score(
    model: Any,
    queries: Any,
    *,
    out: PathLike | None = None,
    client: Any = None,
    top_k: int | None = None,
    probability: bool = False,
    overwrite: bool = False,
    **reading: Unpack[Reading],
) -> "xarray.Dataset":
    """Label every query with a fitted classifier, clusterer or pipeline, in bounded memory.

    `model` may also be the path of a saved one. The Dataset has the queries' coordinates and,
    for each query:

    - `label`, its class, in the model's own labels;
    - `score`, that class's score, and `margin`, its lead over the runner-up;
    - `valid`, which is False if the query has NaN, infinity or a fill value. Its label is then
      the Dataset's `no_label` attribute, which is not a class, and its score is NaN;
    - for a classifier, `typicality`: the share of held-out training samples that fit worse. With
      `probability`, also the label's `probability`;
    - with `top_k`, `top_label` and `top_score`: the best classes, along the axis `rank`.

    With `out`, the workers write to that Zarr group and the Dataset reads it lazily. A job that
    was interrupted does only what is missing when it is run again. `output_options` are fsspec's
    options for `out`, if they differ from `storage_options`.

    Examples
    --------
    >>> import dasksub
    >>> model = dasksub.CRC().fit([[1, 0], [2, 0], [0, 1], [0, 3]], ["x", "x", "y", "y"])
    >>> result = dasksub.score(model, [[5, 1], [float("nan"), 1], [1, 4]])
    >>> result["label"].values.tolist(), result.attrs["invalid"]
    (['x', '', 'y'], 1)
    """
    require_count("top_k", top_k, None)
    model = open_model(model, out, reading.get("storage_options"))
    views, scorer = model._open_queries(queries, **reading), batch_scorer(model, probability)
    if top_k and top_k > scorer.n_classes:
        raise InputError(f"top_k={top_k} is more than the model's {scorer.n_classes} classes")
    labels = _with_no_label(getattr(model, "classes_", np.arange(scorer.n_classes, dtype=np.int32)))
    no_label = labels[-1].item() if labels.dtype.kind != "M" else "NaT"
    return apply(
        views,
        ranks.rank_block,
        ranks.Ranking(scorer, labels, top_k or 0),
        result_columns(labels.dtype, top_k) | {k: Column(v) for k, v in scorer.extras.items()},
        client,
        Output.if_wanted(out, "result", overwrite, views, reading),
        title="score",
        attrs={
            "queries": views[0].n_rows,
            "invalid": 0,
            "classes": scorer.n_classes,
            "no_label": no_label,
        },
        needs=scoring_needs(scorer),
        invalid=ranks.count_invalid,
        identity=(model._identity(), labels, top_k, probability),
        place=place_scorer,
    ).dataset()


def open_model(model: Any, out: PathLike | None, options: dict[str, Any] | None = None) -> Model:
    if isinstance(model, str | os.PathLike):
        if out is not None and Location.of(model).holds(Location.of(out)):
            raise InputError(f"{Location.of(out)} is or lies inside the model: write elsewhere")
        model = load(model, storage_options=options)
    return as_model(model)


def result_columns(label_dtype: np.dtype, top_k: int | None) -> dict[str, Column]:
    number = Column(np.float64)
    columns = {
        "label": Column(label_dtype),
        "score": number,
        "margin": number,
        "valid": Column(bool),
    }
    if top_k:
        columns["top_label"] = Column(label_dtype, {"rank": top_k})
        columns["top_score"] = Column(np.float64, {"rank": top_k})
    return columns


def _with_no_label(classes: np.ndarray) -> np.ndarray:
    """The classes, and after them a value of their kind that is not one of them."""
    kind = classes.dtype.kind
    if kind in "UO":
        return np.append(classes.astype(str), "")
    if kind == "M":
        return np.append(classes, np.array("NaT", classes.dtype))
    if kind == "u" and classes.max() >= 2**63:
        spare = min(set(range(len(classes) + 1)) - set(classes.tolist()))
        return np.append(classes, np.uint64(spare))
    if kind != "f":  # a flag or an unsigned number has no value to spare
        classes = classes.astype(np.int64 if classes.itemsize > 4 or kind == "u" else np.int32)
    spare = max(set(range(-len(classes) - 1, 0)) - set(classes.tolist()))
    return np.append(classes, np.array(spare, classes.dtype))
