"""Each query's best classes, in one sweep over its scores."""

import numpy as np

from dasksub.engine.compiler import compiled


def best_classes(scores: np.ndarray, k: int) -> tuple[np.ndarray, np.ndarray]:
    """From queries x classes, the k best classes and their scores, each as k x queries.

    Of equal scores the first class comes first. Places that no class fills hold -1 and NaN.
    """
    codes, values = np.full((k, len(scores)), -1, np.int32), np.full((k, len(scores)), np.nan)
    _insert_each(np.ascontiguousarray(scores.T, np.float64), codes, values)
    return codes, values


@compiled()
def _insert_each(scores: np.ndarray, codes: np.ndarray, values: np.ndarray) -> None:
    last = len(codes) - 1
    worst = values[last]
    for code in range(len(scores)):
        row = scores[code]
        for query in range(len(row)):
            score = row[query]
            # An empty place holds NaN, which no score is at or below.
            if score <= worst[query] or score != score:
                continue
            place = last
            while place and not score <= values[place - 1, query]:
                values[place, query] = values[place - 1, query]
                codes[place, query] = codes[place - 1, query]
                place -= 1
            values[place, query], codes[place, query] = score, code
