"""Listing, renaming and removing a folder, on a disk, a file server or an object store."""

import os
import shutil
from collections.abc import Collection, Iterator
from glob import has_magic
from typing import Any

from dasksub.data.location import Location


def names_in(folder: Location) -> set[str]:
    """Its files and folders, or nothing if it is not there. A file gives its own name."""
    filesystem, path = folder.filesystem()
    try:
        entries = filesystem.ls(path, False)
    except FileNotFoundError, NotADirectoryError:
        return set()
    return {entry.rstrip("/").rpartition("/")[2] for entry in entries}


def files_in(folder: Location) -> dict[str, dict[str, Any]]:
    """What is known of each file at any depth, by its path from the folder. A file gives ""."""
    if folder.is_local:
        return dict(_walk(folder.url, "", frozenset()))
    filesystem, path = folder.filesystem()
    found = (
        dict(_listed(filesystem, path))
        if folder.has_folders
        else filesystem.find(path, detail=True)
    )
    return {name.removeprefix(path).lstrip("/"): facts for name, facts in found.items()}


def _listed(filesystem: Any, path: str) -> Iterator[tuple[str, dict[str, Any]]]:
    """fsspec's `find` would pass over a folder that it fails to list, as if that were empty."""
    try:
        entries = filesystem.ls(path, True)
    except FileNotFoundError:
        return
    for entry in entries:
        if entry["type"] != "directory":
            yield entry["name"], entry
        elif entry["name"].rstrip("/") != path:
            yield from _listed(filesystem, entry["name"].rstrip("/"))


def _walk(path: str, name: str, above: frozenset[str]) -> Iterator[tuple[str, dict[str, Any]]]:
    """Follows links as a reader does. fsspec gives a link's own date, and enters no folder's."""
    try:
        if not os.path.isdir(path):
            status = os.stat(path)
            target = os.path.realpath(path) if os.path.islink(path) else None
            yield name, {"size": status.st_size, "mtime": status.st_mtime_ns, "target": target}
        elif (real := os.path.realpath(path)) not in above:
            for entry in os.listdir(path):
                yield from _walk(f"{real}/{entry}", f"{name}/{entry}".lstrip("/"), above | {real})
    except FileNotFoundError:  # just removed, or a link that leads nowhere
        return


def rename(folder: Location, target: Location) -> None:
    if folder.is_local:  # fsspec would move it into a target that exists, instead of failing
        os.replace(folder.url, target.url)
    else:
        filesystem, path = folder.filesystem()
        filesystem.mv(path, target.filesystem()[1])


def remove_files(folder: Location, names: Collection[str]) -> None:
    filesystem, path = folder.filesystem()
    files = [f"{path}/{name}" for name in names]
    # Only `rm` removes many with one request, but it takes brackets for a pattern.
    if files and not folder.has_folders and not any(map(has_magic, files)):
        filesystem.rm(files)
    else:
        for file in files:
            filesystem.rm_file(file)


def remove(folder: Location) -> None:
    """The metadata goes first, so that what is left at any moment is not taken for a group."""
    if not (names := names_in(folder)) and not folder.exists():
        return
    remove_files(folder, names & {"zarr.json"})
    if folder.is_local:
        shutil.rmtree(folder.url)
        return
    remove_files(folder, files_in(folder))
    if folder.has_folders:
        filesystem, path = folder.filesystem()
        for empty in sorted({path, *filesystem.find(path, withdirs=True)}, reverse=True):
            filesystem.rmdir(empty)
