"""Pictures of a fit. Each function returns a matplotlib Figure, and reads only a sample.

Where a function takes a `result`, that is a fitted model, a saved one, or the `out` of a job.
"""

from dasksub.extras import needing

with needing("plot", "plotting"):
    import matplotlib  # noqa: F401

from dasksub.plot.fitting import convergence, outliers
from dasksub.plot.graphs import affinity, spectrum
from dasksub.plot.labels import confusion, label_map
from dasksub.plot.samples import decomposition
from dasksub.plot.scatter import clusters

__all__ = [
    "affinity",
    "clusters",
    "confusion",
    "convergence",
    "decomposition",
    "label_map",
    "outliers",
    "spectrum",
]
