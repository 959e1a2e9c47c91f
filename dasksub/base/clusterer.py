"""What both clusterers give beside their labels: sizes, means, exemplars and a verdict."""

import copy
import warnings
from collections.abc import Mapping
from dataclasses import asdict, dataclass, fields
from functools import partial
from itertools import pairwise
from typing import TYPE_CHECKING, Any, Self

import numpy as np
from sklearn.base import ClusterMixin
from sklearn.utils.validation import check_is_fitted

from dasksub.base.apply import Applied, apply
from dasksub.base.model import Model, plain_facts
from dasksub.base.scorer import Scorer
from dasksub.clusters.census import Census, census_of, merge_censuses
from dasksub.clusters.table import Tried
from dasksub.data.columns import Column
from dasksub.data.maps import MapAxes, map_axes
from dasksub.data.matrices import as_dense
from dasksub.engine.blocks import Blocks
from dasksub.engine.kernels import Block, Kernel, Results, Tally
from dasksub.engine.mask import Filler
from dasksub.errors import UnclearClustersWarning
from dasksub.options import require_count

if TYPE_CHECKING:
    import pandas

# Clusters are unclear below this mean stability, and their number is if it was estimated.
_STABLE, _STABLE_COUNT = 0.75, 0.9


@dataclass(frozen=True)
class CensusFit:
    cluster_sizes: np.ndarray
    cluster_means: np.ndarray
    exemplars: np.ndarray
    n_skipped: int
    map_axes: MapAxes | None


class Clusterer(ClusterMixin, Model):
    """Its fit has the fields `n_clusters`, `eigenvalues`, `stability` and `tried`."""

    n_clusters: int | None
    n_clusters_: int
    labels_: Any
    cluster_sizes_: np.ndarray
    stability_: np.ndarray
    tried_: tuple[Tried, ...]

    @property
    def candidates_(self) -> pandas.DataFrame:
        """The cuts that were tried, best first."""
        import pandas

        if "tried_" not in vars(self):
            raise AttributeError("candidates_ needs a fit or a recut by this release")
        names = [field.name for field in fields(Tried)]
        return pandas.DataFrame(map(asdict, self.tried_), columns=names)

    def summary(self) -> dict[str, Any]:
        facts = super().summary()
        facts = {"samples": int(self.labels_.size), **facts}
        if "stability_" in vars(self):  # format 1 lacks it
            facts |= self._verdict(self.cluster_sizes_, self.stability_)
        return facts

    def _with_count(self, n_clusters: int | None, **options: Any) -> Self:
        """A copy to be cut again. It shares the fitted arrays, which no fit changes."""
        check_is_fitted(self)
        require_count("n_clusters", n_clusters, None)
        model = copy.copy(self).set_params(n_clusters=n_clusters, **options)
        model._check_options()
        return model

    def _label(
        self,
        blocks: Blocks,
        kernel: Kernel,
        scorer: Scorer,
        columns: Mapping[str, Column],
        fitted: Mapping[str, Any],
        filler: Filler | None = None,
        /,
        **facts: Any,
    ) -> tuple[Applied, CensusFit]:
        """The last pass of a fit, whose attributes so far are `fitted`.

        Blocks that still have gaps need a `filler`, for the clusters' means.
        """
        engine = blocks.engine
        engine.progress.step("labelling", 0)
        census_block = partial(_census_of_whole, filler, scorer.n_classes)
        tally = Tally(census_block, merge_censuses, needs_rows=True)
        facts |= plain_facts(fitted) | {"eigenvalues": fitted["eigenvalues_"].tolist()}
        found = apply(blocks, kernel, scorer, columns, attrs=facts, tally=tally)
        census = found.tally
        ends = np.cumsum([0, *(source.n_features for source in engine.sources)])
        rows = census.rows if scorer.takes_sparse else as_dense(census.rows)
        scores = scorer.scores(*(rows[:, start:stop] for start, stop in pairwise(ends)))
        exemplars = census.exemplars(scores[np.arange(len(scores)), census.labels])
        with np.errstate(invalid="ignore"):
            means = census.sums / census.sizes[:, None]
        n_skipped = engine.sources[0].n_rows - census.n_rows
        if engine.output:
            engine.output.attrs["n_skipped"] = n_skipped
            engine.output.attrs.update(self._verdict(census.sizes, fitted["stability_"]))
        axes = map_axes(engine.sources[0])
        return found, CensusFit(census.sizes, means, exemplars, n_skipped, axes)

    def _verdict(self, sizes: np.ndarray, stability: np.ndarray) -> dict[str, Any]:
        least = _STABLE if self.n_clusters else _STABLE_COUNT
        return {
            "cluster_sizes": sizes.tolist(),
            "stability": stability.round(3).tolist(),
            "verdict": "clear" if stability.mean() >= least else "unclear",
        }

    def _warn_if_unclear(self, advice: str) -> None:
        if self._verdict(self.cluster_sizes_, self.stability_)["verdict"] == "clear":
            return
        what = "clusters" if self.n_clusters else "clusters, or their number,"
        remedy = "another n_clusters with recut" if self.n_clusters else "giving n_clusters"
        warnings.warn(
            f"the {self.n_clusters_} {what} are not well supported: their stability is "
            f"{self.stability_.mean():.2f} on average and {self.stability_.min():.2f} at least. "
            f"See stability_ and candidates_, and try {remedy}, or {advice}",
            UnclearClustersWarning,
            stacklevel=3,
        )


def _census_of_whole(filler: Filler | None, count: int, block: Block, results: Results) -> Census:
    block = block.holding(*filler.complete(block.arrays)) if filler else block
    return census_of(count, block, results)
