"""A Zarr store at a URL."""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable
from typing import TYPE_CHECKING, Any

import zarr.api.asynchronous
from zarr.errors import ContainsArrayError
from zarr.storage import FsspecStore

from dasksub.data.retries import awaited_retrying
from dasksub.errors import InputError

if TYPE_CHECKING:
    from dasksub.data.location import Location


class RemoteStore(FsspecStore):
    """Repeats each request by itself, so that Zarr's steps of several requests come through."""

    def __init__(self, location: Location, read_only: bool) -> None:
        plain = FsspecStore.from_url(location.url, location.options)
        super().__init__(plain.fs, read_only, plain.path)
        self.location = location

    def __reduce__(self) -> tuple[Any, ...]:
        return RemoteStore, (self.location, self.read_only)

    def with_read_only(self, read_only: bool = False) -> RemoteStore:
        return RemoteStore(self.location, read_only)

    async def get(self, *arguments: Any, **options: Any) -> Any:
        return await self._request(lambda store: FsspecStore.get(store, *arguments, **options))

    async def set(self, key: str, *arguments: Any, **options: Any) -> None:
        if self.location.has_folders:
            await asyncio.to_thread((self.location / key).parent.make_folder)
        await self._request(lambda store: FsspecStore.set(store, key, *arguments, **options))

    async def exists(self, key: str) -> bool:
        self.fs.invalidate_cache()
        return await self._request(lambda store: FsspecStore.exists(store, key))

    async def delete(self, key: str) -> None:
        # Zarr's own would take brackets in the path for a pattern.
        if await self.exists(key):
            await self._request(lambda store: store.fs._rm_file(f"{self.path}/{key}"))

    async def list_prefix(self, prefix: str) -> AsyncIterator[str]:
        for key in await self._listing(lambda store: FsspecStore.list_prefix(store, prefix)):
            yield key

    async def list_dir(self, prefix: str) -> AsyncIterator[str]:
        """Where a server does not list its files, a group's consolidated metadata may."""
        try:
            with (self.location / prefix).blamed("list"):
                names = await self._listing(lambda store: _names_in(store, prefix))
        except InputError as refusal:
            if not (names := await self._consolidated_names(prefix)):
                raise InputError(f"{refusal}. Add the array's name to the path") from None
        for name in names or await self._consolidated_names(prefix):
            yield name

    async def _consolidated_names(self, prefix: str) -> list[str]:
        try:
            group = await zarr.api.asynchronous.open_group(self, path=prefix, mode="r")
        except FileNotFoundError, ContainsArrayError:
            return []
        summary = group.metadata.consolidated_metadata
        return list(summary.metadata) if summary else []

    async def _listing(self, entries: Callable[[FsspecStore], AsyncIterator[str]]) -> list[str]:
        async def fresh(store: FsspecStore) -> list[str]:
            store.fs.invalidate_cache()
            return [entry async for entry in entries(store)]

        return await self._request(fresh)

    async def _request[T](self, action: Callable[[FsspecStore], Awaitable[T]]) -> T:
        async def attempt() -> T:
            if not self.location.has_folders:
                return await action(self)
            # An FTP connection serves one request at a time, and is closed when it lies idle.
            return await action(await asyncio.to_thread(self.with_read_only, self.read_only))

        return await awaited_retrying(attempt)


async def _names_in(store: FsspecStore, prefix: str) -> AsyncIterator[str]:
    path = "/".join(filter(None, [store.path, prefix.strip("/")]))
    try:
        entries = await store.fs._ls(path, detail=False)
    except FileNotFoundError:
        return
    for name in dict.fromkeys(entry.rstrip("/").rpartition("/")[2] for entry in entries):
        yield name
