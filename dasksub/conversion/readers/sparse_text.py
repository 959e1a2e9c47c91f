"""The text formats of sparse matrices: Matrix Market and LIBSVM."""

import bisect
import io
import itertools
import re
import reprlib
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path

import numpy as np
import scipy.io

from dasksub.conversion.arrays import array_contents
from dasksub.conversion.contents import Contents
from dasksub.conversion.entries import Piece, Spilled, scattered, scratch_file
from dasksub.conversion.limits import MAX_SPARSE_LENGTH
from dasksub.conversion.options import Options
from dasksub.conversion.readers import tenx
from dasksub.conversion.readers.files import open_text
from dasksub.conversion.variables import Variable, Variables
from dasksub.errors import InputError
from dasksub.report import times

_BLOCK_CHARACTERS = 4 << 20
# No compressed file holds more entries than this in each of its bytes.
_ENTRIES_PER_BYTE = 1000
_BANNER = re.compile(
    r"\s*%+MatrixMarket\s+matrix\s+(coordinate|array)\s+(real|double|integer|pattern)\s+"
    r"(general|symmetric|skew-symmetric)\s*",
    re.IGNORECASE,
)
_SAMPLE = re.compile(r"\s*([^\s:]+)(?:\s+qid:\S+)?((?:\s+\d+:[^\s:]+)*+)\s*")


def read_matrix_market(path: Path, options: Options, stack: ExitStack) -> Contents:
    file, beside = tenx.files_at(path)
    matrix = _open_matrix_market(file, options.encoding)
    if beside:
        return tenx.read_folder(matrix, file.name, beside, options)
    found = Variables({path.stem: matrix}, usual_axes=None)
    return array_contents(found, replace(options, encoding=None, variable=path.stem))


def _open_matrix_market(path: Path, encoding: str | None) -> Variable:
    with open_text(path, encoding) as file:
        lines = ((at, line) for at, line in enumerate(file, 1) if line.strip())
        if not (banner := _BANNER.fullmatch(next(lines, (0, ""))[1])):
            raise InputError("its first line is not Matrix Market's for a matrix of real numbers")
        layout, field, symmetry = map(str.lower, banner.groups())
        head, sizes = next((pair for pair in lines if pair[1].lstrip()[0] != "%"), (2, ""))
        if not re.fullmatch(rf"(\s*\d+\b){{{2 + (layout != 'array')}}}\s*", sizes):
            raise InputError(f"line {head} must give the matrix's size, not {_shown(sizes)}")
        height, width, *declared = map(int, sizes.split())
        shape, count = (height, width), declared[0] if declared else height * width
        most = _ENTRIES_PER_BYTE * path.stat().st_size
        if not 0 < count <= most or (symmetry != "general" and height != width):
            raise InputError(f"it is empty, damaged or cut short: it declares {count:,} values")
        if layout == "array":
            # SciPy's parser runs past the end of a line that has no line break, or has a NUL in it.
            if "\0" in (text := f"{banner[0]}{sizes}{file.read()}\n"):
                raise InputError("it is damaged: it holds bytes that are not text")
            return Variable(scipy.io.mmread(io.BytesIO(text.encode()), spmatrix=False))
    dtype = np.dtype(np.int64 if field == "integer" else float)

    def pieces() -> Iterator[Piece]:
        done = 0
        for piece in _parsed(path, encoding, head, lambda lines: _entries(lines, shape, field)):
            done += len(piece[0])
            yield piece
            if symmetry != "general":
                rows, columns, values = (part[piece[0] != piece[1]] for part in piece)
                yield columns, rows, values if symmetry == "symmetric" else -values
        if done != count:
            raise InputError(f"it is damaged or cut short: it has {done:,} of {count:,} entries")

    return Variable(scattered(pieces, shape, dtype, count))


def _entries(lines: list[str], shape: tuple[int, int], field: str) -> Piece:
    # R writes some whole numbers as 1e+05, and a line of ones sets the number of columns.
    ones = "1 1" if field == "pattern" else "1 1 1"
    try:
        table = np.loadtxt([ones, *lines], comments="%", ndmin=2)[1:]
    except ValueError:
        raise ValueError("is not a row, a column" + " and a value" * (field != "pattern")) from None
    places, whole = table[:, :2], table[:, : 2 + (field == "integer")]
    if not ((abs(whole) <= 2**53) & (whole == whole.round())).all():
        raise ValueError(f"must be whole numbers in a matrix of the type {field}")
    if ((places < 1) | (places > shape)).any():
        raise ValueError(f"is out of bounds for {times(shape)}, counting from 1")
    rows, columns = places.T.astype(np.int32) - 1
    return rows, columns, np.ones(len(rows)) if field == "pattern" else table[:, 2]


def read_libsvm(path: Path, options: Options, stack: ExitStack) -> Contents:
    """The width, and whether indices start at 0 or 1, are known only at the end."""
    labels, first = [np.zeros(0)], 1

    def pieces() -> Iterator[Piece]:
        nonlocal first
        for y, (rows, columns, values) in _parsed(path, options.encoding, 0, _samples):
            first = int(columns.min(initial=first))
            yield rows + sum(map(len, labels)), columns, values
            labels.append(y)

    X = Spilled.of(pieces(), np.dtype(float), stack.enter_context(scratch_file(options.out)))
    y = np.concatenate(labels)
    X = replace(X, shape=(len(y), max(X.shape[1] - first, 0)), first_column=first)
    found = Variables({"X": Variable(X), "y": Variable(y)})
    label, axis = "y" if options.labels is None else options.labels, options.sample_axis or 0
    options = replace(options, encoding=None, variable="X", labels=label, sample_axis=axis)
    contents = array_contents(found, options)
    contents.facts["read"] = f"LIBSVM, with indices from {first}"
    contents.facts["orientation"] = contents.facts["orientation"].partition(",")[0]
    return contents


def _samples(lines: list[str]) -> tuple[np.ndarray, Piece]:
    texts = filter(str.strip, (line.partition("#")[0] for line in lines))
    try:
        parts = [_SAMPLE.fullmatch(text).groups() for text in texts]  # type: ignore[union-attr]
        labels = np.array([label for label, _ in parts], float)
        numbers = np.array("".join(pairs for _, pairs in parts).replace(":", " ").split(), float)
    except AttributeError, ValueError:
        raise ValueError("is not one number as a label, and pairs such as 7:0.5") from None
    if numbers[::2].max(initial=0) >= MAX_SPARSE_LENGTH:
        raise ValueError(f"has an index out of bounds: they must be under {MAX_SPARSE_LENGTH:,}")
    rows = np.repeat(np.arange(len(parts)), [pairs.count(":") for _, pairs in parts])
    return labels, (rows, numbers[::2].astype(np.int32), numbers[1::2])


def _parsed[T](
    path: Path, encoding: str | None, skipped: int, parse: Callable[[list[str]], T]
) -> Iterator[T]:
    """Each block of lines, parsed. An error names the first line that `parse` refuses."""

    def error_in(count: int) -> str:
        try:
            parse(lines[:count])
        except ValueError as error:
            return str(error)
        return ""

    with open_text(path, encoding) as file:
        done = len(list(itertools.islice(iter(file.readline, ""), skipped)))
        while lines := file.readlines(_BLOCK_CHARACTERS):
            try:
                block = parse(lines)
            except ValueError:
                at = bisect.bisect(range(len(lines)), False, key=lambda n: bool(error_in(n)))
                shown = _shown(lines[at - 1])
                raise InputError(f"line {done + at}, {shown}, {error_in(at)}") from None
            done += len(lines)
            yield block


def _shown(line: str) -> str:
    return reprlib.repr(line.strip())
