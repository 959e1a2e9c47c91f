"""A folder of images, with a subfolder for each class."""

import math
import os
from collections import Counter
from collections.abc import Iterator
from contextlib import ExitStack
from pathlib import Path

import numpy as np

from dasksub.conversion.contents import BATCH_BYTES, TEXT, Batch, Contents
from dasksub.conversion.limits import require_disk
from dasksub.conversion.names import natural_order
from dasksub.conversion.options import NONE, Options, option
from dasksub.conversion.readers.pixels import SUFFIXES, decode, resized
from dasksub.data.source import spans
from dasksub.engine.pool import map_ahead
from dasksub.engine.runners import local_threads
from dasksub.errors import InputError
from dasksub.report import listed, times

# So many images, spread over the folder, decide its size, and between grey and colour.
_PROBES = 64
# Smaller files are decoded faster by one thread than by several that wait for the interpreter.
_PIXELS_WORTH_THREADS = 128 * 128


def read_images(folder: Path, options: Options, stack: ExitStack) -> Contents:
    options.allow_only("a folder of images", "resize", "colour", "ignore")
    files, others = _list(folder)
    for path in (Path(str(key)).as_posix() for key in options.ignore or ()):
        if not (found := {name for name in files if f"{name}/".startswith(f"{path}/")}):
            raise InputError(f"there is no image or subfolder {path!r} in it")
        files, others = [name for name in files if name not in found], [path, *others]
    if not files:
        raise InputError(f"it holds no images ({', '.join(SUFFIXES)})")
    probed = (decode(folder, name, options.colour) for name in files[:: -(-len(files) // _PROBES)])
    shapes, dtypes = zip(*((image.shape, image.dtype) for image in probed), strict=True)
    usual = Counter(shape[:2] for shape in shapes).most_common(1)[0][0]
    shape = (*(options.resize or usual), *max(shape[2:] for shape in shapes))
    image_bytes = math.prod(shape) * dtypes[0].itemsize
    require_disk(options.out, len(files) * image_bytes)
    threads = local_threads() if np.prod(usual) >= _PIXELS_WORTH_THREADS else 1

    def fill(share: tuple[list[str], np.ndarray]) -> None:
        names, into = share
        for at, name in enumerate(names):
            into[at] = _fitted(decode(folder, name, options.colour), into, name, options)

    def batches() -> Iterator[Batch]:
        rows = int(np.clip(BATCH_BYTES // image_bytes, threads, 4096))
        for start, stop in spans(len(files), rows):
            names, X = files[start:stop], np.empty((stop - start, *shape), dtypes[0])
            shares = [(names[at::threads], X[at::threads]) for at in range(threads)]
            list(map_ahead(fill, shares, threads))
            yield {"X": X, "id": np.array(names, TEXT)}

    kind = {(): "grey", (3,): "colour"}.get(shape[2:]) or f"{shape[2]}-band"
    facts = {"read": f"{len(files):,} {kind} image(s), in natural order; their paths are the ids"}
    if options.resize:
        facts["resized"] = f"to {times(options.resize)} (height x width)"
    if others:
        facts["left out"] = listed(others, 3)
    contents = Contents(batches(), facts, n_samples=len(files), labels=options.given_labels)
    if options.label_key is not None:
        raise InputError(f"labels must be a file or {NONE!r}, and {options.labels} does not exist")
    if options.labels is None and any("/" in name for name in files):
        contents.labels = np.array([name.rpartition("/")[0] for name in files], object)
        contents.label_origin, contents.label_gaps = "the subfolders", ("",)
        _refuse_splits(set(contents.labels))
    return contents


def _fitted(image: np.ndarray, batch: np.ndarray, name: str, options: Options) -> np.ndarray:
    """The image in the form of the batch's, or an error that says how it differs."""
    size, bands = batch.shape[1:3], batch.shape[3:]
    if image.dtype != batch.dtype:
        problem = f"its pixels are {image.dtype}, not {batch.dtype}: pass"
    elif image.shape[2:] != bands and (image.ndim, bands) != (2, (3,)):
        problem = "its bands are unlike the others': pass colour= (--colour or --grey), or"
    elif image.shape[:2] != size and not options.resize:
        problem = (
            f"it is {times(image.shape[:2])}, but most are {times(size)}: if it belongs with "
            f"them, pass {option('resize', size)}, or else"
        )
    else:
        image = image if image.shape[:2] == size else resized(image, size)
        return image[..., None] if image.ndim < batch.ndim - 1 else image
    raise InputError(f"{name}: {problem} {option('ignore', name)} to leave it out")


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
                (images if name.lower().endswith(SUFFIXES) else others).append(prefix + name)
    return images, others
