import matplotlib
import pytest
from matplotlib import pyplot


@pytest.fixture(autouse=True)
def _no_screen():
    matplotlib.use("agg")
    yield
    pyplot.close("all")
