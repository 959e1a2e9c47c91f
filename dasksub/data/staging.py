"""How a finished group takes its place, and what it may replace."""

import os
import re
import uuid
from contextlib import suppress
from typing import Any

from dasksub.data.inputs import open_node
from dasksub.data.location import Location
from dasksub.data.zarr_source import MARK
from dasksub.errors import InputError


def finished_mark(location: Location) -> dict[str, Any]:
    """What dasksub noted on the finished group that is there, or nothing."""
    mark: Any = None
    with suppress(InputError):
        mark = open_node(location).attrs.get(MARK)
    return mark if isinstance(mark, dict) else {}


def check_destination(location: Location, kind: str, overwrite: bool) -> bool:
    """Whether an earlier result is there to be replaced. Anything else there is an error."""
    filesystem, path = location.filesystem()
    if not filesystem.exists(path):
        return False
    entries = {os.path.basename(entry.rstrip("/")) for entry in filesystem.ls(path, False)}
    if not entries:
        return False
    if not overwrite:
        raise InputError(f"{location} exists: pass overwrite=True (--overwrite) or write elsewhere")
    mark = finished_mark(location)
    if mark.get("kind") != kind:
        raise InputError(f"{location} is not a dasksub {kind}, so overwrite will not replace it")
    if foreign := entries - {"zarr.json", *mark.get("arrays", ())}:
        raise InputError(
            f"{location} holds {', '.join(sorted(foreign))}, which dasksub did not write, so "
            "overwrite will not replace it"
        )
    return True


def move_in(staging: Location, location: Location, replacing: bool) -> None:
    if location.is_local:
        old = location.suffixed(f".replaced-{uuid.uuid4().hex[:24]}")
        if replacing:
            os.rename(location.url, old.url)
        try:
            # Fails, where a move would nest the folders, if another job has just finished here.
            os.rename(staging.url, location.url)
        except OSError:
            with suppress(OSError):
                os.rename(old.url, location.url)
            raise
        return
    # Object stores cannot rename. The group's metadata goes first and comes back last.
    filesystem, path = location.filesystem()
    staged = staging.filesystem()[1]
    files = [name for name in filesystem.find(staged) if name != f"{staged}/zarr.json"]
    if replacing:
        remove(location)
    if files:
        filesystem.copy(files, [path + name.removeprefix(staged) for name in files])
    filesystem.cp_file(f"{staged}/zarr.json", f"{path}/zarr.json")


def sweep(location: Location) -> None:
    """Remove what unfinished jobs left beside a group that is now in place."""
    filesystem, path = location.filesystem()
    leftover = re.compile(
        re.escape(os.path.basename(path)) + r"(\.(partial|replaced)-[0-9a-f]{24})"
    )
    with suppress(OSError):
        for entry in filesystem.ls(os.path.dirname(path), False):
            if found := leftover.fullmatch(os.path.basename(entry.rstrip("/"))):
                remove(location.suffixed(found[1]))


def remove(location: Location) -> None:
    filesystem, path = location.filesystem()
    # The metadata goes first, so that what is left at any moment is not taken for a group.
    with suppress(FileNotFoundError):
        filesystem.rm_file(f"{path}/zarr.json")
    if filesystem.exists(path):
        filesystem.rm(path, recursive=True)
