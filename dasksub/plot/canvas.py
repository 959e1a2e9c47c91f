"""What the pictures share: figures, colours, ticks that stay text, and saving."""

import io
from collections.abc import Callable, Sequence
from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.backend_bases import FigureCanvasBase
from matplotlib.figure import Figure

from dasksub.errors import InputError

BLUE, RED, GREY = "#2166ac", "#d6604d", "#8c8c8c"
# Otherwise a class named $5-$10 would be typeset as a formula.
PLAIN: dict[str, Any] = {"parse_math": False, "usetex": False}
_MAX_TICKS, _MAX_TICK_CHARACTERS = 40, 24


def new_figure(size: tuple[float, float]) -> Figure:
    from matplotlib import pyplot

    return pyplot.figure(figsize=size, layout="constrained")


def axes_for(ax: Axes | None, size: tuple[float, float] = (6.4, 4.2)) -> tuple[Figure, Axes]:
    ax = ax or new_figure(size).add_subplot()
    return ax.figure.figure, ax  # the first may be a subfigure


def name_ticks(axis: Axis, positions: Sequence[float], names: Sequence[Any]) -> None:
    """Label the positions, passing over any that would crowd the one before."""
    low, high = sorted(axis.get_view_interval())
    kept: dict[float, str] = {}
    for position, name in zip(positions, names, strict=True):
        if position - next(reversed(kept), -np.inf) >= (high - low) / _MAX_TICKS:
            kept[position] = _short(str(name))
    upright = axis.axis_name == "x" and _crowded(kept, high - low)  # type: ignore[attr-defined]
    style: dict[str, Any] = {"rotation": 90 * upright, "fontsize": 10 if len(kept) <= 20 else 7}
    axis.set_ticks(list(kept), list(kept.values()), **style, **PLAIN)


def _crowded(ticks: dict[float, str], span: float) -> bool:
    """Whether two neighbours would touch, on an axis that is some 45 characters long."""
    return any(len(ticks[a] + ticks[b]) / 2 + 0.5 > 45 * (b - a) / span for a, b in pairwise(ticks))


def _short(name: str) -> str:
    name = "".join(letter if letter.isprintable() else " " for letter in name)
    # Long names tend to differ at their ends.
    half = _MAX_TICK_CHARACTERS // 2
    return name if len(name) <= 2 * half else f"{name[: half - 1]}…{name[-half:]}"


def class_colours(count: int) -> np.ndarray:
    """RGBA colours, of which neighbours in the list are far apart."""
    if count <= 18:
        # Without its greys, which mean no class: the strong shades, and then the pale ones.
        order = [at for start in (0, 1) for at in range(start, 20, 2) if at not in (14, 15)]
        return colormaps["tab20"](order[:count])
    return colormaps["turbo"](np.arange(count) * (np.sqrt(5) - 1) / 2 % 1)


def sampled(shown: int, total: int) -> str:
    return f"{total:,} samples" if shown == total else f"{shown:,} of {total:,} samples"


def write_picture(draw: Callable[[], Figure], path: Path, overwrite: bool) -> None:
    """For a command, which has no screen. The file is touched only once the picture is drawn."""
    from matplotlib import pyplot

    # Writing PGF would run LaTeX.
    formats = sorted(FigureCanvasBase.get_supported_filetypes().keys() - {"pgf", "raw", "rgba"})
    if (format := path.suffix.lower()[1:]) not in formats:
        raise InputError(f"{path} must end in one of: {', '.join(formats)}")
    if path.exists() and not overwrite:
        raise InputError(f"{path} exists: pass --overwrite or write elsewhere")
    pyplot.switch_backend("agg")
    figure, drawn = draw(), io.BytesIO()
    figure.savefig(drawn, format=format, dpi=150)
    pyplot.close(figure)
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(drawn.getvalue())
