"""Pursuit over arrays: a tile of signals advances one atom at a time, with GEMM for the search."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import ClassVar

import numpy as np
from numpy.typing import DTypeLike

from dasksub.linalg.dense import joint_tiles, tiles
from dasksub.pursuit import loops
from dasksub.pursuit.loops import Rules, Tile

# Enough signals for GEMM to run at full rate, against few enough atoms to stay in the cache.
TILE_SIGNALS, TILE_ATOMS = 256, 1024
TILE_BYTES = 32 << 20
# Views are padded with zeros to whole vectors, so that no loop has a scalar tail. Saved models
# hold their atoms this way, so the number is part of the stored format.
LANES = 16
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


def view_bounds(widths: Sequence[int]) -> np.ndarray:
    return np.cumsum([0, *(math.ceil(width / LANES) * LANES for width in widths)])


def view_columns(widths: Sequence[int]) -> list[slice]:
    """Where each view lies in a row that holds them all."""
    starts = view_bounds(widths).tolist()
    return [slice(start, start + width) for start, width in zip(starts, widths, strict=False)]


def aligned_zeros(shape: tuple[int, ...], dtype: DTypeLike) -> np.ndarray:
    """An array that starts on a cache line, so that no vector load straddles two."""
    buffer = np.zeros(math.prod(shape) * np.dtype(dtype).itemsize + 64, np.uint8)
    start = -buffer.ctypes.data % 64
    return buffer[start : start + len(buffer) - 64].view(dtype).reshape(shape)


def join_unit_views(views: Sequence[np.ndarray], dtype: DTypeLike) -> tuple[np.ndarray, np.ndarray]:
    """The views side by side with each row of each at length one, and the lengths that they had."""
    widths = [view.shape[1] for view in views]
    joined = aligned_zeros((len(views[0]), view_bounds(widths)[-1]), dtype)
    lengths = np.empty((len(joined), len(views)))
    step = max(1, (1 << 17) // max(widths))
    for at, (view, columns) in enumerate(zip(views, view_columns(widths), strict=True)):
        for span, tile in tiles(view, size=step):
            rows = tile.astype(np.float64)
            peak = np.abs(rows).max(axis=1, keepdims=True)  # squares could overflow or vanish
            rows /= np.where(peak > 0, peak, 1)
            length = np.sqrt(np.vecdot(rows, rows))[:, None]
            joined[span, columns] = rows / np.maximum(length, 1)
            lengths[span, at] = (peak * length)[:, 0]
    return joined, lengths


@dataclass(frozen=True)
class Pursuit:
    """Atoms as `join_unit_views` lays them out, and how to code signals on them."""

    stored_as: ClassVar[str] = "Coder"

    atoms: np.ndarray
    widths: tuple[int, ...]
    settings: PursuitSettings
    gram: np.ndarray | None = None  # views x atoms x atoms

    def prepared_for(self, n_signals: int) -> Pursuit:
        """With Gram matrices, if they will save more products than they cost."""
        shape = (len(self.widths), len(self.atoms), len(self.atoms))
        if (
            self.settings.loss != "squared"
            or math.prod(shape) * self.atoms.itemsize > GRAM_BYTES
            or n_signals * (self.settings.n_nonzero - 1) < len(self.atoms)
            # Residuals are then found by subtracting squares, which loses half the digits.
            or 0 < self.settings.tol**2 < 1000 * np.finfo(self.atoms.dtype).eps
        ):
            return self
        gram = aligned_zeros(shape, self.atoms.dtype)
        for out, columns in zip(gram, view_columns(self.widths), strict=True):
            np.matmul(self.atoms[:, columns], self.atoms[:, columns].T, out=out)
        return Pursuit(self.atoms, self.widths, self.settings, gram)

    @property
    def rules(self) -> Rules:
        settings = self.settings
        return Rules(
            bounds=view_bounds(self.widths),
            scales=np.full(len(self.widths), settings.scale, np.float64),
            loss=loops.LOSSES.index(settings.loss),
            ridge=float(settings.ridge),
            tol=float(settings.tol),
            max_iter=int(settings.max_iter),
            balance=bool(settings.balance),
            eps=float(np.finfo(self.atoms.dtype).eps),
        )

    @property
    def task_bytes(self) -> int:
        gram = 0 if self.gram is None else self.gram.nbytes
        return self.atoms.nbytes + gram + self._tile_rows * self._signal_bytes

    @property
    def _signal_bytes(self) -> int:
        n_views, k = len(self.widths), self.settings.n_nonzero
        values = 3 * self.atoms.shape[1] + n_views * self._atoms_at_once
        return values * self.atoms.itemsize + 8 * n_views * k * (k + 2)

    @property
    def _tile_rows(self) -> int:
        return min(TILE_SIGNALS, max(1, TILE_BYTES // self._signal_bytes))

    @property
    def _atoms_at_once(self) -> int:
        return len(self.atoms) if self.gram is not None else min(len(self.atoms), TILE_ATOMS)

    def pursue(
        self,
        views: Sequence[np.ndarray],
        *,
        candidates: np.ndarray | None = None,
        barred: np.ndarray | None = None,
    ) -> Iterator[tuple[slice, Tile, int]]:
        """Code the signals. Yields each run of rows, a tile that starts with them, and how many.

        A signal may use only its row of `candidates`, or any atom but its `barred` one. A tile is
        valid until the next is asked for.
        """
        total, rules, columns = len(views[0]), self.rules, view_columns(self.widths)
        rows = min(total, self._tile_rows)
        width = self._atoms_at_once if candidates is None else candidates.shape[1]
        tile = self._empty_tile(rows, width)
        products = aligned_zeros((len(views) * rows * width,), self.atoms.dtype)
        # One compiled signature serves writable arrays and those that a worker has received.
        atoms = _read_only(self.atoms)
        barred = np.full(total, loops.UNUSED) if barred is None else barred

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
            tile.support[:], tile.coef[:] = loops.UNUSED, 0
            loops.begin(tile, rules, count)
            if candidates is not None:
                loops.pursue_among(tile, rules, atoms, candidates[span])
            elif self.gram is not None:
                loops.pursue_by_gram(tile, rules, _read_only(self.gram), correlate(count, 0))
            else:
                for used in range(self.settings.n_nonzero):
                    for first in range(0, len(atoms), width):
                        loops.scan_products(tile, correlate(count, first), first, barred[span])
                    if not loops.take_best(tile, rules, atoms, 0, count, used):
                        break
            yield span, tile, count

    def class_errors(
        self,
        views: Sequence[np.ndarray],
        owners: np.ndarray,
        n_classes: int,
        **limits: np.ndarray | None,
    ) -> np.ndarray:
        """Signals x classes: the share of the weighted squares that a class's atoms leave."""
        errors = np.ones((len(views[0]), n_classes))
        for span, tile, _ in self.pursue(views, **limits):
            self.add_class_errors(tile, owners, errors[span])
        return errors

    def add_class_errors(self, tile: Tile, owners: np.ndarray, errors: np.ndarray) -> None:
        """For a tile's first signals, to `errors` that start at one."""
        owners = _read_only(owners.astype(np.int32, copy=False))
        loops.class_errors(tile, self.rules, _read_only(self.atoms), owners, errors)

    def _empty_tile(self, n: int, n_scores: int) -> Tile:
        dtype, width = self.atoms.dtype, self.atoms.shape[1]
        n_views, k = len(self.widths), self.settings.n_nonzero
        return Tile(
            signals=aligned_zeros((n, width), dtype),
            weights=aligned_zeros((n, width), dtype),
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


def _read_only(array: np.ndarray) -> np.ndarray:
    view = np.ascontiguousarray(array).view()
    view.flags.writeable = False
    return view
