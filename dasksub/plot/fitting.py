"""How a fit went: the solver's progress, and which samples it could not explain."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from dasksub.data import groups
from dasksub.errors import InputError
from dasksub.options import require_count
from dasksub.plot import results
from dasksub.plot.canvas import BLUE, GREY, RED, axes_for, sampled
from dasksub.plot.sampling import choose, take_values

_BINS = 80


def convergence(result: Any, *, ax: Axes | None = None) -> Figure:
    """The duality gap after each pass over the data, and the tolerance at which LRR stops."""
    result = results.opened(result)
    gaps = np.array(results.required_fact(result, "gaps"), float)
    if not len(gaps):
        raise InputError("the solution is in closed form, so there are no passes to plot")
    figure, ax = axes_for(ax)
    # ALM does not measure the gap at every pass.
    passes = 1 + np.flatnonzero(~np.isnan(gaps))
    # An exact solution has a gap of zero, which a logarithmic axis cannot show.
    shown = np.maximum(gaps[passes - 1], np.finfo(float).eps)
    ax.plot(passes, shown, marker="o" if len(passes) <= 60 else None, markersize=4, color=BLUE)
    if tol := results.fact(result, "tol"):
        ax.axhline(tol, color=GREY, linestyle="--", label=f"tolerance {tol:g}")
        ax.legend(frameon=False)
    ax.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
    verdict = "Converged" if results.fact(result, "converged") else "Not converged"
    ax.set(yscale="log", xlabel="pass over the data", ylabel="relative duality gap")
    ax.set_title(f"{verdict} after {len(gaps)} pass{'es' * (len(gaps) != 1)}")
    return figure


def outliers(result: Any, *, n_samples: int = 200_000, ax: Axes | None = None) -> Figure:
    """A histogram of the outlier scores, with the threshold."""
    require_count("n_samples", n_samples)
    result = results.opened(result)
    source = results.column(result, "outlier_score")
    positions = choose(source, n_samples)
    scores = take_values(source, positions).astype(float)
    # A query that is not valid has no score.
    positions, scores = positions[np.isfinite(scores)], scores[np.isfinite(scores)]
    if not len(scores):
        raise results.lacks(result, "outlier_score")
    threshold, word = results.fact(result, "outlier_threshold"), "threshold"
    if threshold is None:
        threshold, word = _threshold_of_mask(result, positions, scores), "threshold about"
    marked = [threshold] if np.isfinite(threshold) else []
    # The threshold is an edge, so that no bar mixes inliers and outliers.
    top = max([scores.max(), *marked]) or 1.0
    stretched = top > 50 * (bulk := max(np.quantile(scores, 0.9), min([*marked, top]) / 4)) > 0
    if stretched:
        edges = np.concatenate([np.linspace(0, bulk, 20)[:-1], np.geomspace(bulk, top, _BINS)])
    else:
        edges = np.linspace(0, top, _BINS + 1)
    if marked and 0 < threshold < top:
        edges[1 + np.abs(edges[1:-1] - threshold).argmin()] = threshold

    figure, ax = axes_for(ax)
    beyond = scores > threshold
    for name, values, colour in (
        ("inliers", scores[~beyond], BLUE),
        ("outliers", scores[beyond], RED),
    ):
        label = f"{name}: {len(values) / len(scores):.2%}"
        ax.stairs(np.histogram(values, edges)[0], edges, fill=True, color=colour, label=label)
    if marked:
        ax.axvline(threshold, color="black", linestyle="--", label=f"{word} {threshold:.3g}")
    if stretched:
        ax.set_xscale("symlog", linthresh=bulk)
    unit = results.score_unit(result)
    # A logarithmic count keeps a handful of outliers visible.
    ax.set(yscale="log", xlabel="outlier score" + f" ({unit})" * bool(unit), ylabel="samples")
    ax.set_ylim(0.7, ax.get_ylim()[1] ** 1.25)
    ax.set_xlim(left=0)
    ax.set_title(f"Outlier scores of {sampled(len(scores), source.n_rows * source.n_features)}")
    ax.legend(loc="upper right", framealpha=1)
    return figure


def _threshold_of_mask(result: Any, positions: np.ndarray, scores: np.ndarray) -> float:
    """For a group that holds none: those of `score`, and one whose threshold is infinite."""
    if not groups.is_group(result) or groups.member(result, "outlier") is None:
        return np.inf
    flagged = take_values(results.column(result, "outlier"), positions).astype(bool)
    if not flagged.any():
        return np.inf
    return float(scores[~flagged].max(initial=0) + scores[flagged].min()) / 2
