import itertools
import threading
from contextlib import closing

import pytest

from dasksub.engine.pool import map_ahead


def test_items_run_together_and_come_in_order():
    both = threading.Barrier(2, timeout=60)

    def square(number):
        both.wait()
        return number**2

    assert list(map_ahead(square, range(6), 2)) == [0, 1, 4, 9, 16, 25]


@pytest.mark.parametrize("n_threads", [1, 2])
def test_closing_stops_the_work_and_hides_the_errors_of_unused_items(n_threads):
    begun = []

    def inverse(number):
        begun.append(number)
        return 1 / (2 - number)

    with closing(map_ahead(inverse, itertools.count(), n_threads)) as results:
        assert list(itertools.islice(results, 2)) == [0.5, 1]
    assert len(begun) <= 2 + 2 * n_threads
