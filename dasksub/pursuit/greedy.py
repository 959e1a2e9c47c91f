"""Pursuit over arrays: a tile of signals advances one atom at a time, with GEMM for the search."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, fields
from functools import cached_property
from typing import Any, ClassVar

import numpy as np

from dasksub.data.matrices import Matrix, is_sparse, read_only, with_values
from dasksub.linalg.dense import joint_tiles
from dasksub.linalg.held import arrays_of, bytes_of
from dasksub.pursuit import loops
from dasksub.pursuit.layout import aligned_zeros, join_sparse, view_bounds, view_columns
from dasksub.pursuit.loops import Compressed, Frames, Rules, Tile

# Enough signals for GEMM to run at full rate, against few enough atoms to stay in the cache.
TILE_SIGNALS, TILE_ATOMS = 256, 1024
TILE_BYTES = 32 << 20
# Rows of a larger Gram matrix come from memory, which is slower than computing them afresh.
GRAM_BYTES = 64 << 20


@dataclass(frozen=True)
class PursuitSettings:
    stored_as: ClassVar[str] = "Settings"

    n_nonzero: int
    loss: str = "welsch"
    ridge: float = 0.0
    tol: float = 0.0
    scale: float | Sequence[float] = 0.0  # zero estimates it
    max_iter: int = 20
    balance: bool = True
    takes_gaps: bool = False  # whether a signal may hold NaN, which then has a weight of zero


@dataclass(frozen=True)
class Coded:
    """The codes of a tile's first signals, valid until the next tile is asked for."""

    tile: Tile
    rules: Rules
    atoms: np.ndarray  # those of which the tile's support is rows
    count: int
    widths: tuple[int, ...]
    frames: Frames | None = None

    @property
    def support(self) -> np.ndarray:
        rows = self.tile.support[: self.count]
        return np.where(rows < 0, rows, self.frames.sources[rows]) if self.frames else rows

    @property
    def coef(self) -> np.ndarray:
        """Signals x views x places, for the signals as given and atoms of length one."""
        return self.tile.coef[: self.count] * self.tile.units[: self.count, :, None]

    @property
    def left(self) -> np.ndarray:
        return self.tile.left[: self.count].sum(axis=1)

    @property
    def weights(self) -> np.ndarray:
        """Of every entry, with the views laid out as in the atoms."""
        if not self.frames:
            return self.tile.weights[: self.count]
        weights = np.ones((self.count, len(self.frames.views)), self.atoms.dtype)
        rows, columns = np.nonzero(self.frames.features >= 0)
        weights[rows, self.frames.features[rows, columns]] = self.tile.weights[rows, columns]
        return weights

    def class_errors(
        self, owners: np.ndarray, n_classes: int, factors: np.ndarray | None = None
    ) -> np.ndarray:
        """Signals x classes: the share of the weighted squares that a class's atoms leave.

        `factors` multiply each atom's coefficients.
        """
        tile, errors = self.tile, np.ones((self.count, n_classes))
        if factors is not None:
            tile = tile._replace(coef=tile.coef[: self.count] * factors[self.support][:, None])
        owners = owners[self.frames.sources] if self.frames else owners
        owners = _read_only(owners.astype(np.int32, copy=False))
        loops.class_errors(tile, self.rules, _read_only(self.atoms), owners, errors)
        if len(tile.gaps):  # the mean is over the views that a signal has
            lacking = np.add.reduceat(tile.gaps[: self.count], self.rules.starts, axis=1)
            present = np.maximum((lacking < self.widths).sum(axis=1, keepdims=True), 1)
            errors = 1 - (1 - errors) * (len(self.widths) / present)
        return errors


@dataclass(frozen=True)
class Pursuit:
    """Atoms as `join_unit_views` lays them out, and how to code signals on them."""

    stored_as: ClassVar[str] = "Coder"

    atoms: Any  # dense or sparse
    widths: tuple[int, ...]
    settings: PursuitSettings
    gram: np.ndarray | None = None  # views x atoms x atoms

    def prepared_for(self, n_signals: int) -> Pursuit:
        """With Gram matrices, if they will save more products than they cost."""
        shape = (len(self.widths), self.n_atoms, self.n_atoms)
        if (
            self.settings.loss != "squared"
            or is_sparse(self.atoms)
            or math.prod(shape) * self.atoms.itemsize > GRAM_BYTES
            or n_signals * (self.settings.n_nonzero - 1) < self.n_atoms
            # Residuals are then found by subtracting squares, which loses half the digits.
            or 0 < self.settings.tol**2 < 1000 * np.finfo(self.atoms.dtype).eps
        ):
            return self
        gram = aligned_zeros(shape, self.atoms.dtype)
        for out, columns in zip(gram, view_columns(self.widths), strict=True):
            np.matmul(self.atoms[:, columns], self.atoms[:, columns].T, out=out)
        return Pursuit(self.atoms, self.widths, self.settings, gram)

    def _rules(self, widths: Sequence[int]) -> Rules:
        settings, bounds = self.settings, view_bounds(widths)
        return Rules(
            starts=bounds[:-1],
            stops=bounds[1:],
            scales=np.full(len(self.widths), settings.scale, np.float64),
            loss=loops.LOSSES.index(settings.loss),
            ridge=float(settings.ridge),
            tol=float(settings.tol),
            max_iter=int(settings.max_iter),
            balance=bool(settings.balance),
            eps=float(np.finfo(self.atoms.dtype).eps),
        )

    @property
    def n_atoms(self) -> int:
        return self.atoms.shape[0]

    @property
    def nbytes(self) -> int:
        """Sparse atoms are held by feature too."""
        return bytes_of(self.atoms) * (1 + is_sparse(self.atoms)) + bytes_of(self.gram)

    @property
    def n_entries(self) -> int:
        return self.atoms.nnz if is_sparse(self.atoms) else self.atoms.size

    @property
    def task_bytes(self) -> int:
        each = self._signal_bytes(self.atoms.shape[1])
        return self.nbytes + _tile_rows(each) * each

    def _signal_bytes(self, width: int) -> int:
        n_views, k = len(self.widths), self.settings.n_nonzero
        if is_sparse(self.atoms):
            values = 4 * width + k * min(width, n_views * self._code_features)
        else:
            values = 3 * width + n_views * self._atoms_at_once
        values += 2 * width * self.settings.takes_gaps
        return values * self.atoms.dtype.itemsize + 8 * n_views * k * (k + 2)

    @property
    def _atoms_at_once(self) -> int:
        return self.n_atoms if self.gram is not None else min(self.n_atoms, TILE_ATOMS)

    @cached_property
    def _code_features(self) -> int:
        """The most that the sparse atoms of one code can have."""
        return int(np.sort(np.diff(self.atoms.indptr))[-self.settings.n_nonzero :].sum())

    @cached_property
    def _by_feature(self) -> Any:
        return self.atoms.T.tocsr()

    def __getstate__(self) -> dict[str, Any]:
        return {each.name: getattr(self, each.name) for each in fields(self)}

    def pursue(
        self,
        views: Sequence[Matrix],
        *,
        candidates: np.ndarray | None = None,
        barred: np.ndarray | None = None,
    ) -> Iterator[tuple[slice, Coded]]:
        """Each run of the signals, and its codes.

        A signal may use only its row of `candidates`, or any atom but its `barred` one.
        """
        barred = np.full(views[0].shape[0], loops.UNUSED) if barred is None else barred
        way = self._pursue_sparse if is_sparse(self.atoms) else self._pursue_dense
        return way(views, candidates, barred)

    def _pursue_dense(
        self, views: Sequence[Matrix], candidates: np.ndarray | None, barred: np.ndarray
    ) -> Iterator[tuple[slice, Coded]]:
        rules, columns = self._rules(self.widths), view_columns(self.widths)
        rows = min(len(barred), _tile_rows(self._signal_bytes(self.atoms.shape[1])))
        width = self._atoms_at_once if candidates is None else candidates.shape[1]
        tile = self._empty_tile(rows, self.atoms.shape[1], width)
        products = aligned_zeros((len(views) * rows * width,), self.atoms.dtype)
        # One compiled signature serves writable arrays and those that a worker has received.
        atoms = _read_only(self.atoms)

        def correlate(count: int, first: int) -> np.ndarray:
            some = atoms[first : first + width]
            out = products[: len(views) * count * len(some)].reshape(len(views), count, len(some))
            for part, where in zip(out, columns, strict=True):
                np.matmul(tile.pull[:count, where], some[:, where].T, out=part)
            return out

        for span, signals in joint_tiles(views, rows):
            count = len(signals[0])
            for values, where in zip(signals, columns, strict=True):
                tile.signals[:count, where] = values
            tile = tile._replace(gaps=self._take_gaps(tile.signals))
            tile.support[:], tile.coef[:] = loops.UNUSED, 0
            loops.begin(tile, rules, 0, count)
            if candidates is not None:
                loops.pursue_among(tile, rules, atoms, candidates[span])
            elif self.gram is not None and not len(tile.gaps):
                loops.pursue_by_gram(tile, rules, _read_only(self.gram), correlate(count, 0))
            else:
                for used in range(self.settings.n_nonzero):
                    for first in range(0, len(atoms), width):
                        loops.scan_products(tile, correlate(count, first), first, barred[span])
                    if not loops.take_best(tile, rules, atoms, 0, count, used):
                        break
            yield span, Coded(tile, rules, atoms, count, self.widths)

    def _pursue_sparse(
        self, views: Sequence[Matrix], candidates: np.ndarray | None, barred: np.ndarray
    ) -> Iterator[tuple[slice, Coded]]:
        dtype, k, n_views = self.atoms.dtype, self.settings.n_nonzero, len(views)
        atoms = [Compressed(*arrays_of(each, dtype)) for each in (self.atoms, self._by_feature)]
        n_scores = self.n_atoms if candidates is None else candidates.shape[1]
        offered = np.empty((len(barred), 0), np.int64) if candidates is None else candidates
        owners = np.arange(n_views, dtype=np.int32).repeat(np.diff(view_bounds(self.widths)))
        columns = np.full(len(owners), loops.UNUSED, np.int32)
        widths = [
            min(view.shape[1], _most_entries(view) + self._code_features) or 1 for view in views
        ]
        rules, width = self._rules(widths), int(view_bounds(widths)[-1])
        for span, signals in joint_tiles(views, _tile_rows(self._signal_bytes(width)), sparse=True):
            count = span.stop - span.start
            tile = self._empty_tile(count, width, n_scores)
            tile.support[:], tile.coef[:], tile.weights[:] = loops.UNUSED, 0, 1
            frames = Frames(
                atoms=aligned_zeros((count * k, width), dtype),
                sources=np.zeros(count * k, np.int64),
                features=np.full((count, width), loops.UNUSED, np.int32),
                views=owners,
                columns=columns,
                filled=np.empty(n_views, np.int64),
                products=np.empty((n_views, n_scores), dtype),
            )
            joined = marks = join_sparse(signals, dtype)
            if len(gaps := self._take_gaps(joined.data[None])):
                marks = with_values(joined, gaps[0])
                tile = tile._replace(gaps=np.zeros_like(tile.signals))
            given = *(Compressed(*arrays_of(each, dtype)) for each in (joined, marks)), *atoms
            limits = np.ascontiguousarray(offered[span]), barred[span]
            loops.pursue_sparse(
                tile, rules._replace(stops=rules.stops.copy()), frames, *given, *limits
            )
            yield span, Coded(tile, rules, frames.atoms, count, self.widths, frames)

    def _take_gaps(self, signals: np.ndarray) -> np.ndarray:
        """Make the missing values zero, and give them as `Tile.gaps`."""
        if not self.settings.takes_gaps or not (gaps := np.isnan(signals)).any():
            return signals[:0]
        signals[gaps] = 0
        return gaps.astype(signals.dtype)

    def class_errors(
        self,
        views: Sequence[Matrix],
        owners: np.ndarray,
        n_classes: int,
        **limits: np.ndarray | None,
    ) -> np.ndarray:
        runs = self.pursue(views, **limits)
        return np.concatenate([coded.class_errors(owners, n_classes) for _, coded in runs])

    def _empty_tile(self, n: int, width: int, n_scores: int) -> Tile:
        dtype, n_views, k = self.atoms.dtype, len(self.widths), self.settings.n_nonzero
        return Tile(
            signals=aligned_zeros((n, width), dtype),
            weights=aligned_zeros((n, width), dtype),
            gaps=np.empty((0, width), dtype),
            pull=aligned_zeros((n, width), dtype),
            support=np.empty((n, k), np.int64),
            coef=np.empty((n, n_views, k)),
            units=np.empty((n, n_views)),
            gains=np.empty((n, n_views)),
            left=np.empty((n, n_views)),
            active=np.empty(n, np.bool_),
            best=np.empty(max(n, k), np.int64),
            best_score=np.empty(n),
            residual=aligned_zeros((width,), dtype),
            spare=aligned_zeros((width,), dtype),
            scores=aligned_zeros((2, view_bounds([n_scores])[-1]), dtype),
            factor=np.empty((n, n_views, k, k)),
            rhs=np.empty((n_views, 2, k)),
        )


def _tile_rows(signal_bytes: int) -> int:
    return min(TILE_SIGNALS, max(1, TILE_BYTES // signal_bytes))


def _most_entries(rows: Any) -> int:
    return int((np.diff(rows.indptr) if is_sparse(rows) else np.count_nonzero(rows, axis=1)).max())


def _read_only(array: np.ndarray) -> np.ndarray:
    return read_only(np.ascontiguousarray(array))
