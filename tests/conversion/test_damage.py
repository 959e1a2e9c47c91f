"""Files that lie about their size or are damaged, in a process whose memory and time are capped."""

import io
import json
import random
import struct
import subprocess
import sys
import zipfile

import h5py
import numpy as np
import pytest
import scipy.io
import scipy.sparse
import tifffile

from dasksub import InputError
from tests.conversion.test_arrays import save_v73
from tests.conversion.test_text import AS_SAVED

SPARSE = scipy.sparse.random_array((9, 6), density=0.4, rng=0, format="csc")
CAPPED = """
import json, pathlib, resource, sys
import psutil
import dasksub

convert, said = dasksub.convert, {}
cap = psutil.Process().memory_info().vms + (4 << 30)
resource.setrlimit(resource.RLIMIT_AS, (cap, cap))
resource.setrlimit(resource.RLIMIT_FSIZE, (1 << 26, 1 << 26))
for path in sorted(pathlib.Path(sys.argv[1]).iterdir()):
    print(path.name, file=sys.stderr)
    try:
        convert(path, sys.argv[2], sample_axis=0, overwrite=True, quiet=True)
        said[path.name] = ""
    except dasksub.InputError as error:
        said[path.name] = str(error)
print(json.dumps(said))
"""


def refusals(folder, seconds=120):
    """What `convert` says of each file, or "" if it converts."""
    command = [sys.executable, "-c", CAPPED, folder, f"{folder}.zarr"]
    result = subprocess.run(command, capture_output=True, text=True, timeout=seconds)
    assert result.returncode == 0, result.stderr[-1500:]
    return json.loads(result.stdout)


def write_liars(folder):
    """Gives the words that each file's refusal must have."""
    header = io.BytesIO()
    fields = {"descr": "<f8", "fortran_order": False, "shape": (10**11, 10)}
    np.lib.format.write_array_header_1_0(header, fields)
    (folder / "huge.npy").write_bytes(header.getvalue() + bytes(80))
    with zipfile.ZipFile(folder / "huge.npz", "w") as archive:
        archive.write(folder / "huge.npy", "X.npy")
    for name, value in ("huge.mat", np.ones((7, 3))), ("cells.mat", np.ones((7, 3), object)):
        scipy.io.savemat(folder / name, {"X": value})
        shapes = struct.pack("<ii", 7, 3), struct.pack("<ii", 2**31 - 1, 2**10)
        (folder / name).write_bytes((folder / name).read_bytes().replace(*shapes))
    for name, shape in ("huge.h5", (10**11, 10**4)), ("huge.nc", (10**11, 10**4)):
        with h5py.File(folder / name, "w") as file:
            file.create_dataset("X", shape, "f8", chunks=(10, 10))
            for axis, length in enumerate(shape if name == "huge.nc" else ()):
                scale = file.create_dataset(f"d{axis}", (length,), "f4", chunks=(10,))
                scale.make_scale("This is a netCDF dimension but not a netCDF variable.")
                file["X"].dims[axis].attach_scale(scale)
    with h5py.File(folder / "labels.h5", "w") as file:
        file["X"] = np.ones((7, 3))
        file.create_dataset("y", (7, 10**12), "i8", chunks=(7, 10))
    tifffile.imwrite(folder / "huge.tif", np.ones((4, 4), "f8"))
    with tifffile.TiffFile(folder / "huge.tif", mode="r+") as file:
        for name in "ImageWidth", "ImageLength":
            file.pages.first.tags[name].overwrite(10**7)
    banner = "%%MatrixMarket matrix coordinate real general\n"
    (folder / "huge.mtx").write_text(f"{banner}{10**9} {10**9} 1\n1 1 2\n")
    (folder / "many.mtx").write_text(f"{banner}9 9 {10**12}\n1 1 2\n")
    (folder / "index.mtx").write_text(f"{banner}9 9 1\n1 {10**8} 2\n")
    (folder / "huge.libsvm").write_text("1 2000000000:1\n" * 99)
    wrong = SPARSE.copy()
    wrong.indices[1] = 10**8
    scipy.sparse.save_npz(folder / "index.npz", wrong)
    save_v73(folder / "index73.mat", X=wrong)
    scipy.io.savemat(folder / "index.mat", {"X": wrong})
    return {
        "cut short": ["huge.npy", "huge.npz", "many.mtx"],
        "declares more": ["huge.mat", "cells.mat"],
        "free": ["huge.h5", "huge.nc"],
        "of memory": ["labels.h5", "huge.tif"],
        "drop the empty ones": ["huge.mtx", "huge.libsvm"],
        "out of range": ["index.npz", "index.mat", "index73.mat"],
        "out of bounds": ["index.mtx"],
    }


def write_mutants(folder, count, rng):
    """Sparse files with a few bytes changed."""
    writers = {
        "npz": lambda path: scipy.sparse.save_npz(path, SPARSE, compressed=False),
        "mat": lambda path: scipy.io.savemat(path, {"X": SPARSE}),
        "mtx": lambda path: scipy.io.mmwrite(path, SPARSE),
    }
    for suffix, write in writers.items():
        write(folder / f"sound.{suffix}")
        for at in range(count):
            content = bytearray((folder / f"sound.{suffix}").read_bytes())
            for place in rng.sample(range(len(content)), rng.randint(1, 3)):
                content[place] = rng.choice([0, 14, 255, rng.randrange(256)])
            (folder / f"mutant{at}.{suffix}").write_bytes(content)


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux enforces the cap on memory")
def test_false_sizes_and_indices_are_refused_before_they_do_harm(tmp_path):
    (folder := tmp_path / "files").mkdir()
    expected = write_liars(folder)
    write_mutants(folder, 15, random.Random(0))
    said = refusals(folder)
    for words, names in expected.items():
        for name in names:
            assert words in said[name], name
    assert [text for text in said.values() if "\n" in text or "allocate" in text] == []
    assert said["sound.npz"] == said["sound.mat"] == said["sound.mtx"] == ""


PIECES = [
    *',;\t |"\n\r#.-e0\0\ufeff',
    "",
    "\n\n",
    '""',
    "NA",
    "True",
    "1e999",
    "inf",
    "id",
    "label",
]


def mutated(rng):
    """A small table with a few of its characters or lines replaced, and options for it."""
    lines = rng.choice(list(AS_SAVED.values())).splitlines(keepends=True)
    text = "".join(lines[rng.choice([0, 0, 1]) : rng.choice([2, 3, 5, 12, 99])])
    for _ in range(rng.randint(1, 5)):
        at = rng.randrange(min(len(text), rng.choice([40, 9999])) + 1)
        text = text[:at] + rng.choice(PIECES) + text[at + rng.choice([0, 1, 1, 6, 40]) :]
    choices = {"sample_axis": 1, "header": rng.random() < 0.5, "labels": -1, "skip_rows": 1}
    return text, {name: value for name, value in choices.items() if rng.random() < 0.15}


def check_text(text, options, path, convert):
    """Either samples that all have their label and id, or a refusal in dasksub's own words."""
    path.write_bytes(text.encode())
    try:
        found = convert(path, **options)
    except InputError as error:
        return "\n" not in str(error) and error.__cause__ is None
    return all(len(found[name]) == len(found["X"]) for name in ("y", "id") if name in found)


def test_damaged_text_is_read_or_refused_in_one_line(tmp_path, convert):
    for seed in range(80):
        assert check_text(*mutated(random.Random(seed)), tmp_path / "t.csv", convert), seed
