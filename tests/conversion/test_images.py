import imagecodecs
import numpy as np
import pytest
import tifffile
from numpy.testing import assert_array_equal
from PIL import Image

from dasksub import InputError

GREY = np.random.default_rng(0).integers(0, 256, (6, 4), np.uint8)


@pytest.fixture
def folder(tmp_path):
    def fill(images, **options):
        for name, pixels in images.items():
            (tmp_path / "images" / name).parent.mkdir(parents=True, exist_ok=True)
            Image.fromarray(pixels).save(tmp_path / "images" / name, **options)
        return tmp_path / "images"

    return fill


@pytest.mark.parametrize("threaded", [False, True])
def test_subfolders_are_classes_in_natural_order(folder, convert, monkeypatch, threaded):
    if threaded:
        monkeypatch.setattr("dasksub.conversion.readers.images._PIXELS_WORTH_THREADS", 1)
    names = ["s2/2.pgm", "s2/10.PNG", "s10/1.bmp"]
    path = folder({name: GREY // (at + 1) for at, name in enumerate(names)})
    (path / "s2/Thumbs.db").touch()
    (path / "s2/._2.pgm").touch()
    found = convert(path)
    assert_array_equal(found["X"], [GREY, GREY // 2, GREY // 3], strict=True)
    assert (found["y"].tolist(), found["id"].tolist()) == (["s2", "s2", "s10"], names)
    assert found["understood"]["left out"] == "s2/Thumbs.db"


def test_sizes_must_agree_unless_resized(folder, convert):
    path = folder({"1.png": GREY, "2.png": np.full((9, 9), 77, np.uint8), "3.png": GREY})
    with pytest.raises(InputError, match=r"2\.png: it is 9 x 9.*--resize 6,4"):
        convert(path)
    found = convert(path, resize=(3, 2))
    assert_array_equal(found["X"][1], np.full((3, 2), 77))
    assert "y" not in found


def test_colour_is_kept_unless_grey_is_asked_for(folder, convert):
    red = np.dstack([GREY, 0 * GREY, 0 * GREY])
    path = folder({"1.png": GREY, "2.png": red})
    assert_array_equal(convert(path)["X"], [np.dstack([GREY] * 3), red])
    assert convert(path, colour=False)["X"].shape == (2, 6, 4)


def test_sixteen_bits_are_kept_and_never_clipped(folder, convert):
    deep = GREY.astype(np.uint16) * 200
    assert_array_equal(convert(folder({"1.png": deep}))["X"], deep[None], strict=True)
    edge = np.repeat(np.array([[0, 0, 65535, 65535]], np.uint16), 6, axis=0)
    wider = convert(folder({"1.png": edge}), resize=(6, 16))["X"][0, 0]
    assert (wider[0], wider[-1], np.diff(wider.astype(int)).min()) == (0, 65535, 0)
    with pytest.raises(InputError, match="uint8, not uint16"):
        convert(folder({"2.png": GREY}))


def test_a_photograph_is_turned_upright(folder, convert):
    exif = Image.Exif()
    exif[0x0112] = 6
    assert_array_equal(convert(folder({"1.png": GREY}, exif=exif))["X"][0], np.rot90(GREY, -1))


def test_a_damaged_image_is_named(folder, convert):
    path = folder({"a/1.png": GREY})
    (path / "a/2.png").write_text("not an image")
    with pytest.raises(InputError, match=r"a/2\.png"):
        convert(path)


@pytest.mark.parametrize("ink", [0, 255])
def test_a_drawing_on_a_transparent_ground_is_kept(folder, convert, ink):
    drawn = GREY > 128
    pixels = np.dstack([np.full((*GREY.shape, 3), ink), 255 * drawn]).astype(np.uint8)
    found = convert(folder({"a.png": pixels}), colour=False)
    assert_array_equal(found["X"][0], np.where(drawn, ink, 128))


def test_sets_that_each_have_the_classes_are_asked_about(folder, convert):
    path = folder({"train/cat/1.png": GREY, "test/cat/1.png": GREY})
    with pytest.raises(InputError, match="test/cat and train/cat may be one class or two"):
        convert(path)


def test_a_folder_called_na_is_a_class(folder, convert):
    assert convert(folder({"EU/1.png": GREY, "NA/1.png": GREY}))["y"].tolist() == ["EU", "NA"]


def test_one_image_of_an_odd_size_can_be_left_out(folder, convert):
    path = folder({"a/0.png": GREY.T, "a/1.png": GREY, "b/1.png": GREY})
    with pytest.raises(InputError, match=r"a/0\.png: it is 4 x 6.*--ignore a/0\.png"):
        convert(path)
    found = convert(path, ignore="a/0.png")
    assert (found["y"].tolist(), found["understood"]["left out"]) == (["a", "b"], "a/0.png")


def test_sixteen_bit_colour_is_kept(tmp_path, convert):
    deep = np.dstack([GREY, GREY // 2, GREY // 3]).astype(np.uint16) * 201
    (tmp_path / "im").mkdir()
    (tmp_path / "im/1.png").write_bytes(imagecodecs.png_encode(deep))
    assert_array_equal(convert(tmp_path / "im")["X"], deep[None], strict=True)
    for options, message in ({"colour": False}, "only be kept"), ({"resize": (3, 2)}, "beforehand"):
        with pytest.raises(InputError, match=message):
            convert(tmp_path / "im", **options)
    (tmp_path / "im/1.png").write_bytes(imagecodecs.png_encode(np.dstack([deep, deep[..., 0]])))
    with pytest.raises(InputError, match="without the alpha"):
        convert(tmp_path / "im")
    (tmp_path / "im/1.png").unlink()
    (tmp_path / "im/1.ppm").write_bytes(b"P6 4 6 65535\n" + deep.astype(">u2").tobytes())
    with pytest.raises(InputError, match="more than 8 bits"):
        convert(tmp_path / "im")


@pytest.mark.parametrize(
    ("pixels", "options"),
    [
        (GREY.view(np.int8), {}),
        (GREY.astype(np.uint32) << 24, {"compression": "lzw"}),
        (np.dstack([GREY] * 3).astype(np.uint16) * 201, {}),
        (np.dstack([GREY] * 4), {"photometric": "rgb", "extrasamples": ["unspecified"]}),
        (np.dstack([GREY] * 5), {"photometric": "minisblack", "planarconfig": "contig"}),
    ],
)
def test_a_tiff_keeps_its_values_and_bands(tmp_path, convert, pixels, options):
    (tmp_path / "im").mkdir()
    tifffile.imwrite(tmp_path / "im/1.tif", pixels, **options)
    assert_array_equal(convert(tmp_path / "im")["X"], pixels[None], strict=True)
