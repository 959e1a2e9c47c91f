"""What the name of a column or a variable says about it."""

import re
from collections.abc import Collection

_LABEL_WORDS = frozenset(
    {"label", "labels", "class", "classes", "target", "targets", "gnd", "gt", "truth", "cluster"}
)
_LABEL_NAMES = _LABEL_WORDS | {
    *("y", "category", "diagnosis", "species", "outcome", "groundtruth", "truelabel"),
    *("truelabels", "classlabel", "classname", "classid"),
}
# Words that leave "class" meaning the class, as in class_id but not in class_size.
_QUALIFIERS = frozenset(
    {"id", "ids", "name", "no", "index", "true", "ground", "input", "train", "test", "sample"}
)
_OWNERS = ("case", "customer", "image", "item", "patient", "person", "record", "subject", "user")
_ID_NAMES = frozenset(
    {"id", "ids", "index", "idx", "name", "names", "no", "nr", "row", "sample", "key", "uuid"}
    | {"file", "filename", "path", "rownames", "sampleid", "rowid", "indexlevel0"}
    | {"serial", "accession"}
    | {owner + ending for owner in (*_OWNERS, "serial") for ending in ("id", "no", "number")}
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
    parts = words(name)
    identifies = "".join(parts) in _ID_NAMES or "id" in (*parts[:1], *parts[-1:])
    identifies |= parts[:2] == ["unnamed", "0"]  # an index that pandas has saved and read again
    return identifies and not means_labels(name)


def means_dates(name: str) -> bool:
    return not {"date", "datetime", "timestamp"}.isdisjoint(words(name)[:1] + words(name)[-1:])


def means_bookkeeping(name: str) -> bool:
    """An id, or a split into training and test samples."""
    return means_ids(name) or not {"train", "test", "split", "fold", "mask"}.isdisjoint(words(name))


def means_samples(name: str) -> bool:
    return "".join(words(name)) in _SAMPLE_NAMES


def natural_order(name: str) -> tuple[list[str | int], str]:
    """A sort key that puts s2 before s10."""
    parts = re.split(r"(\d+)", name.lower())
    return [int(part) if at % 2 else part for at, part in enumerate(parts)], name
