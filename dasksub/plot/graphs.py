"""The graph behind a clustering."""

from itertools import pairwise
from typing import Any, Unpack

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import PowerNorm
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from dasksub.data.inputs import Reading
from dasksub.errors import InputError
from dasksub.graph.spectral.affinity import power_graph
from dasksub.options import require_count
from dasksub.plot import results
from dasksub.plot.canvas import BLUE, GREY, RED, axes_for, name_ticks, sampled
from dasksub.plot.members import NO_CLUSTER, OUTLIER, groups_of
from dasksub.plot.sampling import choose, take

# The power in the LRR paper's affinity.
_POWER = 2.0
_MAX_SAMPLES = 5000


def affinity(
    model: Any,
    data: Any = None,
    *,
    n_samples: int = 600,
    ax: Axes | None = None,
    **reading: Unpack[Reading],
) -> Figure:
    """The affinity between samples, sorted by cluster. A good clustering shows as blocks.

    An `LRR` needs `data`, from which it draws `n_samples` rows, and shows its outliers last.
    An `SRMPClustering` shows the graph of its codes. Either may have cut another graph, which
    its `affinity_` names.
    """
    require_count("n_samples", n_samples)
    if n_samples > _MAX_SAMPLES:
        raise InputError(f"n_samples={n_samples} is over {_MAX_SAMPLES}, more than a picture shows")
    model = results.opened(model)
    if hasattr(model, "graph_neighbors_"):
        weights, groups, title = _stored_graph(model, n_samples)
    else:
        weights, groups, title = _lrr_affinity(model, data, n_samples, reading)
    starts = np.flatnonzero(np.diff(groups, prepend=groups[0] - 1))
    edges = np.append(starts, len(groups)) - 0.5

    figure, ax = axes_for(ax, (6.6, 5.8))
    top = np.quantile(weights[weights > 0], 0.995) if weights.any() else 1
    image = ax.imshow(weights, cmap="Blues", norm=PowerNorm(0.7, 0, top))
    for low, high in pairwise(edges):
        ax.plot([low, high, high, low, low], [low, low, high, high, low], color=RED, linewidth=0.6)
    names = [
        {OUTLIER: "outliers", NO_CLUSTER: "none"}.get(group, group) for group in groups[starts]
    ]
    for axis in ax.xaxis, ax.yaxis:
        name_ticks(axis, ((edges[:-1] + edges[1:]) / 2).tolist(), names)
    ax.set(xlabel="cluster", ylabel="cluster", title=title)
    figure.colorbar(image, ax=ax, shrink=0.8, extend="max", label="affinity")
    return figure


def _lrr_affinity(
    model: Any, data: Any, n_samples: int, reading: Reading
) -> tuple[np.ndarray, np.ndarray, str]:
    if not results.is_model(model):
        raise InputError("the affinity needs the fitted model, not its results: save it (--model)")
    if not results.fact(model, "rank"):
        raise results.lacks(model, "affinity")
    if data is None:
        raise InputError("the affinity of an LRR needs the data too (--data)")
    (source,) = model._open_queries(data, **reading)
    rows = take(source, choose(source, n_samples))
    groups = groups_of(model, [rows])
    order = _by_cluster(groups)
    weights = power_graph(np.asarray(model.transform(rows[order])), _POWER)
    np.fill_diagonal(weights, 0)
    return weights, groups[order], f"LRR's affinity of {sampled(len(groups), source.n_rows)}"


def _stored_graph(model: Any, side: int) -> tuple[np.ndarray, np.ndarray, str]:
    """A sparse graph's nodes are pooled, since a draw of them would lose most of its edges."""
    neighbors, groups = np.asarray(model.graph_neighbors_), np.asarray(model.graph_labels_)
    m, order = len(groups), _by_cluster(groups)
    # Each pixel should hold a few edges.
    side = min(side, m, max(100, int(np.sqrt(neighbors.size))))
    pixel = np.argsort(order) * side // m
    nodes, slots = np.nonzero(neighbors >= 0)
    weights = np.zeros((side, side))
    edges = pixel[nodes], pixel[neighbors[nodes, slots]]
    np.add.at(weights, edges, np.abs(np.asarray(model.graph_weights_)[nodes, slots]))
    middles = order[((np.arange(side) + 0.5) * m / side).astype(int)]
    return weights + weights.T, groups[middles], f"Graph of the codes of {m:,} samples"


def _by_cluster(groups: np.ndarray) -> np.ndarray:
    """Outliers and samples with no cluster, which are negative, come last."""
    return np.lexsort((groups, groups < 0))


def spectrum(result: Any, *, ax: Axes | None = None) -> Figure:
    """The lowest eigenvalues of the Laplacian. A gap after the k-th one means k clusters."""
    result = results.opened(result)
    values = np.array(results.required_fact(result, "eigenvalues"), float)
    if not len(values):
        raise InputError("a fit with one cluster, or with subspace_dim, keeps no spectrum")
    k = int(results.required_fact(result, "n_clusters"))
    values = values[: max(2 * k, k + 15)]
    numbers = np.arange(1, len(values) + 1)
    figure, ax = axes_for(ax)
    size = 5 if len(values) < 60 else 2.5
    ax.plot(numbers[:k], values[:k], "o", color=BLUE, markersize=size, label="one for each cluster")
    ax.plot(numbers[k:], values[k:], "o", color=GREY, markersize=size, label="the next")
    ax.axvline(k + 0.5, color=RED, linestyle="--", label=f"{k} cluster{'s' * (k != 1)}")
    ax.xaxis.set_major_locator(MaxNLocator(integer=True))
    ax.set(xlabel="number", ylabel="eigenvalue", title="Spectrum of the normalised Laplacian")
    ax.legend(frameon=False, loc="upper left")
    return figure
