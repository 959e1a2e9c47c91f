"""How a finished group takes its place, and what it may replace."""

import os
import re
import socket
import uuid
from collections.abc import Collection, Mapping
from contextlib import suppress
from typing import Any

import numpy as np
import psutil
import zarr

from dasksub.data.identity import digest
from dasksub.data.location import Location
from dasksub.data.nodes import MARK, open_node
from dasksub.errors import InputError

# Lies in a group on an object store while it is copied into place.
_COPYING = ".dasksub-copying"


def finished_mark(location: Location) -> dict[str, Any]:
    """What dasksub noted on the finished group that is there, or nothing."""
    mark: Any = None
    with suppress(InputError):
        mark = open_node(location).attrs.get(MARK)
    return mark if isinstance(mark, dict) else {}


def check_destination(location: Location, kind: str, overwrite: bool) -> bool:
    """Whether an earlier result is there to be replaced. Anything else there is an error."""
    filesystem, path = location.filesystem()
    with location.blamed("write"):
        listing = filesystem.ls(path, False) if filesystem.exists(path) else []
    entries = {os.path.basename(entry.rstrip("/")) for entry in listing}
    if not entries:
        return False
    if _COPYING in entries and "zarr.json" not in entries:  # its job was killed, or will be fenced
        return False
    if not overwrite:
        raise InputError(f"{location} exists: pass overwrite=True (--overwrite) or write elsewhere")
    mark = finished_mark(location)
    if mark.get("kind") != kind:
        raise InputError(f"{location} is not a dasksub {kind}, so overwrite will not replace it")
    if foreign := entries - {"zarr.json", _COPYING, *mark.get("arrays", ())}:
        raise InputError(
            f"{location} holds {', '.join(sorted(foreign))}, which dasksub did not write, so "
            "overwrite will not replace it"
        )
    return True


def move_in(
    staging: Location, location: Location, arrays: Mapping[str, zarr.Array], replacing: bool
) -> None:
    """Put a sealed group in place, and remove what unfinished jobs have left beside it."""
    found, files = _files_in(staging), _files_of(arrays)
    if lost := files - found:
        raise OSError(
            f"{min(lost)} went missing before {location} was in place: the store lost it, or "
            "another job is writing there"
        )
    if not location.is_local:
        _copy_in(staging, location, files, replacing)
        discard(staging)
        return
    leftovers = _set_aside_working_files(staging, location, arrays)
    with suppress(OSError):  # listed now, since what a later job sets aside may be this very result
        leftovers += [rival for rival in _leftovers(location) if rival != staging]
    for stray in found - files - {"zarr.json"}:  # half-written chunks of a killed worker
        with suppress(OSError):
            os.remove(f"{staging.url}/{stray}")
    old = _aside(location)
    if replacing:
        os.rename(location.url, old.url)
    try:
        # Fails, where a move would nest the folders, if another job has just finished here.
        os.rename(staging.url, location.url)
    except OSError as error:
        with suppress(OSError):
            os.rename(old.url, location.url)
        if os.path.exists(location.url) and not replacing:
            raise _overtaken(location) from error
        raise
    # An identical job may have been writing until the move.
    for leftover in old, *leftovers, *_set_aside_working_files(location, location, arrays):
        discard(leftover)


def _files_of(arrays: Mapping[str, zarr.Array]) -> set[str]:
    files = {f"{name}/zarr.json" for name in arrays}
    for name, array in arrays.items():
        chunks = np.ndindex(array.cdata_shape)
        files.update(f"{name}/{array.metadata.encode_chunk_key(at)}" for at in chunks)
    return files


def _set_aside_working_files(
    group: Location, location: Location, arrays: Collection[str]
) -> list[Location]:
    """`overwrite` would take them for the user's. Each goes in one step, to leave no part."""
    moved = []
    with suppress(OSError):
        for name in set(os.listdir(group.url)) - {"zarr.json", *arrays}:
            moved.append(_aside(location))
            os.rename(f"{group.url}/{name}", moved[-1].url)
    return moved


def _copy_in(staging: Location, location: Location, files: set[str], replacing: bool) -> None:
    """Object stores cannot rename. The group's metadata goes first and comes back last.

    Every file is copied from the job's own folder, so removing the folders of other jobs first
    stops any of them from writing here. Two that arrive together may both fail, but never mix.
    """
    filesystem, path = location.filesystem()
    staged = staging.filesystem()[1]
    for rival in _leftovers(location):
        if rival != staging:
            remove(rival)
    found = _files_in(location)
    overtaken = "zarr.json" in found and not replacing
    if overtaken or not filesystem.exists(f"{staged}/zarr.json"):
        raise _overtaken(location)
    filesystem.pipe_file(f"{path}/{_COPYING}", b"")
    if "zarr.json" in found:
        filesystem.rm_file(f"{path}/zarr.json")
    if stale := [f"{path}/{name}" for name in found - files - {"zarr.json", _COPYING}]:
        filesystem.rm(stale)
    try:
        for names in filter(None, [sorted(files), ["zarr.json"]]):
            sources, targets = ([f"{folder}/{name}" for name in names] for folder in (staged, path))
            filesystem.copy(sources, targets, on_error="raise")
    except FileNotFoundError:
        raise _overtaken(location) from None
    with suppress(OSError):
        filesystem.rm_file(f"{path}/{_COPYING}")


def _files_in(location: Location) -> set[str]:
    filesystem, path = location.filesystem()
    return {name.removeprefix(f"{path}/") for name in filesystem.find(path)}


def _overtaken(location: Location) -> InputError:
    return InputError(f"another job has written {location} in the meantime")


def _aside(location: Location) -> Location:
    return location.suffixed(f".replaced-{uuid.uuid4().hex[:24]}")


def _leftovers(location: Location) -> list[Location]:
    filesystem, path = location.filesystem()
    pattern = re.escape(os.path.basename(path)) + r"(\.(partial|replaced)-[0-9a-f]{24})"
    entries = filesystem.ls(os.path.dirname(path), False)
    found = (re.fullmatch(pattern, os.path.basename(entry.rstrip("/"))) for entry in entries)
    return [location.suffixed(match[1]) for match in found if match]


def discard(leftover: Location) -> None:
    """Remove a folder that lies beside a group which is now in place."""
    with suppress(OSError):
        if leftover.is_local:  # in one step, in case its job is about to move it in
            aside = _aside(Location(leftover.url.rpartition(".")[0]))
            os.rename(leftover.url, aside.url)
            leftover = aside
        remove(leftover)


def new_job_name() -> str:
    """Names a job that cannot be resumed by its machine and process, to tell when it is dead."""
    return f"{_this_machine()}{os.getpid():08x}{uuid.uuid4().hex[:8]}"


def sweep_abandoned(location: Location) -> None:
    """Remove what such jobs left when they were killed on this machine."""
    with suppress(OSError):
        for leftover in _leftovers(location):
            name = leftover.url[-24:]
            if name[:8] == _this_machine() and not psutil.pid_exists(int(name[8:16], 16)):
                remove(leftover)


def _this_machine() -> str:
    return digest(socket.gethostname())[:8]


def remove(location: Location) -> None:
    filesystem, path = location.filesystem()
    # The metadata goes first, so that what is left at any moment is not taken for a group.
    with suppress(FileNotFoundError, NotADirectoryError):
        filesystem.rm_file(f"{path}/zarr.json")
    if filesystem.exists(path):
        filesystem.rm(path, recursive=True)
