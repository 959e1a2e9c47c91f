"""Batch scoring: any number of queries, from a store to a store."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any, Unpack

import numpy as np

from dasksub.base import ranks
from dasksub.base.accuracy import accuracies, shared_classes
from dasksub.base.appending import apply_to_new_rows, open_output
from dasksub.base.calibration import Calibrated
from dasksub.base.classifier import calibration_of
from dasksub.base.foreign import Foreign
from dasksub.base.model import Model
from dasksub.base.no_label import with_no_label
from dasksub.base.pipeline import Composed, as_model, rank_features
from dasksub.base.placement import place_scorer, scoring_needs
from dasksub.base.saving import load
from dasksub.base.scorer import Scorer
from dasksub.data.alignment import labelled_among
from dasksub.data.columns import Column
from dasksub.data.inputs import Reading
from dasksub.data.labels import Labels, open_labels
from dasksub.data.location import Location, PathLike
from dasksub.data.source import Source
from dasksub.engine.kernels import Tally
from dasksub.engine.mask import CANNOT_FILL, Mask, require_missing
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
    missing: str | None = None,
    overwrite: bool = False,
    append: bool = False,
    labels: Any = None,
    unlabelled: Any = None,
    **reading: Unpack[Reading],
) -> xarray.Dataset:
    """Label every query with a fitted classifier, clusterer or pipeline, in bounded memory.

    `model` may also be the path of a saved one, and may be or hold scikit-learn's estimators. The
    Dataset has the queries' coordinates and, for each query:

    - `label`, its class, in the model's own labels;
    - `score`, that class's score, and `margin`, its lead over the runner-up;
    - `valid`, which is False if the query has no data, infinity or a fill value. Its label is then
      the Dataset's `no_label` attribute, which is not a class, and its score is NaN;
    - for a classifier, `typicality`: the share of held-out training samples that fit worse. With
      `probability`, also the label's `probability`;
    - with `top_k`, `top_label` and `top_score`: the best classes, along the axis `rank`.

    A query that lacks only some values is filled if the model fills, and is otherwise not valid.
    `missing` overrules that: "skip" fills none, and "error" stops at the first such query.

    With `out`, the results go to that Zarr group, or to a table if the name ends in `.parquet` or
    `.csv`, and the Dataset reads them lazily. A job that was interrupted does only what is missing
    when it is run again. `append` scores only the rows that the queries have gained since `out` was
    written, and raises if the earlier rows or the model have changed. `output_options` are
    fsspec's options for `out`, if they differ from `storage_options`.

    With the true `labels`, given as to `fit` or as True for the `y` beside the queries, the
    Dataset's attributes include `accuracy` and `balanced_accuracy`. Queries that are not valid,
    or whose true label is `unlabelled`, are left out of those.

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
    views, scorer = model._open_queries(queries, **reading), _batch_scorer(model, probability)
    mask = _batch_mask(model, missing)
    if top_k and top_k > scorer.n_classes:
        raise InputError(f"top_k={top_k} is more than the model's {scorer.n_classes} classes")
    names = with_no_label(getattr(model, "classes_", np.arange(scorer.n_classes, dtype=np.int32)))
    no_label = names[-1].item() if names.dtype.kind != "M" else "NaT"
    truth = open_truth(labels, unlabelled, queries, views, reading)
    pairs = shared_classes(truth, names[:-1]) if truth and hasattr(model, "classes_") else None
    output = open_output(out, overwrite, append, views, truth, reading)
    result = apply_to_new_rows(
        views,
        rank_features,
        ranks.Ranking(scorer, names, top_k or 0, mask=mask),
        result_columns(names.dtype, scorer.extras, top_k, no_label),
        client,
        output,
        title="score",
        attrs={
            "queries": views[0].n_rows,
            "invalid": 0,
            "classes": scorer.n_classes,
            "no_label": no_label,
        },
        needs=scoring_needs(scorer),
        invalid=Tally(ranks.count_invalid),
        identity=(model._identity(), names, top_k, probability, *_unless_usual(mask)),
        place=place_scorer,
    )
    if append and output:
        result.attrs["appended"] = views[0].n_rows - output.first_row
    if truth:
        result.attrs |= accuracies(truth, result["label"].data, result["valid"].data, names, pairs)
    return result


def _batch_mask(model: Model, missing: str | None) -> Mask:
    require_missing(missing, None)
    own = model._mask()
    if missing == "fill" and own.missing != "fill":
        raise InputError(CANNOT_FILL)
    mask = replace(own, missing=missing or own.missing)
    return mask if missing == "error" else mask.forgiving


def _unless_usual(mask: Mask) -> list[Mask]:
    return [] if mask.missing == "skip" and mask.ignored is None else [mask]


def _batch_scorer(model: Model, probability: bool) -> Scorer:
    """The model's scorer, with the columns that its calibration adds."""
    if isinstance(model, Composed):
        return replace(model._scorer(), last=_batch_scorer(model.steps[-1], probability))
    if isinstance(model, Foreign):
        return model._scorer(bool(probability))
    scorer = model._scorer()
    if probability or getattr(model, "calibration_", None):
        return Calibrated(scorer, calibration_of(model), bool(probability))
    return scorer


def open_truth(
    labels: Any, unlabelled: Any, queries: Any, views: Sequence[Source], reading: Reading
) -> Labels | None:
    if labels is None or labels is False:
        if unlabelled is not None:
            raise InputError("unlabelled (--unlabelled) is used only with labels (--labels)")
        return None
    given = None if labels is True else labels
    return open_labels(given, labelled_among(views), queries, unlabelled=unlabelled, **reading)


def open_model(model: Any, out: PathLike | None, options: dict[str, Any] | None = None) -> Model:
    if isinstance(model, str | os.PathLike):
        if out is not None and Location.of(model).holds(Location.of(out)):
            raise InputError(f"{Location.of(out)} is or lies inside the model: write elsewhere")
        model = load(model, storage_options=options)
    return as_model(model)


def result_columns(
    label_dtype: np.dtype, extras: Mapping[str, type], top_k: int | None, no_label: Any = None
) -> dict[str, Column]:
    number, label = Column(np.float64), Column(label_dtype, no_label=no_label)
    columns = {
        "label": label,
        "score": number,
        "margin": number,
        "valid": Column(bool),
        **{name: Column(kind) for name, kind in extras.items()},
    }
    if top_k:
        columns["top_label"] = label._replace(axes={"rank": top_k})
        columns["top_score"] = Column(np.float64, {"rank": top_k})
    return columns
