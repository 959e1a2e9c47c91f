"""Features that may be labels or ids after all, judged from rows all over what was stored."""

from dataclasses import replace

import numpy as np
import zarr

from dasksub.conversion.options import option
from dasksub.conversion.roles import MIN_ROWS_FOR_IDS, Field, feature_or_not, standing_out, which
from dasksub.report import listed

_RUNS, _ROWS_EXAMINED, _COLUMNS_EXAMINED = 8, 2000, 200
# A column that follows the labels through so many repeats of them does not do so by chance.
_MIN_REPEATS = 4


def examine(
    X: zarr.Array, columns: dict[int, Field], codes: np.ndarray | None, seek_labels: bool
) -> dict[str, str]:
    """Ask about a column that gives the labels away, or give a line of doubts for the summary.

    `columns` are by their places in X. `codes` are the labels', with -1 for a sample with none.
    """
    places, lines = np.array(list(columns)), _spread(X, codes)
    rows = np.asarray(X.oindex[lines]).reshape(-1, X.shape[-1])
    thinned = slice(None, None, max(1, len(rows) // (2 * _ROWS_EXAMINED)))
    rows = rows[thinned]
    if codes is not None:
        for at in np.intersect1d(_following(rows, codes[lines].ravel()[thinned]), places):
            raise feature_or_not(columns[at], "one value for each class, as the labels do")
    some = places[np.unique(np.linspace(0, len(places) - 1, _COLUMNS_EXAMINED).astype(int))]
    features = [
        replace(columns[at], head=rows[~np.isnan(rows[:, at]), at].astype(float))
        for at in some
        if not columns[at].is_boolean
    ]
    ends = [column for column in features[-1:] + features[:1] if column.distinct > 1]
    if seek_labels and codes is None and (odd := standing_out(ends, features)):
        raise which(odd)
    return _doubts(features)


def _spread(X: zarr.Array, codes: np.ndarray | None) -> np.ndarray:
    """Runs along the first axis, since samples may be sorted by class. One has the rarest class."""
    count, line = X.shape[0], int(np.prod(X.shape[1:-1]))
    run = max(1, min(_ROWS_EXAMINED // (_RUNS * line), X.chunks[0]))
    starts = np.linspace(0, max(0, count - run), _RUNS).astype(int).tolist()
    if codes is not None and (sizes := np.bincount(codes[codes >= 0])).any():
        rarest = np.where(sizes, sizes, np.inf).argmin()
        starts.append(int((codes == rarest).argmax()) // line)
    return np.unique(np.add.outer(starts, np.arange(run)).clip(max=count - 1))


def _following(rows: np.ndarray, codes: np.ndarray) -> np.ndarray:
    """The columns whose values pair one to one with the classes."""
    rows, codes = rows[codes >= 0], codes[codes >= 0]
    _, firsts, classes, sizes = np.unique_all(codes)
    if (np.sort(sizes)[:-1] - 1).sum() < _MIN_REPEATS:
        return np.empty(0, int)
    steady = np.flatnonzero((rows == rows[firsts][classes]).all(axis=0))
    values = np.sort(rows[firsts][:, steady], axis=0)
    return steady[(values[1:] != values[:-1]).all(axis=0)]


def _doubts(features: list[Field]) -> dict[str, str]:
    whole = [column for column in features if column.is_whole and column.distinct > 1]
    odd = [c for c in whole if c.distinct == len(c.head) >= MIN_ROWS_FOR_IDS]
    odd += standing_out(whole, features)
    suspects = whole if 2 * len(whole) < len(features) else odd if len(odd) <= 4 else []
    if not suspects:
        return {}
    advice = f"if they are labels or ids, see {option('labels')} and {option('ignore')}"
    return {"check": f"the whole numbers of {listed(suspects, 4)} are features; {advice}"}
