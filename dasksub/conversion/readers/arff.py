"""Weka's ARFF, dense or sparse."""

import itertools
from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path

from dasksub.conversion.contents import Contents
from dasksub.conversion.names import label_names
from dasksub.conversion.options import Options
from dasksub.conversion.readers.files import open_text
from dasksub.conversion.readers.layout import is_number
from dasksub.conversion.tables import pa, typed_contents
from dasksub.extras import needing

with needing("convert", "reading ARFF"):
    import arff

_BATCH_VALUES = 1 << 20


def read_arff(path: Path, options: Options, stack: ExitStack) -> Contents:
    file = stack.enter_context(open_text(path, options.encoding))
    loaded = arff.load(file, return_type=arff.DENSE_GEN)
    names, kinds = zip(*loaded["attributes"], strict=True)
    # Weka takes the last attribute for the class.
    by_place = options.labels is None and isinstance(kinds[-1], list) and not label_names(names)
    options = replace(options, encoding=None, labels=names[-1] if by_place else options.labels)

    def column(values: tuple, kind: str | list[str]) -> pa.Array:
        if isinstance(kind, list) and all(map(is_number, kind)):
            return pa.array(values, pa.string()).cast(pa.float64())
        is_text = kind == "STRING" or isinstance(kind, list)
        return pa.array(values, pa.string() if is_text else pa.float64())

    def tables() -> Iterator[pa.RecordBatch]:
        while rows := list(itertools.islice(loaded["data"], 50 + _BATCH_VALUES // len(names))):
            yield pa.record_batch(
                list(map(column, zip(*rows, strict=True), kinds, strict=True)), names
            )

    return typed_contents(tables(), None, options, "ARFF")
