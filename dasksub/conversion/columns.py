"""Which of a table's columns are features, labels and ids, judged from its first rows."""

from collections.abc import Sequence
from dataclasses import dataclass, field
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


@dataclass(frozen=True)
class Column:
    at: int
    name: str | None  # None without a header
    head: np.ndarray  # the first values that are not missing: float64, or objects for text

    def __str__(self) -> str:
        return f"column {self.name!r}" if self.name else f"column {self.at}"

    @property
    def is_text(self) -> bool:
        return self.head.dtype == object

    @property
    def is_whole(self) -> bool:
        return not self.is_text and bool((self.head == np.round(self.head)).all())

    @property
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
        found = [column for column in free if _identifies(column, free)]
        found.sort(key=lambda column: not names.means_ids(column.name or ""))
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
    if suspects := _standing_out(roles.features, roles.features, is_all=True):
        roles.facts["few values"] = (
            f"{listed(suspects, 4)}, kept among the features; see {option('labels')} and "
            + option("ignore")
        )
    whole = [column for column in roles.features if column.is_whole]
    serial = [c for c in whole if c.distinct == len(c.head) >= MIN_ROWS_FOR_IDS]
    if serial and 2 * len(whole) < len(roles.features):
        roles.facts["all different"] = (
            f"{listed(serial, 4)}, kept among the features; see {option('ids')}"
        )
    return roles


def refuse_hidden_labels(head: np.ndarray, is_all: bool) -> None:
    """For a bare matrix, whose first or last column may be classes that were saved with it."""
    spread = np.unique(np.linspace(0, head.shape[1] - 1, 200).astype(int))
    columns = [Column(int(at), None, head[:, at].astype(float)) for at in spread]
    ends = [columns[-1], columns[0]]
    # Images have constant corners, so one value alone is suspect only beside fractions.
    is_all = is_all or head.dtype.kind != "f" or columns[len(columns) // 2].is_whole
    if found := _standing_out(ends, columns, is_all):
        raise _which(found)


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
    found = [column for column in free if names.means_labels(column.name or "")]
    has_x = any(_same(column.name, "x") for column in free)
    return [column for column in found if not (has_x and _same(column.name, "y"))]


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


def _identifies(column: Column, free: list[Column]) -> bool:
    first, n = column is free[0], len(column.head)
    if names.means_dates(column.name or ""):
        return True
    if not column.is_text and not column.is_whole:
        return False
    if names.means_ids(column.name or "") or (first and column.name == ""):
        return True
    if column.is_text:
        return column.distinct == n > 1
    if n > 2 and (first or n >= MIN_ROWS_FOR_IDS) and (np.diff(column.head) == 1).all():
        return True
    if not first or n < MIN_ROWS_FOR_IDS or column.distinct < 0.9 * n:
        return False
    # Serial numbers, unless the other columns are whole and as varied.
    return not any(c.is_whole and c.distinct > 0.5 * n for c in free[1:4])


def _evident_labels(free: list[Column], is_all: bool) -> Column | None:
    """The one column of text, or a first or last column that is unlike the rest."""
    n_rows = max((len(column.head) for column in free), default=0)
    texts = [column for column in free if column.is_text and 2 * len(column.head) >= n_rows]
    if len(texts) > 1:
        raise _which(texts)
    if len(free) < 2:
        return next(iter(texts), None)
    ends = [free[-1], free[0]]
    varied = _standing_out(ends, free, is_all=True)
    if texts and varied and texts[0].name is None:
        raise _which(texts + varied)
    if texts:
        return texts[0]
    if len(varied) == 1 and varied[0].name is None:
        return varied[0]
    # A table sorted by class shows a single class in its first rows.
    suspects = varied or _standing_out(ends, free, is_all)
    suspects = suspects or [c for c in ends if c.name is None and _is_classes(c, is_all=True)]
    if suspects:
        raise _which(suspects)
    return None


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
        f"{candidates[0].as_option('labels')} if so, or {option('labels', NONE)}"
    )
