"""What the name of a column or a variable says about it."""

import re
from collections.abc import Collection

_LABEL_NAMES = frozenset(
    {"label", "labels", "class", "classes", "target", "targets", "gnd", "gt", "truth", "cluster"}
    | {"y", "category", "diagnosis", "species", "outcome", "groundtruth", "truelabel"}
    | {"truelabels", "classlabel", "classname", "classid"}
)
# Words that leave "class" meaning the class, as in class_id but not in class_size.
_QUALIFIERS = frozenset(
    {"id", "ids", "name", "no", "index", "true", "ground", "input", "train", "test", "sample"}
)
# The whole name, as its words: "patient id" is one, but not the gene ID1 or the gas NO.
_ID_NAME = re.compile(
    r"(.+ )?(id|uuid)|ids|idx|index|names?|file ?(name)?|path|row ?names|accession|unnamed 0.*"
    r"|(case|customer|image|item|patient|person|record|row|sample|serial|subject|user)"
    r" ?(id|no|number)"
)
_SAMPLE_NAMES = frozenset({"x", "fea", "data", "features", "samples", "images", "views"})


def words(name: str) -> list[str]:
    """
    >>> words("obj.trueLabel_2")
    ['obj', 'true', 'label', '2']
    """
    return re.findall(r"[^\W\d_]+|\d+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name).lower())


def means_labels(name: str) -> bool:
    parts = words(name)
    rest = [word for word in parts if word not in _QUALIFIERS]
    return "".join(parts) in _LABEL_NAMES or (bool(rest) and _LABEL_NAMES.issuperset(rest))


def label_names(titles: Collection[str]) -> set[str]:
    """Those of a table's titles that mean labels. Beside x, y is a coordinate.

    >>> label_names(["x", "y"]), label_names(["speed_x", "speed_y", "y"])
    (set(), {'y'})
    """
    has_x = ["x"] in map(words, titles)
    return {
        title for title in titles if means_labels(title) and not (has_x and words(title) == ["y"])
    }


def means_ids(name: str) -> bool:
    """
    >>> [means_ids(name) for name in ("patientID", "ID1", "NO", "class_id")]
    [True, False, False, False]
    """
    return bool(_ID_NAME.fullmatch(" ".join(words(name)))) and not means_labels(name)


def means_dates(name: str) -> bool:
    return words(name)[-1:] in (["date"], ["datetime"], ["timestamp"])


def means_bookkeeping(name: str) -> bool:
    """An id, or a split into training and test samples."""
    return means_ids(name) or not {"train", "test", "split", "fold", "mask"}.isdisjoint(words(name))


def means_samples(name: str) -> bool:
    return "".join(words(name)) in _SAMPLE_NAMES


def natural_order(name: str) -> tuple[list[str | int], str]:
    """A sort key that puts s2 before s10."""
    parts = re.split(r"(\d+)", name.lower())
    return [int(part) if at % 2 else part for at, part in enumerate(parts)], name
