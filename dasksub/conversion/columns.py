"""Which of a table's columns are features, labels and ids, judged from its first rows."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np

from dasksub.conversion import names
from dasksub.conversion.request import NONE, Request, option
from dasksub.errors import InputError
from dasksub.report import listed

# Whole numbers look like classes if they take at most this many values,
MAX_CLASSES = 100
# and stand out if the typical other column takes this many times more.
STANDOUT_RATIO = 2.5
# In fewer rows than this, whole numbers are all different by chance.
MIN_ROWS_FOR_IDS = 30
# Serial numbers span this many times the range of whole features.
SERIAL_RANGE = 10
# A class of fewer rows may have a value to itself by chance.
MIN_ROWS_FOR_A_CODE = 5
_DATE = re.compile(r"(\d{4}([-/])\d\d?\2\d\d?|\d\d?([-/.])\d\d?\3\d{4})($|[ T])")


@dataclass(frozen=True)
class Column:
    at: int
    name: str | None  # None without a header
    head: np.ndarray  # the first values that are not missing: float64, or objects for text
    noun: str = "column"  # a row, if the samples are columns
    is_index: bool = False  # whether the file itself says that it names the samples

    def __str__(self) -> str:
        return f"{self.noun} {self.name!r}" if self.name else f"{self.noun} {self.at}"

    @property
    def is_text(self) -> bool:
        return self.head.dtype == object

    @cached_property
    def is_whole(self) -> bool:
        return not self.is_text and bool((self.head == np.round(self.head)).all())

    @property
    def is_dates(self) -> bool:
        return self.is_text and all(_DATE.match(str(value)) for value in self.head[:20])

    @cached_property
    def distinct(self) -> int:
        return len(set(self.head.tolist()))

    def as_option(self, name: str) -> str:
        return option(name, self.name or self.at)


@dataclass
class Roles:
    features: list[Column]
    label: Column | None = None
    ids: Column | None = None
    ignored: frozenset[int] = frozenset()
    label_origin: str = ""
    facts: dict[str, str] = field(default_factory=dict)


def assign(
    columns: list[Column], request: Request, is_all: bool, beside_vectors: Sequence[str] = ()
) -> Roles:
    """Give each column a role. `is_all` says whether their heads are the whole table.

    `beside_vectors` names the columns of lists, if those hold the features.
    """
    ignored = [_find(columns, key) for key in request.ignore or ()]
    labels_open = request.labels is None
    label = None if request.labels_given else _find_unless_none(columns, request.labels)
    ids = _find_unless_none(columns, request.ids)
    left = [f"{column} (as asked)" for column in ignored]
    blank = [c for c in columns if not len(c.head) and c.name and c.name not in beside_vectors]
    left += [f"{column} (no plain values)" for column in blank]
    taken = {column.at for column in (*ignored, label, ids) if column}
    free = [column for column in columns if len(column.head) and column.at not in taken]
    roles = Roles([], label, ids, frozenset(column.at for column in ignored))

    if labels_open:
        roles.label = _named_labels(free)
        free = [column for column in free if column is not roles.label]
    elif label or request.labels_given:
        rivals = _label_names(free)
        left += [f"{column} (other labels)" for column in rivals]
        free = [column for column in free if all(column is not rival for rival in rivals)]
    if request.ids != NONE:
        found = _id_columns(free, guess_serials=not ids)
        taken = {column.at for column in found}
        free = [column for column in free if column.at not in taken]
        if found and not ids:
            roles.ids = found.pop(0)
        left += [f"{column} (ids or dates)" for column in found]
    roles.label_origin = str(roles.label)
    if labels_open and not roles.label and (label := _evident_labels(free, is_all)):
        roles.label, roles.label_origin = label, str(label)
        free = [column for column in free if column is not label]
        if not label.is_text:
            roles.facts["guessed"] = (
                f"{label} holds classes; if it is a feature, pass {option('labels', NONE)}"
            )

    roles.features = [column for column in free if not column.is_text and not beside_vectors]
    left += [f"{c} (text)" if c.is_text else str(c) for c in free if c.is_text or beside_vectors]
    if roles.ids:
        asked = ids or roles.ids.is_text
        hint = "" if asked else f"; if it is a feature, pass {option('ids', NONE)}"
        roles.facts["ids"] = f"{roles.ids}{hint}"
    if left:
        roles.facts["left out"] = listed(left)
    if roles.label and request.ids != NONE:
        refuse_recoded_labels(roles.features, roles.label.head)
    roles.facts |= doubts(roles.features, unlabelled=labels_open and not roles.label)
    return roles


def refuse_hidden_labels(columns: list[Column]) -> dict[str, str]:
    """For a bare matrix, whose first or last column may be classes. Gives any lesser doubts."""
    if found := _standing_out(_ends(columns), columns, is_all=True) or _lone_repeats(columns):
        raise _which(found)
    return doubts(columns, unlabelled=True)


def refuse_recoded_labels(features: list[Column], labels: np.ndarray) -> None:
    """A feature with one value for each class, and one class for each value, gives them away."""
    classes = labels.tolist()
    sizes = Counter(classes)
    if len(classes) < MIN_ROWS_FOR_IDS or sum(n >= MIN_ROWS_FOR_A_CODE for n in sizes.values()) < 2:
        return
    for column in features:
        alike = column.is_whole and (len(column.head), column.distinct) == (len(labels), len(sizes))
        if alike and len(set(zip(column.head.tolist(), classes, strict=True))) == len(sizes):
            raise InputError(
                f"{column} may be the labels again, with one value for each class in the "
                f"{len(labels):,} rows examined: pass {column.as_option('ignore')} to drop it, or "
                f"{option('ids', NONE)} to keep it"
            )


def is_counter(values: np.ndarray) -> bool:
    return len(values) > 2 and values[0] % 1 == 0 and bool((np.diff(values) == 1).all())


def doubts(features: list[Column], unlabelled: bool) -> dict[str, str]:
    """A line of the summary for the features that may be labels or ids after all."""
    suspects = _standing_out(features, features, is_all=True) + _whole_among_fractions(features)
    suspects += _lone_uniques(features)
    if unlabelled and len(features) > 1:
        suspects += _class_like_ends(features)
    if not suspects:
        return {}
    named = listed(dict.fromkeys(map(str, suspects)), 4)
    advice = f"if they are labels or ids, see {option('labels')} and {option('ignore')}"
    return {"check": f"the whole numbers of {named} are features; {advice}"}


def _find(columns: list[Column], key: Any) -> Column:
    """By name, in any letter case, or else by position from 0."""
    text = str(key).strip()
    exact = [column for column in columns if column.name == key]
    found = exact or [c for c in columns if isinstance(key, str) and _same(c.name, text)]
    if len(found) > 1:
        raise InputError(f"columns {listed(c.at for c in found)} are all {key!r}: give the number")
    if found:
        return found[0]
    if text.removeprefix("-").isdecimal() and -len(columns) <= int(text) < len(columns):
        return columns[int(text)]
    known = listed(column.name for column in columns if column.name)
    raise InputError(
        f"there is no column or file {key!r}; the columns are 0 to {len(columns) - 1}"
        + (f": {known}" if known else "")
    )


def _same(name: str | None, text: str) -> bool:
    return name is not None and name.casefold() == text.casefold()


def _find_unless_none(columns: list[Column], key: Any) -> Column | None:
    return None if key in (None, NONE) else _find(columns, key)


def _label_names(free: list[Column]) -> list[Column]:
    found = names.label_names([column.name or "" for column in free])
    return [column for column in free if column.name in found]


def _named_labels(free: list[Column]) -> Column | None:
    found = _label_names(free)
    if len(found) > 1:
        raise _which(found)
    if found and not found[0].is_text and not found[0].is_whole:
        raise InputError(
            f"{found[0]} holds fractions, not classes: pass {found[0].as_option('ignore')} to "
            f"drop it, or {option('labels', NONE)} to keep it as a feature"
        )
    return found[0] if found else None


def _id_columns(free: list[Column], guess_serials: bool) -> list[Column]:
    """Those that are named as ids come first."""
    found = [column for column in free if _identifies(column, free)]
    named = [column for column in found if names.means_ids(column.name or "")]
    guessing = guess_serials and free and all(column.is_text for column in named)
    if guessing and _starts_with_serials(free) and not _identifies(free[0], free):
        if named:
            raise InputError(
                f"{free[0]} may hold serial numbers: pass {free[0].as_option('ignore')} to drop "
                f"it, or {named[0].as_option('ids')} to keep it as a feature"
            )
        found.insert(0, free[0])
    return sorted(found, key=lambda column: not names.means_ids(column.name or ""))


def _identifies(column: Column, free: list[Column]) -> bool:
    first, n, name = column is free[0], len(column.head), column.name or ""
    if column.is_index or column.is_dates or names.means_dates(name):
        return True
    if not column.is_text and not column.is_whole:
        return names.words(name)[-1:] == ["id"]
    if names.means_ids(name) or (first and column.name == ""):
        return True
    if column.is_text:
        return column.distinct == n > 1
    return (first or n >= MIN_ROWS_FOR_IDS) and is_counter(column.head)


def _starts_with_serials(free: list[Column]) -> bool:
    """A first column of serial numbers, unless the other columns are whole and as varied."""
    column, n = free[0], len(free[0].head)
    if not column.is_whole or n < MIN_ROWS_FOR_IDS or column.distinct < 0.9 * n:
        return False
    varied = (0.8 if column.distinct == n else 0.5) * n
    whole = (other for other in free[1:4] if other.is_whole and other.distinct > varied)
    return not any(SERIAL_RANGE * np.ptp(other.head) > np.ptp(column.head) for other in whole)


def _evident_labels(free: list[Column], is_all: bool) -> Column | None:
    """The one column of text, or a first or last column that is unlike the rest."""
    n_rows = max((len(column.head) for column in free), default=0)
    texts = [column for column in free if column.is_text and 2 * len(column.head) >= n_rows]
    # Words that seldom repeat are more likely notes, or numbers with a unit.
    scattered = any(2 * c.distinct > len(c.head) >= MIN_ROWS_FOR_IDS for c in texts)
    if len(texts) > 1 or scattered:
        raise _which(texts)
    if len(free) < 2:
        return next(iter(texts), None)
    ends = _ends(free)
    varied = _standing_out(ends, free, is_all=True)
    if texts and varied and texts[0].name is None:
        raise _which(texts + varied)
    if texts:
        return texts[0]
    if len(varied) == 1 and varied[0].name is None:
        return varied[0]
    # A table sorted by class shows a single class in its first rows.
    classes, constant = _class_like_ends(free), _standing_out(ends, free, is_all)
    doubted = [column for column in classes if constant or column.name is None] + constant
    if suspects := varied or doubted or _lone_repeats(free):
        raise _which(list({column.at: column for column in suspects}.values()))
    return None


def _ends(columns: list[Column]) -> list[Column]:
    return [columns[-1], columns[0]]


def _class_like_ends(columns: list[Column]) -> list[Column]:
    return [column for column in _ends(columns) if _is_classes(column, is_all=True)]


def _whole_among_fractions(columns: list[Column]) -> list[Column]:
    whole = [column for column in columns if column.is_whole and column.distinct > 1]
    fractions = sum(not (column.is_whole or column.is_text) for column in columns)
    return whole if len(whole) < fractions else []


def _lone_uniques(columns: list[Column]) -> list[Column]:
    """The few columns of whole numbers that never repeat."""
    found = [c for c in columns if c.is_whole and c.distinct == len(c.head) >= MIN_ROWS_FOR_IDS]
    return found if len(found) <= 4 and 2 * len(found) < len(columns) else []


def _lone_repeats(columns: list[Column]) -> list[Column]:
    """The one column of whole numbers, if it is at an end and repeats: many classes, or people."""
    whole = _whole_among_fractions(columns)
    at_an_end = len(whole) == 1 and any(whole[0] is end for end in _ends(columns))
    return whole if at_an_end and 2 * whole[0].distinct <= len(whole[0].head) else []


def _is_classes(column: Column, is_all: bool) -> bool:
    return column.is_whole and is_all < column.distinct <= min(MAX_CLASSES, len(column.head) / 2)


def _standing_out(these: Sequence[Column], among: list[Column], is_all: bool) -> list[Column]:
    found = [column for column in these if _is_classes(column, is_all)]
    if not found:
        return []
    # Columns of fractions count as endlessly varied.
    probes = among[:: -(-len(among) // 200)]
    variety = sorted(c.distinct if c.is_whole else np.inf for c in probes)[len(probes) // 2]
    found = [column for column in found if variety >= STANDOUT_RATIO * column.distinct]
    # Where there are many such columns, as at the edges of images, none stands out.
    return found if len(found) <= 4 else []


def _which(candidates: list[Column]) -> InputError:
    return InputError(
        f"{' or '.join(map(str, candidates[:4]))} may hold the labels: pass "
        f"{candidates[0].as_option('labels')} if so, {candidates[0].as_option('ignore')} to drop "
        f"it, or {option('labels', NONE)} if there are none"
    )
