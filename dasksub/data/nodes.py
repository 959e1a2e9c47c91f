"""The Zarr array or group that lies at a location."""

from contextlib import suppress
from typing import Any

import zarr
from zarr.storage import StorePath

from dasksub.data.location import Location, redact
from dasksub.data.retries import is_refusal
from dasksub.errors import InputError

# The attribute on every group and array that dasksub writes.
MARK = "dasksub"


def open_node(location: Location) -> zarr.Array | zarr.Group:
    """The array or group at a location, read-only, so that a mistyped path creates nothing."""
    path = location.store()
    try:
        with location.blamed("read"):
            node = _node_at(path)
    except InputError:
        raise
    except (ValueError, TypeError, LookupError, AttributeError, AssertionError) as error:
        reason = redact(" ".join(str(error).split())) or "its metadata is damaged"
        raise InputError(f"cannot read {location}: {reason}") from None
    if node is None and not location.exists():
        raise InputError(f"{location} does not exist")
    if node is None:
        raise InputError(
            f"{location} is not a Zarr array or group (`dasksub convert` makes one from a file of "
            "samples or a folder of images)"
        )
    mark = node.attrs.get(MARK)
    if isinstance(mark, dict) and not mark.get("complete"):
        raise InputError(f"{location} was left by a job that did not finish")
    return node


def encoding_of(node: Any) -> str:
    """What AnnData would read the node as, if anything."""
    return str(getattr(node, "attrs", {}).get("encoding-type", ""))


def parent_of(node: zarr.Array | zarr.Group, options: dict[str, Any] | None) -> zarr.Group | None:
    path = node.store_path
    if path.path:
        path = StorePath(path.store, path.path.rpartition("/")[0])
    elif location := Location.of_store(path):
        path = Location(location.parent.url, options or location.options).store()
    try:
        return zarr.open_group(path, mode="r", use_consolidated=False)
    except Exception as error:
        if isinstance(error, ValueError) or is_refusal(error):  # it stands alone
            return None
        raise


def _node_at(path: StorePath) -> zarr.Array | zarr.Group | None:
    with suppress(zarr.errors.NodeTypeValidationError, FileNotFoundError):
        return zarr.open_array(path, mode="r")
    with suppress(FileNotFoundError):
        # Consolidated metadata may be stale, and hide arrays.
        return zarr.open_group(path, mode="r", use_consolidated=False)
    return None
