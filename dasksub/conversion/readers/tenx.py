"""10x Genomics' matrices of genes by cells: Matrix Market with two lists of names, and HDF5."""

import csv
import re
from collections import Counter
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from dasksub.conversion.contents import Contents
from dasksub.conversion.options import Options, option
from dasksub.conversion.readers.annotated import named_contents, stored_matrix
from dasksub.conversion.readers.files import open_text
from dasksub.conversion.variables import Variable
from dasksub.errors import InputError
from dasksub.report import listed, times

_MEMBERS = {"barcodes", "data", "indices", "indptr", "shape"}


def matrices_in(folder: Path) -> list[Path]:
    """One for each name, where a file lies beside its compressed copy."""
    found = sorted(folder.glob("[!.]*.mtx*"), reverse=True)
    return sorted({path.name.partition(".mtx")[0]: path for path in found}.values())


def files_at(path: Path) -> tuple[Path, list[Path]]:
    """The matrix and, if they are there, its barcodes and features, which are named like it."""
    matrix, *others = (matrices_in(path) if path.is_dir() else []) or [path]
    if others:
        names = listed(file.name for file in (matrix, *others))
        raise InputError(f"it holds several matrices, so give one of them: {names}")
    if "matrix" not in (stem := matrix.name.partition(".mtx")[0]) and matrix == path:
        return matrix, []
    before, _, after = map(re.escape, stem.rpartition("matrix") if "matrix" in stem else [""] * 3)
    files, beside = sorted(matrix.parent.iterdir()), []
    for kind in "barcodes", "features|genes":
        pattern = rf"{before}({kind}){after}\.(tsv|txt)(\.gz|\.bz2|\.xz)?"
        beside += [file for file in files if re.fullmatch(pattern, file.name, re.IGNORECASE)][:1]
    if len(beside) < 2 and matrix != path:
        raise InputError(
            f"it needs barcodes.tsv and features.tsv beside {matrix.name}; to go without the "
            "names, convert that file alone"
        )
    return matrix, beside if len(beside) == 2 else []


def read_folder(matrix: Variable, name: str, beside: list[Path], options: Options) -> Contents:
    def rows_in(path: Path) -> list[list[str]]:
        with open_text(path, options.encoding) as file:
            rows = ([cell.strip() for cell in row] for row in csv.reader(file, delimiter="\t"))
            found = list(filter(any, rows))
        if found and all(len(row) == 1 and re.search("[,; ]", row[0]) for row in found):
            raise InputError(f"{path.name} must have tabs between its columns: {found[0][0]!r}")
        return found

    barcodes, features = map(rows_in, beside)
    # A feature's line is its id, symbol and type, or only a name.
    symbols = [row[min(1, len(row) - 1)] for row in features]
    kinds = [row[2] for row in features if len(row) > 2]
    read = f"10x: {listed([name, *(path.name for path in beside)])}"
    options = replace(options, encoding=None)
    return _contents(matrix, [row[0] for row in barcodes], symbols, kinds, read, options)


def genomes_in(file: Any) -> list[str]:
    """The matrices of a 10x HDF5 file. Before Cell Ranger 3 there was one for each genome."""
    return [name for name, node in file.items() if hasattr(node, "keys") and set(node) >= _MEMBERS]


def read_genome(file: Any, options: Options) -> Contents:
    name, *others = options.variable or genomes_in(file)
    if others or name not in genomes_in(file):
        raise InputError(f"name one of {listed(genomes_in(file))} with {option('variable')}")
    group = file[name]

    def words(*keys: str) -> list[str]:
        return next((group[key].asstr("utf-8")[:].tolist() for key in keys if key in group), [])

    matrix = stored_matrix(group, "csc", group["shape"][:], bool(options.allow_missing_chunks))
    names = words("barcodes"), words("features/name", "gene_names"), words("features/feature_type")
    return _contents(matrix, *names, f"10x HDF5: {name}", replace(options, variable=None))


def _contents(
    matrix: Variable,
    ids: list[str],
    names: list[str],
    kinds: list[str],
    read: str,
    options: Options,
) -> Contents:
    options.allow_only("10x's files", "sample_axis", "ignore", "keep", "allow_missing_chunks")
    shape = len(names), len(ids)
    if shape not in (matrix.shape, matrix.shape[::-1]):
        has_header = 1 in np.subtract.outer(shape, matrix.shape)
        raise InputError(
            f"the matrix is {times(matrix.shape)}, but there are {len(names)} features and "
            f"{len(ids)} barcodes" + ": if a list has a header, delete it" * has_header
        )
    facts = {"read": read}
    if len(counts := Counter(kinds)) > 1:
        facts["feature types"] = listed(f"{kind} ({count:,})" for kind, count in counts.items())
    # Genes are matched by name, and a few symbols repeat. These are scanpy's names for them.
    repeats = pd.Series(names).groupby(np.array(names)).cumcount()
    names = [f"{name}-{at}" if at else name for name, at in zip(names, repeats, strict=True)]
    axis = int(shape == matrix.shape)
    indexes = (names, ids) if axis else (ids, names)
    return named_contents(matrix, [*indexes], axis, options, facts)
