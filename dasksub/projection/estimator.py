"""Two-dimensional locality preserving projections as a scikit-learn transformer."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self, Unpack

import numpy as np
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted

from dasksub.base.features import FeatureMaker
from dasksub.base.model import Footprint, seed_of
from dasksub.data.inputs import Reading, open_samples
from dasksub.data.labels import open_labels
from dasksub.data.source import Source
from dasksub.engine.blas import threads_for
from dasksub.engine.core import Engine
from dasksub.engine.kernels import Needs
from dasksub.engine.pairs import BlockPairs
from dasksub.errors import InputError
from dasksub.graph.neighbors.search import NeighborQuery, find_neighbors
from dasksub.graph.neighbors.weights import given_graph
from dasksub.options import require_choice, require_count, require_positive
from dasksub.projection.directions import Projector, Scatter, locality_directions
from dasksub.projection.fit import memory_needs, scatter_matrices

_USUAL_COMPONENTS = 8
# Whether images are transposed, for each side that is projected.
_SIDES = {"rows": (False,), "columns": (True,), "both": (True, False)}


@dataclass(frozen=True)
class TwoDlppFit:
    eigenvalues: np.ndarray | None
    components: np.ndarray | None
    column_eigenvalues: np.ndarray | None
    column_components: np.ndarray | None
    search: str
    recall: float | None
    kernel_width: float | None
    n_samples: int
    n_skipped: int
    image_shape: tuple[int, int]


class TwoDLPP(FeatureMaker):
    """Project images so that those which are near each other stay near.

    For a graph with weights S, degrees D and Laplacian L it solves ``A a = λ B a``, where
    ``A = Σ Lᵢⱼ XᵢᵀXⱼ`` and ``B = Σ Dᵢᵢ XᵢᵀXᵢ``, and keeps the smallest λ. An image's features are
    ``X @ components_``, flattened.

    Parameters
    ----------
    n_components : int, (int, int) or None
        What is left of each projected side; a pair is (height, width). None keeps 8, or as many
        as there are.
    n_neighbors : int
        Two images are linked if either is among the other's nearest.
    project : "rows", "columns" or "both"
        Projecting rows makes images narrower, and projecting columns makes them shorter.
    scaling : "unit" or "constraint"
        Components have length 1, or meet the paper's constraint ``aᵀB a = 1``.
    supervised : bool
        Take each image's neighbours from its own class, which `y` gives.
    kernel_width : float or "auto"
        The t in the weights ``exp(-distance² / t)``. "auto" is half the mean squared distance to
        a neighbour.
    search : "auto", "exact" or "approximate"
        "auto" is exact while images² x pixels is at most 10¹³.
    recall : float
        The share of true neighbours that an approximate search aims to find.
    image_shape : (height, width) or None
        For images that come as flat rows. One of the two may be -1.
    missing : "error", "skip" or "fill"
        For samples that lack some values, in the fit and in queries. Those that lack all are
        always passed over.
    random_state : int, generator or None
        Seeds the approximate search. An exact one does not depend on it.

    Attributes
    ----------
    components_, eigenvalues_ : (width, n_components), (n_components,)
        The projection of rows; None if only columns are projected.
    column_components_, column_eigenvalues_ : (height, n_components), (n_components,)
        The projection of columns; None if only rows are projected.
    image_shape_, feature_shape_ : (int, int)
        An image's shape before and after.
    n_samples_, n_skipped_
        The images that were used, and those that were passed over.
    search_, recall_, kernel_width_
        How the graph was made. For a given graph they are "given", None and None.

    Examples
    --------
    >>> images = np.random.default_rng(0).random((50, 12, 10))
    >>> model = TwoDLPP(n_components=3).fit(images)
    >>> model.components_.shape, model.transform(images).shape
    ((10, 3), (50, 36))
    """

    def __init__(
        self,
        n_components: int | tuple[int, int] | None = None,
        n_neighbors: int = 5,
        *,
        project: str = "rows",
        scaling: str = "unit",
        supervised: bool = False,
        kernel_width: float | str = "auto",
        search: str = "auto",
        recall: float = 0.95,
        image_shape: tuple[int, int] | None = None,
        missing: str = "error",
        random_state: Any = 0,
    ) -> None:
        self.n_components = n_components
        self.n_neighbors = n_neighbors
        self.project = project
        self.scaling = scaling
        self.supervised = supervised
        self.kernel_width = kernel_width
        self.search = search
        self.recall = recall
        self.image_shape = image_shape
        self.missing = missing
        self.random_state = random_state

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.three_d_array = True
        tags.input_tags.two_d_array = self.image_shape is not None
        tags.target_tags.required = bool(self.supervised)
        tags.transformer_tags.preserves_dtype = ["float64", "float32"]
        return tags

    def fit(
        self,
        X: Any,
        y: Any = None,
        *,
        graph: Any = None,
        client: Any = None,
        **reading: Unpack[Reading],
    ) -> Self:
        """Fit on a stack of images, (n, height, width), of any kind that dasksub reads.

        `y` is used only if `supervised`, and defaults to the `y` stored beside X. `graph` is an
        n x n matrix of weights, sparse or dense, to use in place of the neighbour graph.
        """
        source = open_samples(X, **reading)
        shape, counts = self._check(source)
        sides, request, wanted, weights = _SIDES[self.project], None, None, None
        if graph is None:
            request, wanted = self._request(source, X, y, reading)
            needs = request.needs(source)
        elif self.supervised:
            raise InputError("give a graph or set supervised=True, not both")
        else:
            weights = given_graph(graph, source.n_rows)
            needs = Needs(row=24 * weights.nnz // source.n_rows, driver=48 * weights.nnz)

        search, recall, width = "given", None, None
        with Engine(source, client=client, title="2DLPP") as engine, threads_for(source.n_rows):
            mask = self._fit_mask(engine, wanted)
            pairs = BlockPairs.of(engine, memory_needs(source, shape, sides, needs), mask, wanted)
            if request:
                found = find_neighbors(pairs, request)
                search, recall = found.search, found.recall
                given = self.kernel_width
                width = float(found.kernel_width if given == "auto" else given)
                weights = found.heat_kernel(width)
                del found
            scatters = scatter_matrices(pairs, weights, shape, sides)
            with threads_for(max(shape)):
                solved = {
                    transposed: self._solve(scatter, counts[transposed], transposed)
                    for transposed, scatter in zip(sides, scatters, strict=True)
                }
            engine.progress.note("done")
        rows, columns = (solved.get(transposed, (None, None)) for transposed in (False, True))
        used, skipped = int(pairs.present.sum()), int((~pairs.present).sum())
        self._keep(TwoDlppFit(*rows, *columns, search, recall, width, used, skipped, shape), source)
        self._keep_mask(mask)
        return self

    def _footprint(self, X: Any, **reading: Unpack[Reading]) -> Footprint:
        source = open_samples(X, **reading)
        shape, searching = self._check(source)[0], self._request(source, X, None, reading)[0]
        needs = memory_needs(source, shape, _SIDES[self.project], searching.needs(source))
        return Footprint([source], needs, "4 to 6, and 2 over pairs of blocks")

    @property
    def feature_shape_(self) -> tuple[int, int]:
        return self._transformer().feature_shape

    def summary(self) -> dict[str, Any]:
        facts = super().summary()
        shapes = {"image_shape": self.image_shape_, "feature_shape": self.feature_shape_}
        return {**facts, **{name: "{} x {}".format(*shape) for name, shape in shapes.items()}}

    def _transformer(self) -> Projector:
        return Projector(self.image_shape_, self.column_components_, self.components_)

    def _open_queries(self, X: Any, **reading: Unpack[Reading]) -> Sequence[Source]:
        check_is_fitted(self, "image_shape_")
        source = open_samples(X, **reading)
        given, fitted = _image_axes(source), "{} x {}".format(*self.image_shape_)
        if given is not None and given != self.image_shape_:
            raise InputError(
                f"the images are {given[0]} x {given[1]}, but the model was fitted on {fitted}"
            )
        if source.shape == self.image_shape_ and source.n_features != self.n_features_in_:
            raise InputError(f"X is one image of {fitted}, not a stack: pass X[None]")
        return super()._open_queries(source, **reading)

    def _check_options(self) -> None:
        super()._check_options()
        require_choice("project", self.project, *_SIDES)
        require_choice("scaling", self.scaling, "unit", "constraint")
        require_choice("supervised", self.supervised, True, False, np.True_, np.False_)
        require_positive("kernel_width", self.kernel_width, "auto")

    def _check(self, source: Source) -> tuple[tuple[int, int], dict[bool, int | None]]:
        """The images' shape, and the components wanted of the plain and the transposed side."""
        self._check_options()
        shape = _image_shape(source, self.image_shape)
        wanted: Any = self.n_components
        if self.project != "both" or not _is_pair(wanted):
            wanted = wanted, wanted
        counts = {True: wanted[0], False: wanted[1]}
        for transposed in _SIDES[self.project]:
            count, most = counts[transposed], shape[0 if transposed else 1]
            require_count("n_components", count, None)
            if count is not None and count > most:
                raise InputError(
                    f"n_components={count} is more than the images' {most} {_lines(transposed)}"
                )
        return shape, counts

    def _request(
        self, source: Source, X: Any, y: Any, reading: Reading
    ) -> tuple[NeighborQuery, np.ndarray | None]:
        """The search, and which samples have a label if they need one."""
        seed = seed_of(self.random_state)
        request = NeighborQuery(self.n_neighbors, self.search, self.recall, seed, None)
        if self.supervised:
            labels = open_labels(y, source, X, **reading)
            return request._replace(classes=labels.codes), labels.known
        return request, None

    def _solve(self, scatter: Scatter, count: int | None, transposed: bool) -> tuple[Any, Any]:
        values, vectors = locality_directions(scatter, self.scaling)
        if not len(values):
            raise InputError("the images that the graph links are all the same")
        if count is not None and count > len(values):
            raise InputError(
                f"n_components={count} is more than the {len(values)} direction(s) along which the "
                f"images differ: the rest of their {len(vectors)} {_lines(transposed)} are blank "
                "or repeat others"
            )
        kept = slice(count or _USUAL_COMPONENTS)
        return values[kept].copy(), vectors[:, kept].copy()


def _lines(transposed: bool) -> str:
    return "rows" if transposed else "columns"


def _is_pair(value: Any) -> bool:
    return isinstance(value, tuple | list | np.ndarray) and np.shape(value) == (2,)


def _image_axes(source: Source) -> tuple[int, int] | None:
    """The height and width that the data itself has, or None for flat rows."""
    axes = source.shape[1:]
    if len(axes) == 3 and 1 in (axes[0], axes[2]):  # a single channel
        axes = axes[:2] if axes[2] == 1 else axes[1:]
    if len(axes) > 2:
        raise InputError(
            f"{source.name} has shape {source.shape}, but a stack of images is (n, height, width): "
            "make colour images grey, or lay their channels one above another"
        )
    return (int(axes[0]), int(axes[1])) if len(axes) == 2 else None


def _image_shape(source: Source, option: Any) -> tuple[int, int]:
    own, pixels = _image_axes(source), source.n_features
    if option is None:
        if own is None:
            raise InputError(
                f"{source.name} has flat rows of {pixels} values, and 2DLPP needs images: pass "
                "image_shape=(height, width) (--image-shape HxW), or reshape to (n, height, width)"
            )
        return own
    if not _is_pair(option):
        raise InputError(f"image_shape must be (height, width), not {option!r}")
    for length in option:
        require_count("each length in image_shape", length, -1)
    height, width = map(int, option)
    shape = (pixels // width, width) if height == -1 else (height, pixels // height)
    if shape[0] * shape[1] != pixels or width not in (-1, shape[1]) or min(shape) < 1:
        raise InputError(f"image_shape={height, width} does not fit samples of {pixels} values")
    if own not in (None, shape):
        raise InputError(f"image_shape={height, width}, but the images are {own}")
    return shape
