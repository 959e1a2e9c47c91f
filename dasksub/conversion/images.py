"""A folder of images, with a subfolder for each class."""

import functools
import os
from collections.abc import Iterator
from contextlib import ExitStack, closing
from pathlib import Path
from typing import Any

import numpy as np
from dask.task_spec import Task

from dasksub.conversion.contents import BATCH_BYTES, Batch, Contents
from dasksub.conversion.names import natural_order
from dasksub.conversion.request import NONE, Request, option
from dasksub.data.source import spans
from dasksub.engine.runners import ThreadRunner, local_threads
from dasksub.errors import InputError
from dasksub.extras import needing
from dasksub.report import listed, times

with needing("convert", "reading images"):
    from PIL import Image, ImageOps

_SUFFIXES = (
    *(".png", ".jpg", ".jpeg", ".pgm", ".ppm", ".pbm", ".pnm"),
    *(".bmp", ".gif", ".webp", ".tif", ".tiff"),
)
# Pillow goes by a file's content, and hands some other formats to outside programs.
_FORMATS = ("PNG", "JPEG", "PPM", "BMP", "GIF", "WEBP", "TIFF")
# So many images, spread over the folder, decide between grey and colour.
_PROBES = 64
# Smaller files are decoded faster by one thread than by several that wait for the interpreter.
_PIXELS_WORTH_THREADS = 128 * 128
_DTYPES = {"L": np.uint8, "RGB": np.uint8, "I;16": np.uint16, "I": np.int32, "F": np.float32}


def read_images(folder: Path, request: Request, stack: ExitStack) -> Contents:
    request.allow_only("a folder of images", "resize", "colour")
    files, others = _list(folder)
    if not files:
        raise InputError(f"it holds no images ({', '.join(_SUFFIXES)})")
    probes = [_opened(folder, name, _probe) for name in files[:: -(-len(files) // _PROBES)]]
    modes, size = [mode for mode, _ in probes], request.resize or probes[0][1]
    mode = "RGB" if request.colour or (request.colour is None and "RGB" in modes) else modes[0]
    mode = "L" if mode == "RGB" and request.colour is False else mode
    shape = (*size, 3) if mode == "RGB" else size
    pixels = functools.partial(_pixels, mode=mode, size=size, request=request)
    runner = stack.enter_context(closing(ThreadRunner()))
    threads = local_threads() if np.prod(probes[0][1]) >= _PIXELS_WORTH_THREADS else 1

    def decode(names: list[str], into: np.ndarray) -> None:
        for at, name in enumerate(names):
            into[at] = _opened(folder, name, pixels)

    def batches() -> Iterator[Batch]:
        rows = int(np.clip(BATCH_BYTES // np.empty(shape, _DTYPES[mode]).nbytes, threads, 4096))
        for start, stop in spans(len(files), rows):
            names, X = files[start:stop], np.empty((stop - start, *shape), _DTYPES[mode])
            jobs = [
                functools.partial(decode, names[at::threads], X[at::threads])
                for at in range(threads)
            ]
            graph = {("decode", at): Task(("decode", at), job) for at, job in enumerate(jobs)}
            runner.compute(graph, list(graph), None)
            yield {"X": X, "id": np.array(names, object)}

    kind = "colour" if mode == "RGB" else "grey"
    facts = {"read": f"{len(files):,} {kind} image(s), in natural order; their paths are the ids"}
    if request.resize:
        facts["resized"] = f"to {times(size)} (height x width)"
    if others:
        facts["left out"] = listed(others, 3)
    contents = Contents(batches(), facts, n_samples=len(files))
    if request.labels_given:
        contents.labels = request.labels
    elif request.labels not in (None, NONE):
        raise InputError(f"labels must be a file or {NONE!r}, and {request.labels} does not exist")
    elif request.labels is None and any("/" in name for name in files):
        contents.labels = np.array([name.rpartition("/")[0] for name in files], object)
        contents.label_origin, contents.label_gaps = "the subfolders", ("",)
        _refuse_splits(set(contents.labels))
    return contents


def _refuse_splits(classes: set[str]) -> None:
    """train/cat and test/cat are one class in two sets, or else two classes."""
    first: dict[str, str] = {}
    for path in sorted(classes):
        if (other := first.setdefault(path.rpartition("/")[2], path)) != path:
            raise InputError(
                f"{other} and {path} may be one class or two: convert each set's folder by itself, "
                f"or pass {option('labels')} with a file or {NONE!r}"
            )


def _list(folder: Path) -> tuple[list[str], list[str]]:
    """The images' paths inside the folder, and the other files'. Hidden ones count as neither."""

    def refuse(error: OSError) -> None:
        raise error

    images: list[str] = []
    others: list[str] = []
    for parent, subfolders, names in os.walk(folder, onerror=refuse, followlinks=True):
        above = Path(parent).resolve()
        subfolders[:] = [
            name
            for name in sorted(subfolders, key=natural_order)
            if not name.startswith((".", "__MACOSX"))
            and not name.endswith(".zarr")
            and not above.is_relative_to(Path(parent, name).resolve())  # a link back up
        ]
        prefix = "".join(f"{part}/" for part in Path(parent).relative_to(folder).parts)
        for name in sorted(names, key=natural_order):
            if not name.startswith("."):
                (images if name.lower().endswith(_SUFFIXES) else others).append(prefix + name)
    return images, others


def _opened(folder: Path, name: str, use: Any) -> Any:
    try:
        with Image.open(os.path.join(folder, name), formats=_FORMATS) as image:
            if image.format != "MPO" and getattr(image, "is_animated", False):
                raise InputError("it holds several frames: save each as an image")
            ImageOps.exif_transpose(image, in_place=True)
            return use(image)
    except (OSError, ValueError, SyntaxError, Image.DecompressionBombError) as error:
        raise InputError(f"{name}: {error}") from None


def _mode(image: Image.Image) -> str:
    if image.mode.startswith("I;16"):
        return "I;16"
    if image.mode == "P":
        palette = np.reshape(image.getpalette() or (), (-1, 3))
        return "L" if (palette == palette[:, :1]).all() else "RGB"
    return image.mode if image.mode in _DTYPES else "L" if image.mode in ("1", "LA") else "RGB"


def _probe(image: Image.Image) -> tuple[str, tuple[int, int]]:
    return _mode(image), (image.height, image.width)


def _pixels(image: Image.Image, mode: str, size: tuple[int, int], request: Request) -> np.ndarray:
    own = _mode(image)
    if _DTYPES[own] != _DTYPES[mode]:
        raise InputError(
            f"its pixels are {np.dtype(_DTYPES[own])}, not {np.dtype(_DTYPES[mode])}: the images "
            "must be of one depth, which in colour is 8 bits"
        )
    if (own, mode, request.colour) == ("RGB", "L", None):
        raise InputError("it is in colour, unlike the others: pass colour= (--colour or --grey)")
    if image.has_transparency_data and _DTYPES[own] == np.uint8:
        # Grey shows both black and white drawings.
        image = Image.alpha_composite(Image.new("RGBA", image.size, "grey"), image.convert("RGBA"))
    if image.mode != mode and mode != "I;16":
        image = image.convert(mode)
    if (image.height, image.width) != size:
        if not request.resize:
            raise InputError(
                f"it is {image.height} x {image.width}, but the first is {times(size)}: pass "
                + option("resize", size)
            )
        image = image.resize(size[::-1], Image.Resampling.BICUBIC)
    return np.asarray(image)
