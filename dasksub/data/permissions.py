"""A local output that replaces another is open to the same people, and never to more."""

import os
import shutil
import stat

from dasksub.data.location import Location

_EVERYONE_ELSE = {stat.S_IRGRP: stat.S_IRWXG, stat.S_IROTH: stat.S_IRWXO}


def make_working_folder(folder: Location, destination: Location) -> None:
    """Make a folder that only those can enter who may read what is at the destination."""
    if not (destination.is_local and os.path.exists(destination.url)):
        folder.make_folder()
        return
    os.makedirs(folder.url, stat.S_IRWXU, exist_ok=True)
    metadata = (destination / "zarr.json").url
    readers = os.stat(metadata if os.path.exists(metadata) else destination.url).st_mode
    barred = sum(rights for read, rights in _EVERYONE_ELSE.items() if not readers & read)
    # Whoever may read a file must be able to enter its folder.
    granted = stat.S_IRWXU | (0 if os.path.isdir(destination.url) else stat.S_IXGRP | stat.S_IXOTH)
    _copy_access(destination.url, folder.url, granted, barred)


def keep(earlier: Location, group: Location) -> None:
    """Give each file and folder the permissions of its namesake, or of the group's own."""
    if not (earlier.is_local and os.path.exists(earlier.url)):
        return
    if os.path.isfile(group.url):
        _copy_access(earlier.url, group.url)
    for folder, _, files in os.walk(group.url, topdown=False):
        for path in *(os.path.join(folder, name) for name in files), folder:
            namesake = os.path.join(earlier.url, os.path.relpath(path, group.url))
            usual = earlier.url if path == folder else (earlier / "zarr.json").url
            if model := next(filter(os.path.exists, (namesake, usual)), None):
                _copy_access(model, path)


def _copy_access(model: str, path: str, granted: int = 0, barred: int = 0) -> None:
    wanted, found = os.stat(model), os.stat(path)
    if (wanted.st_uid, wanted.st_gid) != (found.st_uid, found.st_gid):
        try:
            os.chown(path, wanted.st_uid if os.geteuid() == 0 else -1, wanted.st_gid)
        except PermissionError:  # its rights must not pass to another group
            barred |= stat.S_IRWXG
    # This copies access lists too, but also the dates, by which jobs tell that a file is new.
    shutil.copystat(model, path)
    os.utime(path, ns=(found.st_atime_ns, found.st_mtime_ns))
    os.chmod(path, (stat.S_IMODE(wanted.st_mode) | granted) & ~barred)
