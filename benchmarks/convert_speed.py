"""`dasksub.convert` on a large file of each kind, against loading it whole and saving it as Zarr.

Usage: convert_speed.py FOLDER [make | time] [KIND ...]. Each side runs in a process of its own.
"""

import os
import resource
import shutil
import subprocess
import sys
import time
from pathlib import Path

import h5py
import numpy as np
import pandas as pd
import pyarrow
import pyarrow.csv
import scipy.io
import zarr
from PIL import Image

import dasksub

ROWS, TEXT_ROWS, FEATURES, IMAGES = 2_000_000, 400_000, 128, 10_000


def samples(n):
    rng = np.random.default_rng(0)
    return rng.standard_normal((n, FEATURES), np.float32), rng.integers(0, 10, n)


def table(n):
    X, y = samples(n)
    return pd.DataFrame(X).add_prefix("f").assign(label=y)


def make_hdf5(path):
    with h5py.File(path, "w") as file:
        file["X"], file["y"] = samples(ROWS)


def make_text(path, delimiter):
    options = pyarrow.csv.WriteOptions(delimiter=delimiter)
    pyarrow.csv.write_csv(pyarrow.table(table(TEXT_ROWS)), path, options)


def make_images(path, side, count):
    rng = np.random.default_rng(0)
    for at in range(count):
        (path / f"class{at % 10}").mkdir(parents=True, exist_ok=True)
        image = Image.fromarray(rng.integers(0, 256, (16, 16, 3), np.uint8)).resize((side, side))
        image.save(path / f"class{at % 10}/{at}.jpg")


def load_images(path):
    return np.stack([np.asarray(Image.open(file)) for file in sorted(path.glob("*/*"))])


def features(frame):
    return frame.drop(columns="label").to_numpy()


# How each kind is made, and how it is usually loaded.
KINDS = {
    "x.npy": (lambda path: np.save(path, samples(ROWS)[0]), np.load),
    "x.npz": (lambda path: np.savez(path, X=samples(ROWS)[0]), lambda path: np.load(path)["X"]),
    "x.h5": (make_hdf5, lambda path: h5py.File(path)["X"][:]),
    "x.mat": (
        lambda path: scipy.io.savemat(path, dict(zip("Xy", samples(ROWS), strict=True))),
        lambda path: scipy.io.loadmat(path)["X"],
    ),
    "x.parquet": (
        lambda path: table(ROWS).to_parquet(path, use_dictionary=False),
        lambda path: features(pd.read_parquet(path)),
    ),
    "x.csv": (lambda path: make_text(path, ","), lambda path: features(pd.read_csv(path))),
    "x.txt": (
        lambda path: make_text(path, " "),
        lambda path: features(pd.read_csv(path, sep=r"\s+")),
    ),
    "small_jpegs": (lambda path: make_images(path, 32, IMAGES), load_images),
    "large_jpegs": (lambda path: make_images(path, 256, IMAGES // 4), load_images),
}


def measure(path, side):
    out, convert = path.with_name("out.zarr"), dasksub.convert
    os.sync()  # so that neither side waits for the other's writes
    began = time.perf_counter()
    if side == "convert":
        convert(path, out, quiet=True)
    else:
        zarr.create_array(str(out), data=KINDS[path.name][1](path))
    seconds = time.perf_counter() - began
    print(f"{seconds:.1f} s, {resource.getrusage(resource.RUSAGE_SELF).ru_maxrss >> 10} MiB")
    shutil.rmtree(out)


def main(folder, step=None, *kinds):
    Path(folder).mkdir(exist_ok=True)
    for path in (Path(folder, kind) for kind in kinds or KINDS):
        if step in ("convert", "whole"):
            measure(path, step)
            continue
        if step == "make":
            KINDS[path.name][0](path)
            continue
        command = [sys.executable, __file__, folder]
        if not path.exists():
            subprocess.run([*command, "make", path.name], check=True)
        size = sum(file.stat().st_size for file in (*path.glob("*/*"), path))
        # The sides take turns, and the faster of two runs counts: the first may find a cold cache.
        runs = [
            subprocess.check_output([*command, side, path.name], text=True).strip()
            for side in ("convert", "whole") * 2
        ]
        ours, usual = (min(runs[at::2], key=lambda run: float(run.split()[0])) for at in (0, 1))
        print(f"{path.name}, {size / 1e6:.0f} MB: convert {ours}; loaded whole {usual}", flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:] or sys.exit(__doc__))
