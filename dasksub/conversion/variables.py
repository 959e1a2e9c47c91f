"""Which of a file's arrays are the samples, the labels and the names."""

import math
import re
from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import cached_property
from itertools import combinations
from typing import IO, Any

import numpy as np

from dasksub.conversion import names
from dasksub.conversion.entries import compressed, turned
from dasksub.conversion.limits import require_filled, require_memory
from dasksub.conversion.options import NONE, option
from dasksub.conversion.samples import read_rows
from dasksub.data.axes import first
from dasksub.data.grids import as_grid
from dasksub.data.inputs import Reading, open_source
from dasksub.data.matrices import as_dense, is_sparse
from dasksub.data.source import ReadableSource, Source
from dasksub.errors import InputError
from dasksub.report import listed, times


@dataclass(frozen=True, kw_only=True)
class _Transposed(ReadableSource):
    stored: Source

    @property
    def grain(self) -> int:
        return self.stored.grain

    def read(self, start: int, stop: int) -> np.ndarray:
        rows = read_rows(self.stored, start, stop).reshape(-1, *self.stored.shape[1:])
        return rows.reshape(stop - start, -1, order="F")


@dataclass(frozen=True, kw_only=True)
class Streamed(ReadableSource):
    """An array that cannot be mapped. It streams along its first axis, and is else loaded whole."""

    file: IO[bytes] = field(repr=False)
    offset: int

    def read(self, start: int, stop: int) -> np.ndarray:
        self.file.seek(self.offset + start * self.row_bytes)
        values = np.frombuffer(self.file.read((stop - start) * self.row_bytes), self.dtype)
        return values.reshape(stop - start, self.n_features)

    @cached_property
    def whole(self) -> np.ndarray:
        require_memory(self.shape, self.dtype)
        return self.read(0, self.n_rows).reshape(self.shape)


class Variable:
    """An array in a file, of any kind that dasksub reads, whose axes of samples are not known."""

    def __init__(self, array: Any, is_transposed: bool = False) -> None:
        self._array, self._is_transposed = array, is_transposed
        self._streams_entries = isinstance(array, Source) and array.is_sparse
        self.shape: tuple[int, ...] = array.shape[::-1] if is_transposed else array.shape
        self.dtype: np.dtype = array.dtype
        if self._streams_entries or is_sparse(array):
            require_filled(self.shape, array.nnz if is_sparse(array) else array.entries.total)

    @classmethod
    def sparse(cls, parts: Iterable[Source], layout: str, shape: Any, name: str) -> Variable:
        """A matrix in "csr" or "csc", from its data, indices and indptr."""
        if layout == "csr":
            return cls(compressed(parts, shape, name))
        return cls(compressed(parts, shape[::-1], f"the transpose of {name}"), is_transposed=True)

    @property
    def long_axes(self) -> list[int]:
        """Axes of length one mean nothing: MATLAB has no vectors without them."""
        return [axis for axis, length in enumerate(self.shape) if length != 1]

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def is_text(self) -> bool:
        return self.dtype.kind in "OSTU"

    def along(self, axes: tuple[int, ...], reading: Reading) -> Source:
        if self._streams_entries:
            return self._array if axes[0] == self._is_transposed else turned(self._array)
        if not self._is_transposed:
            return self._stored_along(axes, reading)
        stored = self._stored_along((len(self.shape) - 1 - axes[0],), reading)
        shape = first(self.shape, axes[0])
        return as_grid(_Transposed(shape=shape, dtype=stored.dtype, stored=stored), axes)

    def _stored_along(self, axes: tuple[int, ...], reading: Reading) -> Source:
        array = self._array
        if isinstance(array, Streamed):
            if axes[0] == 0:
                return as_grid(array, axes)
            array = array.whole
        return open_source(array, **(reading | Reading(sample_axis=axes)))

    def whole(self, reading: Reading) -> np.ndarray:
        require_memory(self.shape, self.dtype)
        if self.is_text:
            return self._array[...]
        return as_dense(read_rows(self.along((0,), reading), 0, self.shape[0])).reshape(self.shape)


@dataclass
class Variables:
    arrays: dict[str, Variable]
    unread: dict[str, str] = field(default_factory=dict)  # with the reasons
    usual_axes: tuple[int, ...] | None = (0,)  # of the samples, if the format has a custom
    from_matlab: bool = False  # which flattens arrays column by column
    reading: Reading = field(default_factory=Reading)

    def inventory(self, chosen: list[str] | None = None) -> str:
        shapes = [f"{name} ({times(self.arrays[name].shape)})" for name in chosen or self.arrays]
        reasons = [] if chosen else [f"{name} ({why})" for name, why in self.unread.items()]
        return listed(shapes + reasons) or "nothing"

    def named(self, wanted: str) -> list[str]:
        """The array of that name, or the members of that cell array."""
        if wanted in self.unread:
            raise InputError(f"{wanted} holds {self.unread[wanted]}")
        found = [name for name in self.arrays if str(wanted).lstrip("/") in (name, _cell_of(name))]
        if not found:
            raise InputError(f"there is no {wanted!r} in it, only {self.inventory()}")
        return found

    def samples(self, wanted: tuple[str, ...] | None, labels: object) -> list[str]:
        """The name of each view."""
        if wanted:
            return [name for one in wanted for name in self.named(one)]
        matrices = [
            name
            for name, array in self.arrays.items()
            if len(array.long_axes) > 1 and array.size and not array.is_text
        ]
        taken = [name for name in matrices if isinstance(labels, str) and labels == name]
        groups: dict[str, list[str]] = {}
        for name in sorted(set(matrices) - set(taken), key=names.natural_order):
            groups.setdefault(_family_of(name), []).append(name)
        if not groups:
            raise InputError(f"it holds no matrix of samples, only {self.inventory()}")
        likely = [group for key, group in groups.items() if not names.means_labels(_leaf(key))]
        usual = [group for key, group in groups.items() if names.means_samples(_leaf(key))]
        for choice in list(groups.values()), likely, usual:
            if len(choice) == 1:
                return choice[0]
        raise InputError(
            f"the samples could be {self.inventory(matrices)}: name one, or each view, with "
            + option("variable")
        )

    def labels(self, wanted: object, views: list[str]) -> tuple[str, np.ndarray] | None:
        """The labels' name and values: one for each sample, or a map for a cube."""
        if wanted == NONE:
            return None
        if wanted is not None:
            name = self.named(str(wanted))[0]
            return name, self.label_values(name)
        for name, why in self.unread.items():
            if names.means_labels(_leaf(name)):
                raise InputError(
                    f"{name} holds {why}; to go without, pass {option('labels', NONE)}"
                )
        shape = self.arrays[views[0]].shape
        others = [
            name
            for name, array in self.arrays.items()
            if name not in views and 0 < len(array.long_axes) < 3 and array.size
        ]
        called = [name for name in others if names.means_labels(_leaf(name))]
        called = [name for name in called if _parent(name) == _parent(views[0])] or called
        found = self._fitting(called, shape)
        if not found:
            unnamed = [name for name in others if not names.means_bookkeeping(_leaf(name))]
            unnamed = [name for name in unnamed if len(self.arrays[name].long_axes) < len(shape)]
            found = {k: v for k, v in self._fitting(unnamed, shape).items() if _repeats(v)}
        if len(found) > 1:
            raise InputError(
                f"the labels could be {listed(found)}: name them, or {NONE!r}, with "
                + option("labels")
            )
        if not found and (vectors := [n for n in called if not self.arrays[n].is_text]):
            raise InputError(
                f"{self.inventory(vectors)} is not one class for each sample of "
                f"{self.inventory(views[:1])}: name the labels, or {NONE!r}, with "
                + option("labels")
            )
        return next(iter(found.items()), None)

    def only_labels(self) -> str:
        """The array meant, in a file that was given as the labels."""
        long = [name for name, array in self.arrays.items() if array.long_axes]
        for choice in long, [name for name in long if names.means_labels(_leaf(name))]:
            if len(choice) == 1:
                return choice[0]
        raise InputError(f"it must hold one array of labels, but holds {self.inventory()}")

    def label_values(self, name: str) -> np.ndarray:
        """The values without axes of length one. A one-hot matrix gives the place of each 1."""
        values = np.atleast_1d(np.squeeze(self.arrays[name].whole(self.reading)))
        if values.ndim == 2 and values.dtype.kind in "biuf" and np.isin(values, (0, 1)).all():
            for axis in 1, 0:
                if (values.sum(axis) == 1).all():
                    return values.argmax(axis)
        return values

    def class_names(self, count: int) -> list[str]:
        """The lists of so many words that are called `class_names`, `target_names` or the like."""
        fitting = (k for k, array in self.arrays.items() if array.is_text and array.size == count)
        return [name for name in fitting if names.means_labels(_leaf(name).replace("names", ""))]

    def _fitting(self, candidates: list[str], shape: tuple[int, ...]) -> dict[str, np.ndarray]:
        """The different arrays of classes that have a value for each position along some axes."""
        found: dict[str, np.ndarray] = {}
        for name in candidates:
            if set(self.arrays[name].shape) & set(shape) - {1}:
                values = self.label_values(name)
                whole = values.dtype.kind != "f" or not (values % 1 > 0).any()
                fits = values.ndim < len(shape) and values.shape in combinations(shape, values.ndim)
                if whole and fits and not any(np.array_equal(values, v) for v in found.values()):
                    found[name] = values
        return found


def _repeats(values: np.ndarray) -> bool:
    return 1 < len(np.unique(values)) <= values.size / 2


def _cell_of(name: str) -> str:
    return re.sub(r"\{\d+\}$", "", name)


def _family_of(name: str) -> str:
    """X{1} and X{2} are views of one data set, and so are view1 and view2, or X1 and X2."""
    numbered = re.fullmatch(r"(?i)((?:.*[./])?(?:view|x|fea))_?\d+", name)
    return f"{numbered[1]}{{}}" if numbered else _cell_of(name)


def _parent(name: str) -> str:
    return _cell_of(name).removesuffix(_leaf(name))


def _leaf(name: str) -> str:
    return re.split(r"[./]", _cell_of(name))[-1]
