"""Low-rank representation as a scikit-learn estimator, and as one call."""

import warnings
from contextlib import nullcontext
from typing import TYPE_CHECKING, Any, Self, Unpack

import numpy as np
from sklearn.base import ClassNamePrefixFeaturesOutMixin, ClusterMixin, TransformerMixin

from dasksub.data.inputs import Reading, open_samples
from dasksub.data.location import PathLike
from dasksub.data.outputs import Column, Output
from dasksub.engine import Blocks, Engine
from dasksub.engine.blas import threads_for
from dasksub.errors import InputError
from dasksub.lowrank import job, passes
from dasksub.lowrank.factor import Coder
from dasksub.lowrank.labeller import Labeller
from dasksub.lowrank.segmentation import segment
from dasksub.lowrank.selection import choose_lam
from dasksub.model import Model, plain_facts, seed_of
from dasksub.options import require_choice, require_count, require_positive, require_seed

if TYPE_CHECKING:
    import xarray


class LRR(ClassNamePrefixFeaturesOutMixin, TransformerMixin, ClusterMixin, Model):
    """Cluster samples that lie near a union of subspaces, and score the outliers among them.

    With samples as columns it minimises ``|Z|* + lam |E|₂,₁`` subject to ``X = X Z + E``, in a few
    passes over the data, and cuts a graph built from Z.

    Parameters
    ----------
    n_clusters : int or None
        None estimates it.
    lam : float or "auto"
        The price of error in the paper's problem, on the data as given. "auto" chooses it on a
        sample of the rows, whatever the data's units.
    tol : float
        Stop once the objective is certified to be within this share of the optimum.
    max_passes : int
        Stop with a `ConvergenceWarning` after this many passes of the solver.
    solver : "auto" or "factored"
    error : "l21"
        The norm on E.
    affinity_power : float or "auto"
        A number p cuts the paper's dense graph ``|uᵢ·uⱼ|^p``. "auto" chooses a graph.
    random_state : int, generator or None
        Seeds the draws of rows and the cut.

    Attributes
    ----------
    labels_ : (n,) int32
        Each sample's cluster. Outliers get the nearest one, and all-zero rows -1.
    outlier_scores_ : (n,) float64
        The length of each sample's error.
    outliers_ : (n,) bool
        Where that exceeds `outlier_threshold_`.
    n_clusters_, lam_, affinity_, outlier_threshold_, rank_
        What was chosen or found. `rank_` is Z's.
    objective_, gap_, converged_, n_passes_, gaps_
        The solver's certificate, its passes, and the gap after each.

    Examples
    --------
    >>> from dasksub import LRR, clustering_accuracy, make_subspaces
    >>> X, y = make_subspaces(600, 40, n_clusters=3)
    >>> model = LRR().fit(X)
    >>> model.n_clusters_, clustering_accuracy(y, model.labels_) > 0.99
    (3, True)
    """

    _records = (Coder, Labeller)

    coder_: Coder
    labeller_: Labeller | None
    rank_: int

    def __init__(
        self,
        n_clusters: int | None = None,
        *,
        lam: float | str = "auto",
        tol: float = 1e-3,
        max_passes: int = 300,
        solver: str = "auto",
        error: str = "l21",
        affinity_power: float | str = "auto",
        random_state: Any = 0,
    ) -> None:
        self.n_clusters = n_clusters
        self.lam = lam
        self.tol = tol
        self.max_passes = max_passes
        self.solver = solver
        self.error = error
        self.affinity_power = affinity_power
        self.random_state = random_state

    def fit(
        self,
        X: Any,
        y: Any = None,
        *,
        client: Any = None,
        out: PathLike | None = None,
        overwrite: bool = False,
        **reading: Unpack[Reading],
    ) -> Self:
        """Fit on X, of any kind that dasksub reads. `y` is ignored.

        With `out`, the workers write the per-sample results to that Zarr group, and the
        attributes that hold them are Dask arrays which read it.
        """
        self._check_options()
        source = open_samples(X, **reading)
        self._require_samples(source.n_rows, "sample(s)")
        options = reading.get("storage_options")
        output = None
        if out is not None:
            output = Output(
                out, "result", overwrite=overwrite, inputs=[source], storage_options=options
            )
        with (
            output or nullcontext(),
            Engine(source, client=client, title="LRR", output=output) as engine,
        ):
            blocks = engine.blocks(job.memory_needs(source, output is None), cache=True)
            with threads_for(min(source.n_rows, source.n_features)):
                fitted = self._fit_model(blocks)
                engine.progress.step("labelling", 0)
                judge = passes.Judge(
                    fitted["coder_"], fitted["outlier_threshold_"], fitted["labeller_"]
                )
                results: Any = blocks.map(passes.judge_block, judge, job.COLUMNS)
            if output:
                output.attrs = plain_facts(fitted)
            engine.progress.note("done")
        if output:
            from dasksub.engine.lazy import lazy_column

            results = {name: lazy_column(output.published(name)) for name in job.COLUMNS}
        # Nothing is set until here, so a failed fit leaves the estimator as it was.
        self.__dict__.update(fitted)
        self.labels_, self.outlier_scores_, self.outliers_ = (results[name] for name in job.COLUMNS)
        self._remember_features(source)
        return self

    def _fit_model(self, blocks: Blocks) -> dict[str, Any]:
        progress, seed = blocks.engine.progress, seed_of(self.random_state)
        sample = job.survey(blocks, seed)
        self._require_samples(sample.n_samples, "sample(s) that are not all zero")
        if isinstance(self.lam, str):
            progress.step("choosing lam")
            start = choose_lam(sample, self.n_clusters, self.affinity_power, seed)
            lam = float(start.lam)
            progress.note(f"chose lam={lam:.4g} on {len(sample.rows)} rows")
        else:
            start, lam = None, float(self.lam)

        solution = job.solve_on_blocks(blocks, sample, lam, start, self.tol, self.max_passes)
        factor, rank = solution.factor, solution.factor.L.shape[1]
        threshold = job.find_threshold(sample, factor)
        labeller = None
        if rank:
            rows = job.draw_landmarks(blocks, sample, factor, threshold, self.n_clusters or 1, seed)
            progress.step("cutting the graph")
            labeller = segment(rows, factor, self.n_clusters, self.affinity_power, seed)
            progress.note(f"rank {rank}, {labeller.n_clusters} cluster(s) by {labeller.affinity}")
        else:
            warnings.warn(f"lam={lam:g} is so small that Z is zero and all is error", stacklevel=3)
        return {
            "coder_": factor.coder,
            "labeller_": labeller,
            "n_clusters_": int(labeller.n_clusters) if labeller else 1,
            "affinity_": labeller.affinity if labeller else "none",
            "outlier_threshold_": threshold,
            "lam_": lam,
            "rank_": rank,
            "objective_": float(solution.objective),
            "gap_": float(solution.gap),
            "converged_": bool(solution.converged),
            "n_passes_": len(solution.gaps),
            "gaps_": solution.gaps,
        }

    def summary(self) -> dict[str, Any]:
        facts = super().summary()
        return {"samples": len(self.labels_), "outliers": int(self.outliers_.sum()), **facts}

    def predict(self, X: Any, *, client: Any = None, **reading: Unpack[Reading]) -> Any:
        """The cluster of each sample, by the rule that labelled the training samples."""
        source, columns = self._open_queries(X, **reading), {"label": job.COLUMNS["label"]}
        return self._apply(source, passes.label_block, self.labeller_, columns, client)["label"]

    def outlier_scores(self, X: Any, *, client: Any = None, **reading: Unpack[Reading]) -> Any:
        """The length of each sample's error, to compare with `outlier_threshold_`."""
        source, name = self._open_queries(X, **reading), "outlier_score"
        columns = {name: job.COLUMNS[name]}
        return self._apply(source, passes.score_block, self.coder_, columns, client)[name]

    def transform(self, X: Any, *, client: Any = None, **reading: Unpack[Reading]) -> Any:
        """The paper's embedding: unit-length rows, `rank_` wide, whose products are affinities."""
        source, name = self._open_queries(X, **reading), "embedding"
        columns = {name: Column(np.float64, {"component": self.rank_})}
        return self._apply(source, passes.embed_block, self.coder_.projection, columns, client)[
            name
        ]

    def fit_transform(self, X: Any, y: Any = None, **options: Any) -> Any:
        """Fit, then embed the same samples, read the same way and on the same client."""
        reuse = {name: value for name, value in options.items() if name not in ("out", "overwrite")}
        return self.fit(X, **options).transform(X, **reuse)

    def decompose(self, X: Any, **reading: Unpack[Reading]) -> "xarray.Dataset":
        """A lazy Dataset in which ``clean + error`` is X and, for the training samples,
        ``left @ right.T`` is Z."""
        import xarray

        from dasksub.engine.lazy import lazy_map

        source = self._open_queries(X, **reading)
        like_data = Column(np.float64, source.feature_axes)
        factor = Column(np.float64, {"component": self.rank_})
        columns = {"clean": like_data, "error": like_data, "left": factor, "right": factor}
        parts = lazy_map([source], passes.decompose_block, (self.coder_, source.shape[1:]), columns)
        return xarray.Dataset(
            {name: (("sample", *columns[name].axes), parts[name]) for name in parts}
        )

    @property
    def _n_features_out(self) -> int:
        return self.rank_

    def _check_options(self) -> None:
        require_count("n_clusters", self.n_clusters, None)
        require_positive("lam", self.lam, "auto")
        require_positive("tol", self.tol, below=1)
        require_count("max_passes", self.max_passes)
        require_choice("solver", self.solver, "auto", "factored")
        require_choice("error", self.error, "l21")
        require_positive("affinity_power", self.affinity_power, "auto")
        require_seed(self.random_state)

    def _require_samples(self, count: int, what: str) -> None:
        if self.n_clusters is not None and self.n_clusters > count:
            raise InputError(f"n_clusters={self.n_clusters} is more than the {count} {what}")


def lrr(
    data: Any,
    *,
    client: Any = None,
    out: PathLike | None = None,
    overwrite: bool = False,
    **options: Any,
) -> LRR:
    """Cluster `data` by low-rank representation, and return the fitted `LRR`.

    `options` are those of `LRR`, and `sample_axis`, `allow_missing_chunks` and `storage_options`
    for reading. `out` names a Zarr group that receives `label`, `outlier_score` and `outlier`.
    """
    reading = {name: options.pop(name) for name in Reading.__annotations__ if name in options}
    return LRR(**options).fit(data, client=client, out=out, overwrite=overwrite, **reading)
