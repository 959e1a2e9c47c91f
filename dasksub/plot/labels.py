"""Labels, laid out as the scene that they came from, or against the known classes."""

import math
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.cm import ScalarMappable
from matplotlib.colors import ListedColormap, Normalize
from matplotlib.figure import Figure
from scipy.optimize import linear_sum_assignment

from dasksub.conversion.names import natural_order
from dasksub.data.alignment import arrange
from dasksub.data.maps import map_axes
from dasksub.errors import InputError
from dasksub.graph.metrics import class_codes, contingency
from dasksub.options import require_count
from dasksub.plot import results
from dasksub.plot.canvas import axes_for, class_colours, name_ticks, sampled
from dasksub.plot.maps import MapView
from dasksub.plot.sampling import choose, take_values
from dasksub.report import times

_MAX_CLASSES, _MAX_ANNOTATED = 1000, 20


def label_map(
    result: Any,
    *,
    shape: tuple[int, int] | None = None,
    allow_missing_chunks: bool = False,
    ax: Axes | None = None,
) -> Figure:
    """The labels of a scene's pixels as a picture. Flat labels need the scene's `shape`.

    A scene with coordinates is drawn by them, with north up. Pixels with no label are left blank.
    `result` may also be an array of labels, or a converted data set.
    """
    result = results.opened(result)
    source = results.column(result, "label", "y", allow_missing_chunks=allow_missing_chunks)
    given = tuple(source.sample_axes.values())
    size = tuple(shape or given)
    if len(size) != 2 or math.prod(size) != source.n_rows:
        raise InputError(
            f"{times(given)} labels do not fill {times(size) if shape else 'a map'}: "
            "give its height and width as shape= (--shape)"
        )
    view = MapView.of(size, map_axes(source) if size == given else None)
    codes, classes = _coded(take_values(source, view.rows.ravel()), results.no_label(result))
    colours = np.vstack([class_colours(len(classes)), np.zeros(4)])  # the last is transparent

    figure, ax = axes_for(ax, view.figure_size)
    view.draw(ax, colours[codes].reshape(*view.rows.shape, 4).astype(np.float32))
    ax.set_title(f"Labels of {times(size)} pixels")
    if classes:
        key = ScalarMappable(Normalize(-0.5, len(classes) - 0.5), ListedColormap(colours[:-1]))
        bar = figure.colorbar(key, ax=ax, shrink=0.8)
        name_ticks(bar.ax.yaxis, range(len(classes)), classes)
        bar.ax.invert_yaxis()
    return figure


def confusion(
    result: Any,
    truth: Any,
    *,
    match: bool | None = None,
    n_samples: int = 1_000_000,
    allow_missing_chunks: bool = False,
    ax: Axes | None = None,
) -> Figure:
    """How the samples of each true class were labelled. Unlabelled samples are left out, and
    so are those that the result marks as having no data.

    `truth` is an array, or a group with a `y`; `result` may be an array too. With `match`, the
    labels are clusters, and are paired with classes as `clustering_accuracy` pairs them. That is
    the default for a clustering, and for bare numbers unless they already pair best as they are.
    """
    require_count("n_samples", n_samples)
    result, truth = results.opened(result), results.opened(truth)
    found = results.column(result, "label", allow_missing_chunks=allow_missing_chunks)
    known = results.column(truth, "y", allow_missing_chunks=allow_missing_chunks)
    if (total := found.n_rows) != known.n_rows:
        sizes = [times(source.sample_axes.values()) for source in (found, known)]
        raise InputError(f"there are {sizes[0]} labels for {sizes[1]} samples")
    positions = choose(found, n_samples)
    matching = arrange(known, found, "the truth").positions(positions)
    true, given = take_values(known, matching), take_values(found, positions)
    is_known, no_label = class_codes(true)[0] >= 0, results.no_label(result)
    no_data = is_known & (no_label is not None and class_codes(given, no_label)[0] < 0)
    if no_data.any() and not (is_known & ~no_data).any():
        raise InputError("none of the labelled samples has data")
    rows, classes = _coded(true[is_known & ~no_data], "")
    columns, labels = _coded(given[is_known & ~no_data], no_label)
    table = contingency(rows, columns)

    best = np.column_stack(linear_sum_assignment(table[:, :-1], maximize=True))
    same = [(classes.index(name), at) for at, name in enumerate(labels) if name in classes]
    pairs = np.array(same, int).reshape(-1, 2)
    if match is None:
        bare = not results.is_model(result) and not hasattr(result, "keys")
        better = table[*best.T].sum() > table[*pairs.T].sum()
        numbered = not labels or not isinstance(labels[0], str) or not same
        match = (better and numbered) if bare else results.fact(result, "n_clusters") is not None
    pairs = best if match else pairs
    accuracy = table[*pairs.T].sum() / table.sum()
    row_order = _these_first(pairs[:, 0], len(classes))
    column_order = _these_first(pairs[:, 1], len(labels) + bool(table[:, -1].any()))

    figure, ax = axes_for(ax, (6.6, 5.8))
    _draw_table(figure, ax, table[np.ix_(row_order, column_order)])
    names = results.fact(truth, "class_names") or []
    if names and len(names) == len(every := _coded(true)[1]):
        called = dict(zip(every, names, strict=True))
        classes = [called[value] for value in classes]
        labels = labels if match else [called.get(value, value) for value in labels]
    name_ticks(ax.yaxis, range(len(row_order)), [classes[at] for at in row_order])
    name_ticks(ax.xaxis, range(len(column_order)), [[*labels, "none"][at] for at in column_order])
    ax.set(xlabel="cluster" if match else "predicted class", ylabel="true class")
    shown = sampled(table.sum(), table.sum() if len(positions) == total else total)
    shown += f"; {no_data.sum():,} more have no data" if no_data.any() else ""
    ax.set_title(f"{'Clustering accuracy' if match else 'Accuracy'} {accuracy:.2%}\non {shown}")
    return figure


def _coded(values: np.ndarray, no_class: Any = None) -> tuple[np.ndarray, list[Any]]:
    """As `class_codes`, with the classes sorted."""
    codes, named = class_codes(values, no_class)
    if len(named) > _MAX_CLASSES:
        raise InputError(f"{len(named):,} different labels are too many to show: are they ids?")
    numbers = all(isinstance(value, int | float) for value in named)
    classes = sorted(named, key=None if numbers else lambda value: natural_order(str(value)))
    return np.array([*map(classes.index, named), -1])[codes], classes


def _these_first(these: np.ndarray, count: int) -> np.ndarray:
    return np.concatenate([these, np.setdiff1d(np.arange(count), these)])


def _draw_table(figure: Figure, ax: Axes, table: np.ndarray) -> None:
    shares = table / table.sum(axis=1, keepdims=True)
    image = ax.imshow(100 * shares, cmap="Blues", vmin=0, vmax=100, aspect="auto")
    figure.colorbar(image, ax=ax, label="% of the true class")
    if max(table.shape) <= _MAX_ANNOTATED:
        size = min(11, 420 / (table.shape[1] * (1 + len(str(table.max())))))
        for row, column in zip(*np.nonzero(table), strict=True):
            colour = "white" if shares[row, column] > 0.55 else "black"
            text = str(table[row, column])
            ax.text(column, row, text, ha="center", va="center", color=colour, fontsize=size)
