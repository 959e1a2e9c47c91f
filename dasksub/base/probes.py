"""Probes: the training samples that are held out, one at a time, to judge a classifier."""

import numpy as np

from dasksub.engine.sampling import Lottery, uniform

MOST_PROBES = 3000
_RUN_ROWS = 1 << 20


def in_turns(codes: np.ndarray, priorities: np.ndarray) -> np.ndarray:
    """The first `MOST_PROBES` rows when the classes take turns, each with its least priority.

    So a small class is heard however large the others are, and every prefix is as fair.
    """
    order = np.lexsort((priorities, codes))
    turns = np.arange(len(order)) - np.searchsorted(codes[order], codes[order])
    return order[np.lexsort((priorities[order], turns))[:MOST_PROBES]]


def draw_probes(codes: np.ndarray, counts: np.ndarray, first: int) -> tuple[np.ndarray, np.ndarray]:
    """Which rows, whose numbers start at `first`, and their priorities.

    A code past the classes' `counts` is that of an unlabelled row.
    """
    rising = np.sort(counts)
    shared = (MOST_PROBES - np.cumsum(rising) + rising) / np.arange(len(counts), 0, -1)
    most_turns = int(shared.max()) + 1
    cutoffs = np.append(Lottery.among(1, most_turns, 0).cutoff / np.maximum(counts, 1), 0)
    rows, priorities = np.empty(0, np.int64), np.empty(0)
    for start in range(0, len(codes), _RUN_ROWS):
        run = codes[start : start + _RUN_ROWS]
        found = uniform(first + start, first + start + len(run), 0)
        near = np.flatnonzero(found < cutoffs[run])
        rows, priorities = np.append(rows, start + near), np.append(priorities, found[near])
    chosen = in_turns(codes[rows], priorities)
    return rows[chosen], priorities[chosen]


def shares_of(codes: np.ndarray, weights: np.ndarray, class_totals: np.ndarray) -> np.ndarray:
    """Each probe's say, summing to 1: a class's probes divide its total by their own weights."""
    shares = weights * class_totals[codes] / np.bincount(codes, weights)[codes]
    return shares / shares.sum()
