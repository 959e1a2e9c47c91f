"""Low-rank representation as a scikit-learn estimator, and as one call."""

import math
import os
from collections.abc import Mapping, Sequence
from dataclasses import fields
from typing import TYPE_CHECKING, Any, Self, Unpack

import numpy as np

from dasksub.base.apply import Applied, apply
from dasksub.base.clusterer import CensusFit, Clusterer
from dasksub.base.features import FeatureMaker
from dasksub.base.filling import IMPUTER_RECORDS, FillingModel
from dasksub.base.model import Footprint, attributes_of
from dasksub.clusters.geometries import Footing
from dasksub.clusters.labeller import Labeller
from dasksub.clusters.table import Tried
from dasksub.data.alignment import require_same_features
from dasksub.data.columns import Column
from dasksub.data.inputs import Reading, open_samples
from dasksub.data.location import Location, PathLike
from dasksub.data.outputs import Output
from dasksub.data.source import Source
from dasksub.data.sparse_zarr import SparseZarrSource
from dasksub.data.zarr_source import ZarrSource
from dasksub.engine.blocks import Blocks
from dasksub.engine.core import Engine
from dasksub.engine.kernels import Needs
from dasksub.engine.lazy import lazy_column
from dasksub.errors import InputError
from dasksub.lowrank import budget, results
from dasksub.lowrank.fit import CutFit, fit_lrr, open_blocks, recut_lrr
from dasksub.lowrank.flats.densities import Flats
from dasksub.lowrank.lift import Lift
from dasksub.lowrank.select.rule import OutlierRule
from dasksub.lowrank.settings import Settings
from dasksub.lowrank.solvers.coder import Coder
from dasksub.outliers.detector import Detector

if TYPE_CHECKING:
    import xarray

_COLUMNS = {
    "label": Column(np.int32),
    "outlier_score": Column(np.float64),
    "outlier": Column(np.bool_),
}
_ADVICE = "affinity= to name a graph, or better features"


class LRR(Clusterer, FeatureMaker, FillingModel):
    """Cluster samples that lie near a union of subspaces, and score the outliers among them.

    With samples as columns it minimises ``|Z|* + lam |E|`` subject to ``X = A Z + E``, in a few
    passes over the data, and cuts a graph built from Z. By default A is X and the norm is l2,1.
    `transform` gives the paper's embedding: unit-length rows whose products are affinities.

    Parameters
    ----------
    n_clusters : int or None
        None estimates it.
    lam : float, "auto" or "theorem"
        The price of error in the paper's problem, on the data as given. "auto" chooses it from
        the spectrum, whatever the data's units. Infinity allows no error, for clean data.
        "theorem" is the value of the paper's recovery theorem for `outlier_share`.
    tol : float
        Stop once the objective is certified to be within this share of the optimum.
    max_passes : int or None
        Stop with a `ConvergenceWarning` after this many passes of the solver: by default 300 for
        "factored", and else 2,000.
    solver : "auto", "factored", "alm" or "admm"
        "auto" is the fastest that applies. "alm" is the paper's, with its stopping rule.
    error : "l21", "l1" or "fro"
        The norm on E: for outlying samples, corrupted entries, or (squared) dense noise.
    dictionary : data or None
        Atoms as rows, of any kind that dasksub reads. None is the data itself.
    max_rank : int, None or "auto"
        Cut the dictionary down to this many leading axes, for data that is both tall and wide.
        None keeps them all, and "auto" keeps 256 of over 512 when it also chooses `lam`, or
        128 of many wide sparse rows. Where memory is short, "auto" keeps fewer and warns.
    affine : bool
        Look for subspaces that need not pass through the origin.
    subspace_dim : int or None
        If the subspaces' dimension is known, fit them, to choose settings and refine the clusters.
    affinity : str
        The graph to cut: "lrr", "dense", "angle", "whitened", "distance" or "standardized".
        "auto" tries them all.
    affinity_power : float or "auto"
        A number p means the paper's dense graph ``|uᵢ·uⱼ|^p``, and its cut.
    eigenvalue_threshold : float or None
        The paper's τ, 0.08 by default, for estimating `n_clusters` on that dense graph.
    outlier_threshold : float or "auto"
        The length of error above which a sample is an outlier.
    contamination : float or "auto"
        The share of the samples to flag as outliers, at most 0.5.
    outlier_share : float or None
        The theorem's bound on the share of outliers, for ``lam="theorem"``.
    missing : "error", "skip" or "fill"
        For samples that lack some values, in the fit and in queries. Those that lack all are
        always passed over.
    random_state : int, generator or None
        Seeds the draws of rows and the cut.

    Attributes
    ----------
    labels_ : (n,) int32
        Each sample's cluster. Outliers get the nearest one, and all-zero or skipped rows -1.
    outlier_scores_ : (n,) float64
        How far each sample lies off the subspaces, or far out within them, with no units. With a
        `lam`, an `outlier_threshold` or a `dictionary`, the length of its error.
    outliers_ : (n,) bool
        Where that exceeds `outlier_threshold_`.
    cluster_sizes_, cluster_means_, exemplars_
        Each cluster's number of samples, their mean, and the row numbers of five typical ones.
    n_skipped_ : int
        The samples that were passed over. Their outlier scores are NaN.
    stability_ : (n_clusters,)
        From 0 to 1, how well each cluster comes back when the landmarks are drawn again. If their
        mean is low, the fit gives an `UnclearClustersWarning`.
    candidates_ : DataFrame
        The cuts that were tried, with their scores.
    n_clusters_, lam_, affinity_, outlier_threshold_, solver_, rank_
        What was chosen or found. `rank_` is Z's.
    eigenvalues_ : array
        The lowest of the Laplacian of the graph that was cut.
    row_space_rank_, row_space_share_
        The dictionary's axes that were kept, and their share of its squared norm: 1 if exact.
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

    _records = (Coder, Detector, Flats, Footing, Labeller, Lift, Tried, *IMPUTER_RECORDS)

    lift_: Lift | None
    coder_: Coder
    labeller_: Labeller | Flats
    rank_: int
    lam_: float
    n_atoms_: int | None

    def __init__(
        self,
        n_clusters: int | None = None,
        *,
        lam: float | str = "auto",
        tol: float = 1e-3,
        max_passes: int | None = None,
        solver: str = "auto",
        error: str = "l21",
        dictionary: Any = None,
        max_rank: int | str | None = "auto",
        affine: bool = False,
        subspace_dim: int | None = None,
        affinity: str = "auto",
        affinity_power: float | str = "auto",
        eigenvalue_threshold: float | None = None,
        outlier_threshold: float | str = "auto",
        contamination: float | str = "auto",
        outlier_share: float | None = None,
        missing: str = "error",
        random_state: Any = 0,
    ) -> None:
        self.n_clusters = n_clusters
        self.lam = lam
        self.tol = tol
        self.max_passes = max_passes
        self.solver = solver
        self.error = error
        self.dictionary = dictionary
        self.max_rank = max_rank
        self.affine = affine
        self.subspace_dim = subspace_dim
        self.affinity = affinity
        self.affinity_power = affinity_power
        self.eigenvalue_threshold = eigenvalue_threshold
        self.outlier_threshold = outlier_threshold
        self.contamination = contamination
        self.outlier_share = outlier_share
        self.missing = missing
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
        inputs = self._fit_inputs(X, **reading)
        choices = self._choices(inputs[-1])
        source, dictionary = inputs[0], inputs[1] if inputs[1:] else None
        choices[0].require_shape(source.n_rows, source.n_features)
        output = Output.if_wanted(out, "result", overwrite, inputs, reading)
        with Engine(source, client=client, title="LRR", output=output) as engine:
            mask = self._fit_mask(engine)
            blocks, settings = open_blocks(engine, dictionary, choices, mask)
            solved, cut = fit_lrr(blocks, dictionary, settings, client)
            assessed = self._assess(blocks, attributes_of(solved), cut)
        self.__dict__.pop("lone_length_", None)
        self._keep(solved, source)
        self._keep_mask(mask)
        self._keep_results(cut, *assessed)
        self._warn_if_unclear(_ADVICE)
        return self

    def recut(
        self,
        data: Any,
        n_clusters: int | None,
        *,
        client: Any = None,
        out: PathLike | None = None,
        overwrite: bool = False,
        **reading: Unpack[Reading],
    ) -> Self:
        """A new model with another number of clusters of `data`, from the same solution.

        None estimates the number. The other arguments are those of `fit`.
        """
        counting = {"eigenvalue_threshold": None} if n_clusters else {}
        model = self._with_count(n_clusters, **counting)
        (source,) = self._open_queries(data, **reading)
        dictionary = self._open_dictionary(source, reading)
        inputs = [source, dictionary] if dictionary else [source]
        choices = model._choices(inputs[-1])
        choices[0].require_shape(source.n_rows, source.n_features)
        output = Output.if_wanted(out, "result", overwrite, inputs, reading)
        with Engine(source, client=client, title="LRR", output=output) as engine:
            blocks, settings = open_blocks(engine, dictionary, choices, self._mask(), solves=False)
            rule = _rule_of(vars(self))
            cut = recut_lrr(blocks, dictionary, self.lift_, rule, self.lam_, settings, client)
            assessed = model._assess(blocks, vars(self), cut)
        model._keep_results(cut, *assessed)
        model._warn_if_unclear(_ADVICE)
        return model

    def _assess(
        self, blocks: Blocks, solved: Mapping[str, Any], cut: CutFit
    ) -> tuple[Applied, CensusFit]:
        fitted = {**solved, **attributes_of(cut)}
        clusters = results.Clusters(fitted["lift_"], cut.labeller, _rule_of(fitted))
        gaps = [None if np.isnan(gap) else gap for gap in fitted["gaps_"].tolist()]
        work = results.assess_block, clusters, _COLUMNS
        unit = "no units" if clusters.rule.detector else "length of the error"
        return self._label(blocks, *work, fitted, tol=float(self.tol), gaps=gaps, outlier_unit=unit)

    def _keep_results(self, cut: CutFit, found: Applied, census: CensusFit) -> None:
        self.labels_, self.outlier_scores_, self.outliers_ = (found[name] for name in _COLUMNS)
        self._keep(cut)
        self._keep(census)

    def summary(self) -> dict[str, Any]:
        facts = super().summary()
        return {"samples": facts["samples"], "outliers": int(self.outliers_.sum()), **facts}

    def predict(self, X: Any, *, client: Any = None, **reading: Unpack[Reading]) -> Any:
        """The cluster of each sample, by the rule that labelled the training samples."""
        views, columns = self._open_queries(X, **reading), {"label": _COLUMNS["label"]}
        work = results.label_block, self._scorer(), columns, client
        return apply(views, *work, title="LRR", needs=self._query_needs, mask=self._mask())["label"]

    def outlier_scores(self, X: Any, *, client: Any = None, **reading: Unpack[Reading]) -> Any:
        """Each sample's score, as in `outlier_scores_`, to compare with `outlier_threshold_`."""
        views, name = self._open_queries(X, **reading), "outlier_score"
        state, columns = (self.lift_, _rule_of(vars(self))), {name: _COLUMNS[name]}
        work = results.score_block, state, columns, client
        return apply(views, *work, title="LRR", needs=self._query_needs, mask=self._mask())[name]

    def decompose(self, X: Any, **reading: Unpack[Reading]) -> xarray.Dataset:
        """A lazy Dataset in which ``clean + error`` is X, with any gaps filled.

        For the training samples ``left @ right.T`` is Z. With a separate dictionary, `left` has a
        row for each atom, and reads the dictionary again.
        """
        (source,), coder = self._open_queries(X, **reading), self.coder_
        like_data = Column(np.float64, source.feature_axes, like_data=True)
        factor = Column(np.float64, {"component": self.rank_})
        columns = {"clean": like_data, "error": like_data, "right": factor}
        state, mask = (self.lift_, coder, source.shape[1:]), self._mask()
        parts = apply([source], results.split_block, state, columns, lazy=True, mask=mask).dataset()
        for axis, labels in zip(source.feature_axes, source.feature_labels, strict=False):
            if labels is not None and axis not in parts.coords:  # such as a table's headings
                parts.coords[axis] = labels

        atoms = self._open_dictionary(source, reading)
        if atoms and atoms.n_rows != self.n_atoms_:
            raise InputError(
                f"the dictionary has {atoms.n_rows} atoms, but had {self.n_atoms_} in fit"
            )
        projection = coder.projection if coder.atom_projection is None else coder.atom_projection
        left_of = (self.lift_, projection)
        work = results.project_block, left_of, {"left": factor}
        left = apply([atoms or source], *work, needs=self._query_needs, lazy=True, mask=mask)
        if atoms:
            return parts.assign(left=(("atom", "component"), left.rows["left"]))
        return parts.assign(left=parts["right"].variable.copy(data=left["left"]))

    @property
    def _query_needs(self) -> Needs:
        return Needs(sparse=self.lift_ is None)

    def _settings(self) -> Settings:
        return Settings(**{field.name: getattr(self, field.name) for field in fields(Settings)})

    def _choices(self, atoms: Source) -> list[Settings]:
        given = self._settings()
        drawn = budget.draw_gives_axes(atoms, given.takes_sparse)
        return given.for_atoms(atoms.n_rows, atoms.n_features, drawn)

    def _check_options(self) -> None:
        super()._check_options()
        self._settings()

    def _fit_inputs(self, X: Any, **reading: Unpack[Reading]) -> Sequence[Source]:
        source = open_samples(X, **reading)
        return [source, atoms] if (atoms := self._open_dictionary(source, reading)) else [source]

    def _footprint(self, X: Any, **reading: Unpack[Reading]) -> Footprint:
        inputs = self._fit_inputs(X, **reading)
        source, atoms = inputs[0], inputs[-1]
        needs = budget.fit_needs(source, atoms, self._choices(atoms)[0], keeps_results=False)
        return Footprint([source], needs, "2 or 3, and the solver's: usually 2 to 10", caches=True)

    def _transformer(self) -> results.Embedding:
        return results.Embedding(self.lift_, self.coder_.projection)

    def _scorer(self) -> results.Clusters:
        return results.Clusters(self.lift_, self.labeller_, _rule_of(vars(self)))

    def _options_to_save(self) -> dict[str, Any]:
        """A dictionary in a store is saved as its path, without secrets, and any other whole."""
        options = self.get_params(deep=False)
        if isinstance(self.dictionary, str | os.PathLike):
            options["dictionary"] = str(Location.of(self.dictionary))
        elif self.dictionary is not None:
            atoms = open_samples(self.dictionary)
            stored = isinstance(atoms, ZarrSource | SparseZarrSource) and atoms.locations
            options["dictionary"] = str(atoms.locations[0]) if stored else lazy_column(atoms)
        return options

    def _open_dictionary(self, source: Source, reading: Reading) -> Source | None:
        if self.dictionary is None:
            return None
        atoms = open_samples(self.dictionary, **(reading | {"sample_axis": None}))
        if atoms.n_features != source.n_features:
            raise InputError(
                f"the dictionary's atoms (its rows) have {atoms.n_features} features, but the "
                f"samples have {source.n_features}"
            )
        require_same_features(source.feature_labels, atoms.feature_labels, "in the dictionary")
        return atoms


def _rule_of(fitted: Mapping[str, Any]) -> OutlierRule:
    """Format 1 has no detector, and only it has a `lone_length_`."""
    detector, lone_length = fitted.get("detector_"), fitted.get("lone_length_", math.inf)
    return OutlierRule(fitted["coder_"], detector, fitted["outlier_threshold_"], lone_length)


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
    for reading. `out` names a Zarr group that receives `label`, `outlier_score` and `outlier`, and
    is reached with `output_options` if those are given.
    """
    reading = {name: options.pop(name) for name in Reading.__annotations__ if name in options}
    return LRR(**options).fit(data, client=client, out=out, overwrite=overwrite, **reading)
