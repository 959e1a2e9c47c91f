"""Opening a file that may be compressed."""

from pathlib import Path
from typing import IO

from fsspec.implementations.local import LocalFileSystem


def open_bytes(path: Path) -> IO[bytes]:
    return LocalFileSystem().open(str(path), "rb", compression="infer")


def open_text(path: Path, encoding: str | None) -> IO[str]:
    options = {"compression": "infer", "encoding": encoding or "utf-8-sig"}
    return LocalFileSystem().open(str(path), "rt", **options)
