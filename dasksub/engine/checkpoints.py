"""A job's checkpoint: each finished pass, filed under its reduction, state and blocks.

The driver is deterministic, so a job that is run again asks for the same results in the same
order, and is given them until it reaches new work. Other data or settings ask for other keys.
An entry that is missing or damaged is simply computed again.
"""

import io
import json
import logging
import os
import threading
import time
import uuid
import warnings
import zipfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from pathlib import Path
from typing import Any, Self

import dask.config
import numpy as np
from dask.utils import parse_timedelta

from dasksub.data.identity import digest_if_known
from dasksub.data.location import Location, PathLike, redact
from dasksub.data.permissions import make_working_folder
from dasksub.engine.plain import NotPlainError, flatten, rebuild
from dasksub.engine.progress import logger
from dasksub.errors import InputError

SUFFIX = ".checkpoint"
_OURS = ".dasksub-journal."
# Results are left out while the checkpoint is ahead of this rate, which keeps its cost small.
_FIRST_BYTES, _BYTES_PER_SECOND = 64 << 20, 10 << 20

_current: ContextVar[Checkpoint | None] = ContextVar("dasksub-checkpoint", default=None)
current_checkpoint = _current.get


class Checkpoint:
    """Leaving the `with` block removes it, or on error keeps it. With no location it is off."""

    def __init__(self, location: Location | None) -> None:
        self.location = location
        self.interval = parse_timedelta(dask.config.get("dasksub.checkpoint-interval", "5 s"))
        self._began, self._bytes = time.monotonic(), 0
        self._files: dict[str, str] = {}  # the file that holds each earlier run's key
        self._pending: dict[str, bytes] = {}
        self._timer: threading.Timer | None = None
        self._pending_lock, self._writing_lock = threading.Lock(), threading.Lock()
        self._warned = False

    def __enter__(self) -> Self:
        folder = self.location.url if self.location else ""
        empty = os.path.isdir(folder) and not os.listdir(folder)
        self._is_users = empty and not folder.endswith(SUFFIX)
        for path in self._list("zip"):
            with self._forgiving("read"), self._open(path) as archive:
                self._files |= {name: path for name in archive.namelist() if "." not in name}
        return self

    def __exit__(self, kind: type | None, *_: object) -> None:
        if timer := self._timer:
            timer.cancel()
        if kind is None:
            self._remove()
        elif issubclass(kind, KeyboardInterrupt) or self._age > self.interval:
            self.flush()
        with self._writing_lock:
            self._pending.clear()

    def __contains__(self, key: object) -> bool:
        return key in self._files

    def key(self, basis: str | None, *facts: Any) -> str | None:
        """Names what follows from the `basis` and these facts; None if that cannot be known."""
        return digest_if_known(basis, facts) if self.location and basis else None

    def remembered[T](self, key: str | None, make: Callable[[], T]) -> T:
        """What `make` gave in an earlier run, or gives now."""
        if key is None:
            return make()
        found = self.recall({key})
        return found[key] if found else self.record(key, make())

    def recall(self, keys: set[str]) -> dict[str, Any]:
        """The values of those of the keys that an earlier run recorded."""
        values = {}
        wanted: dict[str, list[str]] = {}
        for key in keys & self._files.keys():
            wanted.setdefault(self._files[key], []).append(key)
        for path, members in wanted.items():
            with self._forgiving("read"), self._open(path) as archive:
                for key in members:
                    values[key] = _read_entry(archive, key)
        return values

    def record(self, key: str, value: Any) -> Any:
        """Copy the value now, and write it within the interval.

        Returns it laid out in memory as a later run would get it, since rounding depends on that.
        """
        arrays: list[np.ndarray] = []
        try:
            tree = flatten(value, arrays)
        except NotPlainError:
            return value
        size = self._bytes + sum(array.nbytes for array in arrays)
        if size > _FIRST_BYTES + _BYTES_PER_SECOND * self._age:
            return value
        members = {f"{key}.{at}.npy": _as_npy(array) for at, array in enumerate(arrays)}
        members[key] = json.dumps({"arrays": len(arrays), "value": tree}).encode()
        with self._pending_lock:
            self._bytes = size
            self._pending |= members
            if self._timer is None:
                # The pause grows with the job, so that one of days leaves under 1,000 files.
                self._timer = threading.Timer(max(self.interval, self._age / 100), self.flush)
                self._timer.daemon = True
                self._timer.start()
        return rebuild(tree, list(map(_as_loaded, arrays)))

    def file(self, name: str) -> Location:
        """A place for arrays that the workers write themselves, which goes with the checkpoint."""
        assert self.location
        return self.location / f"{name}{_OURS}npz"

    def make_folder(self) -> None:
        """It may hold rows of the data, so beside an output it is as private as that is."""
        assert self.location
        if not self.location.url.endswith(SUFFIX):
            self.location.make_folder()
        elif self.location.has_folders and not self.location.exists():
            output = Location(self.location.url.removesuffix(SUFFIX))
            make_working_folder(self.location, output)

    @property
    def _age(self) -> float:
        return time.monotonic() - self._began

    def flush(self) -> None:
        with self._writing_lock:
            with self._pending_lock:
                members, self._pending, self._timer = self._pending, {}, None
            try:
                if members:
                    self._write(members)
            except Exception as error:  # the job itself can still finish
                if not self._warned:
                    reason = redact(str(error))
                    warnings.warn(f"cannot checkpoint to {self.location}: {reason}", stacklevel=1)
                self._warned = True

    @contextmanager
    def _forgiving(self, verb: str) -> Iterator[None]:
        """What cannot be read is computed again, and what cannot be removed costs only room."""
        try:
            yield
        except Exception as error:
            level = logging.DEBUG if isinstance(error, FileNotFoundError) else logging.INFO
            logger.log(level, "cannot %s %s: %s", verb, self.location, redact(str(error)))

    def _write(self, members: dict[str, bytes]) -> None:
        """A zip file's index comes last and has checksums, so a torn one is never read."""
        assert self.location
        filesystem, folder = self.location.filesystem()
        self.make_folder()
        content = io.BytesIO()
        with zipfile.ZipFile(content, "w") as archive:
            for name, data in members.items():
                archive.writestr(name, data)
        path = f"{folder}/{uuid.uuid4().hex}{_OURS}zip"
        try:
            filesystem.pipe_file(path, content.getvalue())
        except OSError:
            filesystem.rm_file(path)  # on a full disk, the job needs the room more
            raise

    @contextmanager
    def _open(self, path: str) -> Iterator[zipfile.ZipFile]:
        assert self.location
        filesystem, _ = self.location.filesystem()
        with filesystem.open(path, "rb") as file, zipfile.ZipFile(file) as archive:
            yield archive

    def _list(self, extension: str) -> list[str]:
        if self.location is None:
            return []
        filesystem, folder = self.location.filesystem()
        paths = []
        with self._forgiving("list"):
            paths = filesystem.ls(folder, False)
        return [path for path in paths if path.endswith(_OURS + extension)]

    def _remove(self) -> None:
        """Only the checkpoint's own files go, and the folder unless it is the user's."""
        with self._writing_lock, self._forgiving("remove"):
            self._pending.clear()
            if self.location:
                filesystem, folder = self.location.filesystem()
                for path in self._list("zip") + self._list("npz"):
                    filesystem.rm_file(path)
                if self.location.has_folders and not self._is_users:
                    filesystem.rmdir(folder)


@contextmanager
def checkpoint(
    path: PathLike | None, *, storage_options: dict[str, Any] | None = None
) -> Iterator[None]:
    """Keep the progress of the fits in this block in the folder or URL `path`.

    If the process is killed or interrupted, the same code continues from there. Progress on other
    data or with other settings is never used. The files are removed when the block ends without
    an error. A fit of a Zarr store with `out=` does this unasked, in ``OUT.checkpoint``;
    ``checkpoint(None)`` turns that off.
    """
    location = None if path is None else Location.of(path, storage_options)
    if location and location.is_local:
        for folder in Path(location.url), *Path(location.url).parents:
            if folder.is_file():
                raise InputError(f"the checkpoint must be a folder, but {folder} is a file")
    with Checkpoint(location) as opened:
        token = _current.set(opened)
        try:
            yield
        finally:
            _current.reset(token)


def _as_loaded(array: np.ndarray) -> np.ndarray:
    return np.require(array, requirements=["A", "F" if array.flags.fnc else "C"])


def _as_npy(array: np.ndarray) -> bytes:
    file = io.BytesIO()
    np.save(file, array, allow_pickle=False)
    return file.getvalue()


def _read_entry(archive: zipfile.ZipFile, key: str) -> Any:
    entry = json.loads(archive.read(key))
    files = (io.BytesIO(archive.read(f"{key}.{at}.npy")) for at in range(entry["arrays"]))
    return rebuild(entry["value"], [np.load(file, allow_pickle=False) for file in files])
