"""One image file as height x width, or height x width x bands, at its own depth."""

import os
from pathlib import Path

import numpy as np

from dasksub.conversion.limits import require_memory
from dasksub.data import decoding
from dasksub.errors import InputError
from dasksub.extras import MissingExtraError, needing
from dasksub.report import times

with needing("convert", "reading images"):
    from PIL import Image, ImageOps

SUFFIXES = (
    *(".png", ".jpg", ".jpeg", ".pgm", ".ppm", ".pbm", ".pnm"),
    *(".bmp", ".gif", ".webp", ".tif", ".tiff"),
)
# Pillow goes by a file's content, and hands some other formats to outside programs.
_FORMATS = ("PNG", "JPEG", "PPM", "BMP", "GIF", "WEBP", "TIFF")
_RESIZABLE: dict[tuple, tuple] = {(): ("u1", "u2", "i4", "f4"), (3,): ("u1",)}  # by their bands
_SEVERAL_FRAMES = "it holds several frames: save each as an image"


def decode(folder: Path, name: str, colour: bool | None) -> np.ndarray:
    path = os.path.join(folder, name)
    try:
        pixels = _measured_tiff(path) if name.lower().endswith((".tif", ".tiff")) else None
        if pixels is None:
            with Image.open(path, formats=_FORMATS) as image:
                pixels = _deep_colour(image, path)
                pixels = _ordinary(image, colour) if pixels is None else pixels
        if colour and pixels.ndim == 2:
            return np.dstack([pixels] * 3)
        if colour is not None and pixels.shape[2:] != ((3,) if colour else ()):
            raise InputError(f"its {pixels.dtype} bands can only be kept: drop --grey or --colour")
        return pixels
    except MissingExtraError:
        raise
    except (OSError, ValueError, SyntaxError, RuntimeError, Image.DecompressionBombError) as error:
        raise InputError(f"{name}: {error}") from None


def resized(pixels: np.ndarray, size: tuple[int, ...]) -> np.ndarray:
    if pixels.dtype not in _RESIZABLE.get(pixels.shape[2:], ()):
        raise InputError(
            f"resize does not take {times(pixels.shape)} {pixels.dtype}: do it beforehand"
        )
    if pixels.dtype == np.uint16:  # Pillow 11 lets these wrap around at a sharp edge
        return resized(pixels.astype(np.float32), size).clip(0, 65535).round().astype(np.uint16)
    return np.asarray(Image.fromarray(pixels).resize((size[1], size[0]), Image.Resampling.BICUBIC))


def _measured_tiff(path: str) -> np.ndarray | None:
    """The values of a TIFF that is no ordinary picture, which Pillow would change."""
    from dasksub.conversion.readers.tiff import gdal_attrs, tifffile

    with tifffile.TiffFile(path) as file:
        page = file.pages.first
        attrs = gdal_attrs(page, page.samplesperpixel)
        is_scaled = not attrs.keys().isdisjoint(decoding.SCALES)
        has_more_bands = tifffile.EXTRASAMPLE.UNSPECIFIED in page.extrasamples
        if page.bitspersample <= 8 and page.dtype != np.int8 and not (has_more_bands or is_scaled):
            return None
        if len(file.series[0].pages) > 1 or len(file.series) > 1:
            raise InputError(_SEVERAL_FRAMES)
        require_memory(page.shape, page.dtype)
        pixels = page.asarray()
        pixels = np.moveaxis(pixels, page.axes.index("S"), -1) if "S" in page.axes else pixels
    packing = decoding.packing_of(attrs if is_scaled else {}, pixels.shape, pixels.dtype, (0, 1))
    return decoding.decode(pixels, packing)


def _deep_colour(image: Image.Image, path: str) -> np.ndarray | None:
    """Pillow keeps only 8 bits of a colour."""
    stored = image.tile[0].args if image.format in ("PNG", "PPM") else None  # type: ignore[attr-defined]
    if image.mode == "RGB" and isinstance(stored, tuple) and stored[-1] > 255:
        raise InputError("it has more than 8 bits of colour: save it as PNG or TIFF")
    if stored in ("RGBA;16B", "LA;16B"):
        raise InputError("it has 16 bits and an alpha channel: save it without the alpha")
    if stored != "RGB;16B":
        return None
    with needing("convert", "reading 16-bit colour"):
        import imagecodecs

    return imagecodecs.png_decode(Path(path).read_bytes())


def _ordinary(image: Image.Image, colour: bool | None) -> np.ndarray:
    if image.format != "MPO" and getattr(image, "is_animated", False):
        raise InputError(_SEVERAL_FRAMES)
    ImageOps.exif_transpose(image, in_place=True)
    if image.mode.startswith("I;16"):
        return np.asarray(image).astype(np.uint16)
    if image.mode in ("I", "F"):
        return np.asarray(image)
    is_grey = image.mode in ("1", "L", "LA")
    if image.mode == "P":
        palette = np.reshape(image.getpalette() or (), (-1, 3))
        is_grey = bool((palette == palette[:, :1]).all())
    if image.has_transparency_data:
        # Grey shows both black and white drawings.
        image = Image.alpha_composite(Image.new("RGBA", image.size, "grey"), image.convert("RGBA"))
    mode = "L" if is_grey or colour is False else "RGB"
    return np.asarray(image if image.mode == mode else image.convert(mode))
