"""Samples beside their clean parts and their errors."""

import math
from collections.abc import Sequence
from typing import Any, Unpack

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from dasksub.data.inputs import Reading
from dasksub.data.matrices import as_dense
from dasksub.data.source import Source
from dasksub.errors import InputError
from dasksub.options import require_count
from dasksub.plot import results
from dasksub.plot.canvas import BLUE, RED, new_figure
from dasksub.plot.sampling import choose, take
from dasksub.report import times

_PARTS = ("original", "clean", "error")
_CANDIDATES, _CANDIDATE_BYTES, _MAX_SHOWN = 500, 64 << 20, 40


def decomposition(
    model: Any,
    data: Any,
    *,
    rows: Sequence[int] | None = None,
    n_samples: int = 8,
    image_shape: tuple[int, int] | None = None,
    **reading: Unpack[Reading],
) -> Figure:
    """Original, clean and error, as images or, for samples that are vectors, as curves.

    It shows the given `rows` of the data, or else `n_samples` that range from a low outlier
    score to the highest in a draw. `image_shape` makes images of flat samples, row by row.
    """
    require_count("n_samples", n_samples)
    model = results.opened(model)
    if not hasattr(model, "decompose"):
        raise InputError("only a fitted LRR splits samples into clean and error (--model saves it)")
    results.required_fact(model, "rank")
    (source,) = model._open_queries(data, **reading)
    shape = tuple(image_shape or source.shape[1:])
    if math.prod(shape) != source.n_features:
        raise InputError(f"{source.n_features} features are not {times(shape)} pixels")
    if not 0 < (n_samples if rows is None else len(rows)) <= _MAX_SHOWN:
        raise InputError(f"between 1 and {_MAX_SHOWN} samples can be shown")
    numbers, values = _spread(model, source, n_samples) if rows is None else _given(source, rows)
    parts = model.decompose(values)[["clean", "error"]].compute(scheduler="synchronous")
    scores = model.outlier_scores(values)

    is_image = len(shape) == 2 or (len(shape) == 3 and shape[2] == 3)
    width = 1.3 if is_image else 1.9
    height = width * float(np.clip(shape[0] / shape[1], 0.4, 2)) if is_image else 1.4
    figure = new_figure((1.1 + width * len(numbers), 0.6 + 3 * height))
    grid = figure.subplots(3, len(numbers), squeeze=False, sharex=True, sharey="row")
    # The errors share a scale of their own, since beside the samples they may be faint.
    limit = float(np.quantile(np.abs(parts["error"]), 0.999)) or 1.0
    inlier = "error" if results.score_unit(model) == results.ERROR_LENGTH else "score"
    for at, axes in enumerate(grid.T):
        three = [values[at].astype(float), parts["clean"].values[at], parts["error"].values[at]]
        if is_image:
            key = _draw_images(axes, [part.reshape(shape) for part in three], limit)
        else:
            _draw_curves(axes, three)
        word, colour = ("outlier", RED) if scores[at] > model.outlier_threshold_ else (inlier, "k")
        axes[0].set_title(f"row {numbers[at]:,}\n{word} {scores[at]:.3g}", fontsize=9, color=colour)
    if is_image:
        figure.colorbar(key, ax=grid[2], pad=0.01, aspect=10).ax.tick_params(labelsize=8)
    for ax, name in zip(grid[:, 0], _PARTS, strict=True):
        ax.set_ylabel(name)
    return figure


def _given(source: Source, rows: Sequence[int]) -> tuple[np.ndarray, np.ndarray]:
    for row in rows:
        if not isinstance(row, int | np.integer) or not 0 <= row < source.n_rows:
            raise InputError(f"row {row} is not between 0 and {source.n_rows - 1}")
    distinct, at = np.unique(rows, return_inverse=True)
    return distinct[at], as_dense(take(source, distinct)[at])


def _spread(model: Any, source: Source, count: int) -> tuple[np.ndarray, np.ndarray]:
    """Rows in order of outlier score, crowded towards the high ones, which say the most."""
    size = max(count, min(_CANDIDATES, _CANDIDATE_BYTES // source.row_bytes))
    numbers = choose(source, size)
    values = take(source, numbers)
    order = np.argsort(model.outlier_scores(values), kind="stable")
    count = min(count, len(order))
    shares = 1 - 0.9 * np.linspace(0, 1, count)[::-1] ** 1.5
    chosen = order[np.arange(count) + (shares * (len(order) - count)).round().astype(int)]
    return numbers[chosen], as_dense(values[chosen])


def _draw_images(axes: Sequence[Axes], three: list[np.ndarray], limit: float) -> Any:
    low, span = three[0].min(), np.ptp(three[0]) or 1
    for ax, image in zip(axes[:2], three, strict=False):
        ax.imshow(np.clip((image - low) / span, 0, 1), cmap="gray", vmin=0, vmax=1)
    error = three[2] if three[2].ndim == 2 else np.abs(three[2]).max(axis=2)
    for ax in axes:
        ax.set(xticks=[], yticks=[])
    return axes[2].imshow(error, cmap="RdBu_r", vmin=-limit, vmax=limit)


def _draw_curves(axes: Sequence[Axes], three: list[np.ndarray]) -> None:
    for ax, curve, colour in zip(axes, three, ("black", BLUE, RED), strict=True):
        ax.plot(curve, color=colour, linewidth=0.8)
        ax.tick_params(labelsize=8)
    axes[2].set_xlabel("feature", fontsize=9)
