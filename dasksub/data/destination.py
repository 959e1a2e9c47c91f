"""What a new output may replace: an earlier one of its kind, to which nobody has added anything."""

import json
import os
import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from pathlib import PurePosixPath
from typing import Any

from dasksub.data import folders
from dasksub.data.location import Location
from dasksub.data.nodes import MARK
from dasksub.errors import InputError

# Starts the name of whatever lies in a group only while it is made.
WORKING = ".dasksub-"
# Lies in a group on an object store while it is copied into place.
COPYING = f"{WORKING}copying"
# What file managers, NFS and Zarr's interrupted writes leave behind.
_LITTER = re.compile(
    r"\.DS_Store|\._.*|\.directory|Thumbs\.db|ehthumbs\.db|[Dd]esktop\.ini|\.nfs[0-9a-f]+"
    rf"|.*\.[0-9a-f]{{32}}\.partial|{re.escape(WORKING)}.*"
)


def is_litter(path: str) -> bool:
    return any(map(_LITTER.fullmatch, path.split("/")))


def _metadata_of(node: Location) -> dict[str, Any]:
    """That of an array or group in format 3, and none if it is missing or damaged."""
    try:
        return dict(json.loads((node / "zarr.json").read()))
    except FileNotFoundError, NotADirectoryError, ValueError, TypeError:
        return {}


def attributes_of(node: Location) -> dict[str, Any]:
    found = _metadata_of(node).get("attributes")
    return found if isinstance(found, dict) else {}


def mark_of(group: Location) -> dict[str, Any]:
    """What dasksub noted on the group that is there, or nothing."""
    mark = attributes_of(group).get(MARK)
    return mark if isinstance(mark, dict) else {}


def nodes_of(arrays: Iterable[str]) -> set[str]:
    """An output's arrays, and the groups within it that hold them.

    >>> sorted(nodes_of(["obs/y/codes", "id"]))
    ['id', 'obs', 'obs/y', 'obs/y/codes']
    """
    paths = map(PurePosixPath, arrays)
    return {str(node) for path in paths for node in (path, *path.parents[:-1])}


def require_apart(location: Location, inputs: Iterable[Location]) -> None:
    for used in inputs:
        if location.holds(used) or used.holds(location):
            raise InputError(
                f"{location} is, holds or lies inside the input {used}: write elsewhere"
            )


def names_a_table(location: Location) -> bool:
    return location.name.lower().endswith((".parquet", ".csv"))


def check_destination(location: Location, kind: str, overwrite: bool) -> bool:
    """Whether an earlier result is there to be replaced. Anything else there is an error."""
    if names_a_table(location):
        raise InputError(
            f"{location} would be a Zarr group, since only `score` writes tables: give it a name "
            "that ends in .zarr"
        )
    with location.blamed("write"):
        entries = folders.names_in(location)
        if all(map(is_litter, entries)):
            return False
        if COPYING in entries and "zarr.json" not in entries:  # its job was killed, or is fenced
            return False
        mark = _require_replaceable(location, kind, overwrite, mark_of)
        if added := next(_additions(location, entries, mark), None):
            raise InputError(
                f"{location} holds {added}, which dasksub did not write, so overwrite will not "
                "replace it: remove that, or write elsewhere"
            )
    return True


def check_file_destination(
    location: Location, kind: str, overwrite: bool, read_mark: Callable[[Location], dict[str, Any]]
) -> bool:
    """The same for a file, which has a mark only as long as it is as dasksub wrote it."""
    with location.blamed("write"):
        filesystem, path = location.filesystem()
        if filesystem.isdir(path):
            raise InputError(f"{location} is a folder, and a table is one file: write elsewhere")
        if not filesystem.exists(path) or not filesystem.size(path):
            return False
        _require_replaceable(location, kind, overwrite, read_mark)
    return True


def _require_replaceable(
    location: Location, kind: str, overwrite: bool, read_mark: Callable[[Location], dict[str, Any]]
) -> dict[str, Any]:
    if not overwrite:
        raise InputError(f"{location} exists: pass overwrite=True (--overwrite) or write elsewhere")
    if (mark := read_mark(location)).get("kind") != kind:
        raise InputError(
            f"{location} is not a dasksub {kind}, or another program has written to it, so "
            "overwrite will not replace it"
        )
    if location.is_local and not os.access(location.url, os.W_OK):
        raise InputError(f"{location} is read-only: make it writable, or write elsewhere")
    return mark


def _additions(group: Location, entries: set[str], mark: Mapping[str, Any]) -> Iterator[str]:
    nodes = nodes_of(mark.get("arrays", []))
    yield from sorted(name for name in entries - {"zarr.json", *nodes} if not is_litter(name))
    for path in sorted(folders.files_in(group).keys() - {"zarr.json"}):
        of_node = re.fullmatch(r"(.+)/(zarr\.json|c(/\d+)*)", path)
        if not (of_node and of_node[1] in nodes) and not is_litter(path):
            yield path
    for name, facts in mark.get("shapes", {}).items():
        found = _metadata_of(group / name)
        if found and (found.get("shape") != facts or MARK not in found.get("attributes", {})):
            yield f"rows or values of {name}"
    for node in "", *sorted(nodes):
        names = list(attributes_of(group / node))
        written = mark.get("attributes", {}).get(node, _written_by_release(names))
        for name in names:
            if name != MARK and name not in written:
                yield f"the attribute {name!r}" + (f" of {node}" if node else "")


def _written_by_release(names: list[str]) -> list[str]:
    """Release 0.1.0 did not list its attributes, but wrote all but one of them before its mark."""
    return [*names[: names.index(MARK) if MARK in names else 0], "coordinates"]
