"""Where a store is, in a form that means the same on every machine and is safe to print."""

import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import fsspec
from fsspec.implementations.local import LocalFileSystem
from zarr.core.sync import sync
from zarr.storage import FsspecStore, LocalStore, StorePath, WrapperStore, ZipStore

from dasksub.data.retries import PatientFiles, PatientStore, is_refusal, is_store_error
from dasksub.errors import InputError

PathLike = str | os.PathLike[str]


def redact(text: str) -> str:
    """Drop the credentials and query strings of any URLs in the text."""
    # A password may hold a slash, but a port is not followed by one that leads to an "@".
    text = re.sub(r"(?<=://)([^/\s]*|[^/\s:]*:(?!\d*/)[^\s@]*)@", "", text)
    return re.sub(r"(://[^?\s]*)\?[^\s'\"]*", r"\1", text)


@dataclass(frozen=True)
class Location:
    """An absolute path with its links resolved, or a URL."""

    url: str = field(repr=False)
    options: dict[str, Any] = field(default_factory=dict, repr=False, compare=False)

    @classmethod
    def of(cls, path: PathLike, storage_options: dict[str, Any] | None = None) -> "Location":
        text = os.fspath(path).removeprefix("file://")
        if re.search(r"\bs3a?://[^/]*[:@]", text):  # the client would quote it as a bucket's name
            raise InputError(
                "an S3 URL cannot hold credentials: set AWS_ACCESS_KEY_ID and "
                "AWS_SECRET_ACCESS_KEY, or pass storage_options"
            )
        if "://" in text:
            return cls(text.rstrip("/"), storage_options or {})
        if not text:
            raise InputError("the path is empty")
        return cls(str(Path(text).expanduser().resolve()))

    @classmethod
    def of_store(cls, path: StorePath) -> "Location | None":
        """Where an open store keeps its files, if it has any."""
        store = path.store
        while isinstance(store, WrapperStore):
            store = store._store
        if isinstance(store, LocalStore):
            return cls.of(store.root / path.path)
        if isinstance(store, ZipStore):
            return cls.of(store.path)
        if isinstance(store, FsspecStore):
            # Without its options, a worker would look for it at the provider's default endpoint.
            filesystem = getattr(store.fs, "sync_fs", store.fs)
            options = {k: v for k, v in filesystem.storage_options.items() if k != "asynchronous"}
            return cls.of(filesystem.unstrip_protocol(f"{store.path}/{path.path}"), options)
        return None

    def __str__(self) -> str:
        return redact(self.url)

    @property
    def is_local(self) -> bool:
        return "://" not in self.url

    def suffixed(self, suffix: str) -> "Location":
        return Location(self.url + suffix, self.options)

    def holds(self, other: "Location") -> bool:
        """Whether `other` is this location or lies inside it."""
        return f"{other}/".startswith(f"{str(self).rstrip('/')}/")

    def filesystem(self) -> tuple[PatientFiles, str]:
        if self.is_local:
            return PatientFiles(LocalFileSystem()), self.url
        filesystem, path = self._connect(fsspec.url_to_fs, **self.options)
        # Workers write behind this process's back, so remembered listings would be stale.
        filesystem.invalidate_cache()
        return PatientFiles(filesystem), path

    def exists(self) -> bool:
        filesystem, path = self.filesystem()
        # Object stores and web servers may have no folders, but a Zarr node always has metadata.
        marks = ("/zarr.json", "/.zarray", "")
        with self.blamed("read"):
            return any(filesystem.exists(path + mark) for mark in marks)

    @contextmanager
    def blamed(self, verb: str) -> Iterator[None]:
        """Name this place in a store's errors, and tell a wrong path or key from a fault."""
        try:
            yield
        except Exception as error:
            if not is_store_error(error):
                raise
            reason = redact(str(getattr(error, "strerror", None) or error))
            kind = InputError if is_refusal(error) else OSError
            raise kind(f"cannot {verb} {self}: {reason}") from None

    def store(self, *, read_only: bool = True) -> StorePath:
        if not self.is_local:
            options = {"storage_options": self.options, "read_only": read_only}
            return StorePath(self._connect(PatientStore.from_url, **options))
        if read_only and self.url.lower().endswith(".zip") and os.path.isfile(self.url):
            return StorePath(sync(ZipStore.open(self.url, mode="r")))
        return StorePath(LocalStore(self.url, read_only=read_only))

    def _connect(self, opener: Any, **options: Any) -> Any:
        try:
            return opener(self.url, **options)
        except (ImportError, ValueError) as error:
            raise InputError(f"cannot open {self}: {redact(str(error))}") from None
