"""Labels, gathered as small codes and stored as the user wrote them."""

import re
import unicodedata
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from dasksub.conversion.names import natural_order
from dasksub.conversion.options import NONE, option
from dasksub.data.codes import factorize
from dasksub.errors import InputError
from dasksub.report import listed

# Not "None", which is often a class.
MISSING = ("", "NA", "N/A", "n/a", "#N/A", "NaN", "nan", "NULL", "null", "?")


class LabelCoder:
    """Whole numbers with -1 for an unlabelled sample, or else text with "" for one."""

    def __init__(self, origin: str, unlabelled: Any, gaps: Sequence[str]) -> None:
        self._origin, self._gaps = origin, gaps
        self._unlabelled = None if unlabelled is None else _tidy(unlabelled, gaps)
        self._code_of: dict[str | int | None, int] = {}
        self._parts: list[np.ndarray] = []

    def add(self, values: np.ndarray) -> None:
        codes, distinct = factorize(values, keep_missing=True)
        known = [self._code(value) for value in distinct]
        self._parts.append(np.array(known, np.int32)[codes].reshape(values.shape))

    def _code(self, value: Any) -> int:
        if isinstance(value, float | np.floating) and value % 1 > 0:
            raise InputError(
                f"the labels in {self._origin} include {value:g}, which is no class: pass "
                f"{option('labels')} with other labels, or {NONE!r}"
            )
        return self._code_of.setdefault(_tidy(value, self._gaps), len(self._code_of))

    @property
    def has_gaps(self) -> bool:
        return None in self._code_of or self._unlabelled is not None

    def refuse_case_variants(self) -> None:
        """Single letters are let be: in handwriting, a and A are two classes."""
        first: dict[str, str] = {}
        for name in (name for name in self._code_of if isinstance(name, str) and len(name) > 1):
            if (other := first.setdefault(name.casefold(), name)) != name:
                raise InputError(
                    f"the labels {other!r} and {name!r} differ only in letter case: spell them "
                    f"alike, or pass {option('case_sensitive', True)} if they are two classes"
                )

    def finish(self) -> tuple[np.ndarray, np.ndarray, str]:
        """Each sample's code, each code's label, and a description."""
        if self._unlabelled is not None and self._unlabelled not in self._code_of:
            raise InputError(f"unlabelled={self._unlabelled!r} is not a label in {self._origin}")
        codes = np.concatenate(self._parts)
        found = [None if value == self._unlabelled else value for value in self._code_of]
        named = [value for value in found if value is not None]
        # Where -1 is a class, a gap cannot be -1 too.
        if any(isinstance(value, str) for value in named) or {None, -1} <= set(found):
            table = np.array(["" if value is None else str(value) for value in found], object)
            classes: list[Any] = sorted(map(str, named), key=natural_order)
        else:
            table = np.array([-1 if value is None else value for value in found], np.int64)
            classes = sorted(named)
        text = f"{len(classes):,} class(es) from {self._origin}: {listed(classes)}"
        if None in found:
            blank = np.array([value is None for value in found])
            text += f"; {np.count_nonzero(blank[codes]):,} unlabelled"
        elif codes.ndim > 1 and 0 in classes:
            text += f"; if 0 is the background, pass {option('unlabelled', 0)}"
        return codes, table, text


def _tidy(value: Any, gaps: Sequence[str]) -> str | int | None:
    """3, 3.0 and " 3" are one label."""
    if pd.isna(value):
        return None
    text = value.decode() if isinstance(value, bytes) else str(value)
    text = " ".join(unicodedata.normalize("NFC", text).split())
    if whole := re.fullmatch(r"([-+]?(?:0|[1-9][0-9]{0,17}))(?:[.,]0*)?", text):
        return int(whole[1])
    # As numpy.savetxt and MATLAB write whole numbers.
    if re.fullmatch(r"-?[0-9]\.[0-9]+[eE]\+0+[0-9]?", text) and float(text).is_integer():
        return int(float(text))
    return None if text in gaps else text
