"""Where a store is, in a form that means the same on every machine and is safe to print."""

import os
import re
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import fsspec
from fsspec.implementations.local import LocalFileSystem
from zarr.storage import FsspecStore, LocalStore, StorePath, ZipStore

from dasksub.data import paths
from dasksub.data.compat import sync, unwrapped
from dasksub.data.remote import RemoteStore
from dasksub.data.retries import RetryingFiles, is_refusal, is_store_error
from dasksub.errors import InputError

PathLike = str | os.PathLike[str]

# Unlike object stores, these must make a folder before its files, and can rename one.
_WITH_FOLDERS = ("ftp://", "hdfs://", "sftp://", "smb://", "ssh://", "webhdfs://")
_AZURE_CONTAINER = r"(?:abfss?|adl|az|wasbs?)://[a-z0-9$-]+@"
# A password may hold a slash, but a port is not followed by one that leads to an "@".
_CREDENTIALS = r"(?<=://)(?:[^/\s]*|[^/\s:]*:(?!\d*/)[^\s@]*)@"


def redact(text: str) -> str:
    """Drop the credentials and query strings of any URLs in the text."""
    text = re.sub(rf"(\b{_AZURE_CONTAINER})|{_CREDENTIALS}", r"\1", text)
    return re.sub(r"(://[^?\s]*)\?[^\s'\"]*", r"\1", text)


@dataclass(frozen=True)
class Location:
    """A URL, or an absolute path with its links resolved and forward slashes on any system."""

    url: str = field(repr=False)
    options: dict[str, Any] = field(default_factory=dict, repr=False, compare=False)

    @classmethod
    def of(cls, path: PathLike, storage_options: dict[str, Any] | None = None) -> Location:
        if not isinstance(path, str | os.PathLike):
            raise InputError(f"give a path or a URL, not a {type(path).__name__}")
        text = paths.without_scheme(os.fspath(path))
        if re.search(r"\bs3a?://[^/]*[:@]", text):  # the client would quote it as a bucket's name
            raise InputError(
                "an S3 URL cannot hold credentials: set AWS_ACCESS_KEY_ID and "
                "AWS_SECRET_ACCESS_KEY, or pass storage_options"
            )
        if "://" in text:
            scheme, _, rest = text.partition("://")
            return cls(f"{scheme}://{rest.rstrip('/')}", storage_options or {})
        if not text:
            raise InputError("the path is empty")
        return cls(paths.absolute(text))

    @classmethod
    def of_store(cls, path: StorePath) -> Location | None:
        """Where an open store keeps its files, if it has any."""
        store = unwrapped(path.store)
        if isinstance(store, LocalStore):
            return cls.of(store.root / path.path)
        if isinstance(store, ZipStore) and store.path:
            return cls.of(store.path)
        if isinstance(store, RemoteStore):
            return store.location / path.path
        if isinstance(store, FsspecStore):
            filesystem = getattr(store.fs, "sync_fs", store.fs)
            if isinstance(filesystem, LocalFileSystem):
                return cls.of(f"{store.path}/{path.path}")
            # Without its options, a worker would look for it at the provider's default endpoint.
            options = {k: v for k, v in filesystem.storage_options.items() if k != "asynchronous"}
            return cls.of(filesystem.unstrip_protocol(store.path), options) / path.path
        return None

    def __str__(self) -> str:
        return redact(self.url)

    def __truediv__(self, name: str) -> Location:
        return self.suffixed(name if not name or self.url.endswith("/") else f"/{name}")

    @property
    def is_local(self) -> bool:
        return "://" not in self.url

    @property
    def has_folders(self) -> bool:
        return self.is_local or self.url.startswith(_WITH_FOLDERS)

    @property
    def name(self) -> str:
        return self.url.rpartition("/")[2]

    @property
    def parent(self) -> Location:
        above = self.url.rpartition("/")[0]
        is_root = re.fullmatch(r"|[A-Za-z]:|.*:/", above)  # of a disk, a drive or a scheme
        return Location(f"{above}/" if is_root else above, self.options)

    def suffixed(self, suffix: str) -> Location:
        return Location(self.url + suffix, self.options)

    def holds(self, other: Location) -> bool:
        """Whether `other` is this location or lies inside it."""
        if self.is_local and other.is_local:
            return paths.holds(self.url, other.url)
        return f"{other}/".startswith(f"{str(self).removesuffix('/')}/")

    def filesystem(self) -> tuple[RetryingFiles, str]:
        if self.is_local:
            return RetryingFiles(LocalFileSystem()), self.url
        with self._connecting():
            filesystem, path = fsspec.url_to_fs(self.url, **self.options)
        # Workers write behind this process's back, so remembered listings would be stale.
        filesystem.invalidate_cache()
        return RetryingFiles(filesystem), path

    def store(self, *, read_only: bool = True) -> StorePath:
        if not self.is_local:
            with self._connecting():
                return StorePath(RemoteStore(self, read_only))
        if read_only and self.url.lower().endswith(".zip") and os.path.isfile(self.url):
            return StorePath(sync(ZipStore.open(self.url, mode="r")))
        return StorePath(LocalStore(self.url, read_only=read_only))

    def exists(self) -> bool:
        filesystem, path = self.filesystem()
        # Object stores and web servers may have no folders, but a Zarr node always has metadata.
        marks = ("/zarr.json", "/.zarray", "")
        with self.blamed("read"):
            return any(filesystem.exists(path + mark) for mark in marks)

    def read(self) -> bytes:
        filesystem, path = self.filesystem()
        return filesystem.cat_file(path)

    def write(self, content: bytes) -> None:
        """On a local disk or an object store, no reader sees a part of the file."""
        self.parent.make_folder()
        if self.is_local:
            draft = Path(f"{self.url}.{uuid.uuid4().hex}.partial")
            draft.write_bytes(content)
            draft.replace(self.url)
        else:
            filesystem, path = self.filesystem()
            filesystem.pipe_file(path, content)

    def make_folder(self) -> None:
        if self.is_local:
            os.makedirs(self.url, exist_ok=True)
        elif self.has_folders and not self._is_folder():
            self.parent.make_folder()
            filesystem, path = self.filesystem()
            try:
                filesystem.mkdir(path)
            except Exception:
                if not self._is_folder():  # else another worker was quicker
                    raise

    def _is_folder(self) -> bool:
        filesystem, path = self.filesystem()
        return filesystem.isdir(path)

    @contextmanager
    def blamed(self, verb: str) -> Iterator[None]:
        """Name this place in a store's errors, and tell a wrong path or key from a fault."""
        try:
            yield
        except Exception as error:
            reason = redact(str(getattr(error, "strerror", None) or error))
            if self.options and isinstance(error, TypeError) and "keyword" in reason:
                raise InputError(
                    f"cannot {verb} {self} with these options ({reason}): pass the input's as "
                    "storage_options and the output's as output_options"
                ) from None
            if not is_store_error(error):
                raise
            kind = InputError if is_refusal(error) else OSError
            raise kind(f"cannot {verb} {self}: {reason}") from None

    @contextmanager
    def _connecting(self) -> Iterator[None]:
        with self.blamed("open"):
            try:
                yield
            except (ImportError, ValueError) as error:
                raise InputError(f"cannot open {self}: {redact(str(error))}") from None


def anchored(path: StorePath) -> StorePath:
    """The same node by an absolute path, which a worker in another folder can open."""
    store = path.store
    if isinstance(store, LocalStore):
        return Location.of(store.root / path.path).store()
    # A zip file that is open for writing has no index yet.
    if isinstance(store, ZipStore) and store.read_only and store.path:
        return StorePath(sync(ZipStore.open(Location.of(store.path).url, mode="r")), path.path)
    return path
