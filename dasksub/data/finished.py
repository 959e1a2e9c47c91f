"""Reading a finished group, where Zarr would give zeros for anything that is no longer there."""

import json
from typing import Any

from zarr.abc.store import Store
from zarr.storage import WrapperStore

from dasksub.data.location import Location
from dasksub.data.nodes import MARK
from dasksub.errors import InputError

# Zarr asks for each of these to learn a node's format.
_METADATA = ("zarr.json", ".zarray", ".zattrs", ".zgroup", ".zmetadata")


class FinishedStore(WrapperStore[Store]):
    """Raises if a chunk is missing, or the group is not the one that was built in `folder`."""

    def __init__(self, location: Location, folder: Any) -> None:
        self._inner = location.store().store
        super().__init__(self._inner)
        self._location, self._folder = location, folder

    def __reduce__(self) -> tuple[Any, ...]:
        return FinishedStore, (self._location, self._folder)

    def with_read_only(self, read_only: bool = False) -> FinishedStore:
        return self

    # The group is checked after the chunk is read, so that it cannot be replaced in between.
    async def get(self, key: str, prototype: Any, byte_range: Any = None) -> Any:
        try:
            content = await self._inner.get(key, prototype, byte_range)
        except FileNotFoundError:  # a local store looks for its folder when it is first used
            raise self._gone() from None
        if key.endswith(_METADATA):
            return content
        return self._checked(key, content, await self._inner.get("zarr.json", prototype))

    def get_sync(self, key: str, **options: Any) -> Any:
        read = self._inner.get_sync  # type: ignore[attr-defined]
        try:
            content = read(key, **options)
        except FileNotFoundError:
            raise self._gone() from None
        if key.endswith(_METADATA):
            return content
        return self._checked(key, content, read("zarr.json"))

    def _gone(self) -> InputError:
        return InputError(
            f"{self._location} has been moved or removed, or a worker cannot see it: open it "
            "again where it is now"
        )

    def _checked(self, key: str, content: Any, group: Any) -> Any:
        if group is None:
            raise self._gone()
        mark = json.loads(group.to_bytes()).get("attributes", {}).get(MARK, {})
        if mark.get("folder") != self._folder:
            raise InputError(f"{self._location} has been replaced since it was opened")
        if content is None:
            raise InputError(f"{self._location} is damaged or half copied: it lacks {key}")
        return content
