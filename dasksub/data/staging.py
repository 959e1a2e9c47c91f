"""How a finished output takes its place, and how what jobs leave beside it is cleared away."""

import logging
import os
import re
import socket
import uuid
from collections.abc import Iterator, Mapping
from contextlib import contextmanager

import numpy as np
import psutil
import zarr

from dasksub.data import folders, permissions
from dasksub.data.destination import COPYING, is_litter, mark_of, nodes_of
from dasksub.data.identity import digest
from dasksub.data.location import Location, redact
from dasksub.data.retries import is_store_error
from dasksub.errors import InputError

_logger = logging.getLogger("dasksub")


def move_in(
    staging: Location, location: Location, arrays: Mapping[str, zarr.Array], replacing: bool
) -> None:
    """Put a sealed group in place, and remove what unfinished jobs have left beside it."""
    found, files = folders.files_in(staging).keys(), _files_of(arrays)
    if lost := files - found:
        raise OSError(
            f"{min(lost)} went missing before {location} was in place: the store lost it, or "
            "another job is writing there"
        )
    # Listed now, since what a later job sets aside may be this very result.
    rivals = [rival for rival in leftovers(location) if rival != staging]
    if not location.has_folders:
        _copy_in(staging, location, files, rivals, replacing)
        discard(staging)
        return
    folders.remove_files(staging, found - files - {"zarr.json"})
    for working in folders.names_in(staging) - {"zarr.json", *nodes_of(arrays)}:
        folders.remove(staging / working)
    permissions.keep(location, staging)
    _rename_in(staging, location, rivals, replacing)


def move_file_in(file: Location, location: Location) -> None:
    """Put a file from a working folder in place, in one step, and remove all such folders."""
    permissions.keep(location, file)
    if location.has_folders:
        folders.rename(file, location)
    else:
        filesystem, path = file.filesystem()
        filesystem.cp_file(path, location.filesystem()[1])
    for leftover in leftovers(location):
        discard(leftover)


def finish_moving_in(location: Location) -> None:
    """Complete the move of a job that was killed when it had set the earlier group aside."""
    for leftover in leftovers(location):
        if ".partial-" in leftover.name[-33:] and (mark := mark_of(leftover)).get("complete"):
            arrays = {
                name: zarr.open_array((leftover / name).store(), mode="r")
                for name in mark["arrays"]
            }
            move_in(leftover, location, arrays, replacing=False)
            return


def _files_of(arrays: Mapping[str, zarr.Array]) -> set[str]:
    files = {f"{name}/zarr.json" for name in nodes_of(arrays)}
    for name, array in arrays.items():
        files.update("/".join([name, "c", *map(str, at)]) for at in np.ndindex(array.cdata_shape))
    return files


def _rename_in(
    staging: Location, location: Location, rivals: list[Location], replacing: bool
) -> None:
    earlier = _aside(location)
    if replacing:
        folders.rename(location, earlier)
    try:
        if not replacing and location.exists():  # only an empty folder may go
            folders.remove_files(location, [*filter(is_litter, folders.names_in(location))])
            filesystem, path = location.filesystem()
            filesystem.rmdir(path)
        folders.rename(staging, location)
    except Exception as error:
        if location.exists() and folders.names_in(location):
            raise overtaken(location) from error
        if replacing:
            folders.rename(earlier, location)
        raise
    for leftover in earlier, *rivals:
        discard(leftover)


def _copy_in(
    staging: Location, location: Location, files: set[str], rivals: list[Location], replacing: bool
) -> None:
    """Object stores cannot rename. The group's metadata goes first and comes back last.

    Every file is copied from the job's own folder, so removing the folders of other jobs first
    stops any of them from writing here. Two that arrive together may both fail, but never mix.
    """
    for rival in rivals:
        folders.remove(rival)
    filesystem, path = location.filesystem()
    staged, found = staging.filesystem()[1], folders.files_in(location).keys()
    if ("zarr.json" in found and not replacing) or not filesystem.exists(f"{staged}/zarr.json"):
        raise overtaken(location)
    (location / COPYING).write(b"")
    folders.remove_files(location, found & {"zarr.json"})
    folders.remove_files(location, found - files - {"zarr.json", COPYING})
    try:
        for names in filter(None, [sorted(files), ["zarr.json"]]):
            sources, targets = ([f"{folder}/{name}" for name in names] for folder in (staged, path))
            filesystem.copy(sources, targets, on_error="raise")
    except FileNotFoundError:
        raise overtaken(location) from None
    with _tidying(location / COPYING):
        folders.remove_files(location, [COPYING])


def overtaken(location: Location) -> InputError:
    return InputError(f"another job has written {location} in the meantime")


def _aside(location: Location) -> Location:
    return location.suffixed(f".replaced-{uuid.uuid4().hex[:24]}")


def leftovers(location: Location) -> list[Location]:
    """The working folders beside an output, of this job and of others."""
    pattern = re.escape(location.name) + r"((\.(partial|replaced)-[0-9a-f]{24})+)"
    try:
        names = folders.names_in(location.parent)
    except PermissionError:
        if not location.has_folders:  # copying into place is safe only once the rivals are gone
            raise
        return []  # a drop box, which takes files but does not show them
    found = (re.fullmatch(pattern, name) for name in sorted(names))
    return [location.suffixed(match[1]) for match in found if match]


def discard(leftover: Location) -> None:
    """Remove a working folder, if it is still there."""
    with _tidying(leftover):
        if leftover.has_folders:  # in one step, in case its job is about to move it in
            if not leftover.exists():
                return
            aside = _aside(Location(leftover.url.rpartition(".")[0], leftover.options))
            folders.rename(leftover, aside)
            leftover = aside
        folders.remove(leftover)


@contextmanager
def _tidying(leftover: Location) -> Iterator[None]:
    """What cannot be cleared away costs only room, and must not fail a job or hide its error."""
    try:
        yield
    except Exception as error:
        if not is_store_error(error) and not isinstance(error, InputError):
            raise
        gone = isinstance(error, FileNotFoundError)  # another job was quicker
        level = logging.DEBUG if gone else logging.WARNING
        _logger.log(level, "cannot remove %s: %s", leftover, redact(str(error)))


def new_job_name() -> str:
    """Names a job that cannot be resumed by its machine and process, to tell when it is dead."""
    return f"{_this_machine()}{os.getpid():08x}{uuid.uuid4().hex[:8]}"


def sweep_abandoned(location: Location) -> None:
    """Remove what such jobs left when they were killed on this machine."""
    for leftover in leftovers(location):
        name = leftover.url[-24:]
        if name[:8] == _this_machine() and not psutil.pid_exists(int(name[8:16], 16)):
            discard(leftover)


def _this_machine() -> str:
    return digest(socket.gethostname())[:8]
