"""The clusters as points in the plane."""

from typing import Any, Unpack

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.patheffects import withStroke

from dasksub.base.clusterer import Clusterer
from dasksub.data.inputs import Reading
from dasksub.errors import InputError
from dasksub.options import require_count
from dasksub.plot import results
from dasksub.plot.canvas import axes_for, class_colours, sampled
from dasksub.plot.distances import squared_distances
from dasksub.plot.layout import lay_out
from dasksub.plot.members import NO_CLUSTER, OUTLIER, draw_members, groups_of
from dasksub.plot.sampling import choose, take_values

_MAX_SAMPLES = 5000
_MAX_NAMED, _LEGEND_ROWS = 120, 40
_COUNTED_LABELS = 1_000_000


def clusters(
    model: Any,
    data: Any,
    *,
    n_samples: int = 2000,
    ax: Axes | None = None,
    **reading: Unpack[Reading],
) -> Figure:
    """The samples in two dimensions, coloured by cluster, with outliers as crosses.

    Samples that the model sees as neighbours lie together, so a subspace is one island. The gaps
    between islands and their areas mean nothing. Small clusters get more than their share of the
    `n_samples` rows, and the legend gives each cluster's size and stability in the fit.
    """
    require_count("n_samples", n_samples)
    if n_samples > _MAX_SAMPLES:
        raise InputError(f"n_samples={n_samples} is over {_MAX_SAMPLES}, more than a picture shows")
    model = results.opened(model)
    if not results.is_model(model):
        raise InputError("the clusters need the fitted model, not its results: save it (--model)")
    if not isinstance(model, Clusterer) or not hasattr(model, "labels_"):
        raise results.lacks(model, "clusters")
    sources = model._open_queries(data, **reading)
    views = draw_members(model, sources, n_samples)
    groups = groups_of(model, views)
    if not (placed := groups != NO_CLUSTER).any():
        raise InputError("every sample that was drawn is all zero, so none has a place")
    places = lay_out(squared_distances(model, [view[placed] for view in views]))
    groups, count, names = groups[placed], model.n_clusters_, _names(model)

    columns = -(-len(names) // _LEGEND_ROWS)
    figure, ax = axes_for(ax, (6.4 + 1.5 * columns, 6.6))
    colours, inside = class_colours(count), groups >= 0
    area = float(np.clip(16_000 / len(groups), 5, 30))
    x, y = places.T
    ax.scatter(x[inside], y[inside], s=area, c=colours[groups[inside]], linewidths=0)
    keys = [Line2D([], [], ls="", marker="o", color=colours[c], label=names[c]) for c in names]
    if (strays := groups == OUTLIER).any():
        ax.scatter(x[strays], y[strays], s=1.5 * area, c="k", marker="x", linewidths=0.6)
        keys.append(Line2D([], [], ls="", marker="x", color="k", label="outliers"))
    for cluster in names.keys() & set(groups.tolist()):
        _number(ax, cluster, places[groups == cluster], few=count <= 30)
    _add_legend(ax, keys, model, len(names), columns)
    shown = sampled(len(groups), sources[0].n_rows)
    ax.set(xticks=[], yticks=[], title=f"{count:,} cluster{'s' * (count != 1)}, on {shown}")
    ax.set_aspect("equal", adjustable="datalim")
    return figure


def _names(model: Clusterer) -> dict[int, str]:
    """Of too many clusters, the least stable are named. Format 1 has no stability: its largest."""
    if not hasattr(model, "stability_"):
        labels = results.column(model, "label")
        drawn = take_values(labels, choose(labels, _COUNTED_LABELS))
        scale = labels.n_rows / len(drawn)
        sizes = np.bincount(drawn[drawn >= 0], minlength=model.n_clusters_) * scale
        named = np.sort(np.argsort(-sizes, kind="stable")[:_MAX_NAMED]).tolist()
        return {c: f"{c}: {'~' * (scale > 1)}{sizes[c]:,.0f}" for c in named}
    sizes, stability = np.asarray(model.cluster_sizes_), np.asarray(model.stability_)
    named = np.sort(np.lexsort((-sizes, stability))[:_MAX_NAMED]).tolist()
    return {c: f"{c}: {sizes[c]:,} ({stability[c]:.2f})" for c in named}


def _number(ax: Axes, cluster: int, places: np.ndarray, few: bool) -> None:
    """At the member nearest to the others, since a split cluster's mean may be in neither part."""
    some = places[:: 1 + len(places) // 200]
    middle = some[np.sqrt(np.linalg.norm(some[:, None] - some, axis=2)).sum(axis=1).argmin()]
    # Over a small island it would hide the points.
    beside = len(places) < 40
    ax.annotate(
        str(cluster),
        middle,
        (0, 8 * beside),
        textcoords="offset points",
        ha="center",
        va="center",
        fontsize=11 if few else 7,
        fontweight="bold" if few else "normal",
        path_effects=[withStroke(linewidth=2.5 if few else 1.5, foreground="white")],
        in_layout=False,
    )


def _add_legend(ax: Axes, keys: list[Line2D], model: Clusterer, named: int, columns: int) -> None:
    judged = hasattr(model, "stability_")
    title = "cluster: size (stability)" if judged else "cluster: size"
    if named < model.n_clusters_:
        title += f"\nof the {named} {'least stable' if judged else 'largest'}"
    ax.legend(
        handles=keys,
        title=title,
        loc="upper left",
        bbox_to_anchor=(1, 1),
        ncols=columns,
        frameon=False,
        fontsize=9 if len(keys) <= 28 else 7,
        title_fontsize=9,
        labelspacing=0.35,
        handletextpad=0.2,
        columnspacing=0.8,
    )
