"""Which of a table's columns are features, labels and ids, judged from its first rows."""

import re
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np

from dasksub.conversion import names
from dasksub.conversion.options import NONE, Options, option, position
from dasksub.errors import InputError
from dasksub.report import listed

# Whole numbers with more values than this are never taken for classes unasked.
MAX_CLASSES = 100
# Whole numbers that repeat stand out if the typical column takes this many times more values.
STANDOUT_RATIO = 2.5
# In fewer rows than this, values are all different by chance.
MIN_ROWS_FOR_IDS = 30
_DATE = re.compile(r"(\d{4}([-/])\d\d?\2\d\d?|\d\d?([-/.])\d\d?\3\d{4})($|[ T])")


@dataclass(frozen=True, eq=False)
class Field:
    """A column of a table."""

    at: int
    name: str | None  # None without a header
    head: np.ndarray  # the first values that are not missing: float64, bool, or objects for text
    is_index: bool = False  # whether the source itself says that it names the samples

    def __str__(self) -> str:
        return f"column {self.name!r}" if self.name else f"column {self.at}"

    @property
    def is_text(self) -> bool:
        return self.head.dtype == object

    @property
    def is_boolean(self) -> bool:
        return self.head.dtype == bool

    @cached_property
    def is_whole(self) -> bool:
        return self.head.dtype == float and bool((self.head == np.round(self.head)).all())

    @property
    def is_fractions(self) -> bool:
        return self.head.dtype == float and not self.is_whole

    @property
    def is_dates(self) -> bool:
        return self.is_text and all(_DATE.match(str(value)) for value in self.head[:20])

    @property
    def counts_rows(self) -> bool:
        if not self.is_whole or len(self.head) < (MIN_ROWS_FOR_IDS if self.at else 3):
            return False
        return self.head[0] in (0, 1) and np.ptp(self.head - np.arange(len(self.head))) == 0

    @cached_property
    def distinct(self) -> int:
        return len(set(self.head.tolist()))

    def as_option(self, name: str) -> str:
        return option(name, self.name or self.at)


@dataclass
class Roles:
    features: list[Field]
    label: Field | None = None
    ids: Field | None = None
    ignored: list[Field] = field(default_factory=list)
    kept: list[Field] = field(default_factory=list)
    counter: Field | None = None  # a column that is no feature only because it counts the rows
    facts: dict[str, str] = field(default_factory=dict)


def assign(columns: list[Field], options: Options, is_all: bool, vectors: bool = False) -> Roles:
    """Give each column a role. `is_all` says whether their heads are the whole table.

    With `vectors`, columns of lists hold the features, and these are only those beside them.
    """
    ignored = [find(columns, key) for key in options.ignore or ()]
    kept = [find(columns, key) for key in options.keep or ()]
    label = None if options.label_key is None else find(columns, options.label_key)
    ids = None if options.ids in (None, NONE) else find(columns, options.ids)
    roles = Roles([], label, ids, ignored, kept)
    left = [f"{column} (as asked)" for column in ignored]
    left += [
        f"{c} (no plain values)" for c in columns if not len(c.head) and c.name and not vectors
    ]
    free = [c for c in columns if len(c.head) and c not in (*ignored, *kept, label, ids)]

    if options.wants_labels:
        roles.label = _named_labels(free, options, vectors) or label
        free = [column for column in free if column is not roles.label]
    if options.ids != NONE:
        found = sorted(filter(_identifies, free), key=lambda c: not names.means_ids(c.name or ""))
        roles.counter = next((c for c in free if c.counts_rows and c not in found), None)
        found += [roles.counter] if roles.counter else []
        free = [column for column in free if column not in found]
        if found and not ids:
            roles.ids = found.pop(0)
        left += [f"{column} (ids or dates)" for column in found]
        # Spreadsheets may save dates as counts of days.
        for column in () if vectors else free:
            if not column.is_text and names.means_dates(column.name or ""):
                raise feature_or_not(column, "dates, by its name")
    if options.labels is None and not roles.label and (label := _evident_labels(free, is_all)):
        roles.label, free = label, [column for column in free if column is not label]
        if not label.is_text:
            advice = f"if it is a feature, pass {option('labels', NONE)}"
            roles.facts["guessed"] = f"{label} holds classes; {advice}"

    free = sorted({*free, *kept}, key=lambda column: column.at)
    roles.features = [column for column in free if not column.is_text and not vectors]
    left += [f"{c} (text)" if c.is_text else str(c) for c in free if c.is_text or vectors]
    if roles.ids:
        hint = f"; if it is a feature, pass {roles.ids.as_option('keep')}"
        roles.facts["ids"] = f"{roles.ids}{'' if ids or roles.ids.is_text else hint}"
    if left:
        roles.facts["left out"] = listed(left)
    return roles


def find(columns: list[Field], key: Any) -> Field:
    """By name, in any letter case, or else by position from 0."""
    text = str(key).strip().casefold() if isinstance(key, str) else None
    found = [column for column in columns if column.name == key]
    found = found or [c for c in columns if c.name and c.name.casefold() == text]
    if len(found) > 1:
        raise InputError(f"columns {listed(c.at for c in found)} are all {key!r}: give the number")
    if found:
        return found[0]
    # pandas puts its index after the columns.
    if (at := position(key, sum(not column.is_index for column in columns))) is not None:
        return columns[at]
    known = listed(column.name for column in columns if column.name)
    raise InputError(
        f"there is no column or file {key!r}; the columns are 0 to {len(columns) - 1}"
        + (f": {known}" if known else "")
    )


def _named_labels(free: list[Field], options: Options, vectors: bool) -> Field | None:
    titles = names.label_names([column.name or "" for column in free])
    found = [column for column in free if column.name in titles]
    if options.labels is None and len(found) > 1:
        raise which(found)
    for column in () if vectors else found:
        if column.is_fractions or not (options.labels is None or column.is_text):
            why = "fractions, not classes" if column.is_fractions else "other labels, by its name"
            raise feature_or_not(column, why)
    return found[0] if found and options.labels is None else None


def feature_or_not(column: Field, content: str) -> InputError:
    return InputError(
        f"{column} holds {content}: pass {column.as_option('ignore')} to drop it, or "
        f"{column.as_option('keep')} to keep it as a feature"
    )


def _identifies(column: Field) -> bool:
    if column.is_index or column.is_dates:
        return True
    if column.is_fractions or column.is_boolean:
        return names.words(column.name or "")[-1:] == ["id"]  # an "index" may be a measure
    named = names.means_ids(column.name or "") or (column.at, column.name) == (0, "")
    return named or (column.is_text and column.distinct == len(column.head) > 1)


def _evident_labels(free: list[Field], is_all: bool) -> Field | None:
    """The one column of text or, with no header, a first or last one that is unlike the rest."""
    n_rows = max((len(column.head) for column in free), default=0)
    texts = [column for column in free if column.is_text and 2 * len(column.head) >= n_rows]
    ends = [free[-1], free[0]] if len(free) > 1 else []
    odd = standing_out([column for column in ends if column.distinct > 1], free)
    # Words that seldom repeat are more likely notes, or numbers with a unit.
    scattered = any(2 * c.distinct > len(c.head) >= MIN_ROWS_FOR_IDS for c in texts)
    if len(texts) > 1 or scattered or (texts and odd and texts[0].name is None):
        raise which(texts + odd)
    if texts or (len(odd) == 1 and odd[0].name is None and odd[0].distinct <= MAX_CLASSES):
        return (texts or odd)[0]
    # A table sorted by class shows a single class in its first rows.
    odd = odd if is_all else standing_out(ends, free)
    alike = [
        c
        for c in ends
        if _is_classes(c) and 1 < c.distinct <= MAX_CLASSES and (odd or c.name is None)
    ]
    if odd or alike:
        raise which(list(dict.fromkeys(alike + odd)))
    return None


def _is_classes(column: Field) -> bool:
    return column.is_whole and column.distinct <= len(column.head) / 2


def standing_out(these: list[Field], among: list[Field]) -> list[Field]:
    if not (found := list(filter(_is_classes, these))):
        return []
    probes = among[:: -(-len(among) // 200)]
    variety = sorted(np.inf if c.is_fractions else c.distinct for c in probes)[len(probes) // 2]
    return [column for column in found if variety >= STANDOUT_RATIO * column.distinct]


def which(candidates: list[Field]) -> InputError:
    return InputError(
        f"{' or '.join(map(str, candidates[:4]))} may hold the labels: pass "
        f"{candidates[0].as_option('labels')} if so, {candidates[0].as_option('ignore')} to drop "
        f"it, or {option('labels', NONE)} if there are none"
    )
