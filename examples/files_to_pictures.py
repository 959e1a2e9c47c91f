"""From a MATLAB file of a hyperspectral scene to pictures of its clusters.

Usage: files_to_pictures.py [FOLDER]. It makes up the scene, and leaves the pictures in the folder.
"""

import sys
import tempfile
from pathlib import Path

import numpy as np
import scipy.io

import dasksub
from dasksub import plot


def make_scene(height=60, width=80, bands=50, n_fields=5):
    """Slanted fields, each of whose spectra are mixtures of three smooth ones."""
    rng = np.random.default_rng(0)
    rows, columns = np.indices((height, width))
    fields = (rows + columns) * n_fields // (height + width)
    peaks = rng.uniform(0, bands, (n_fields, 3, 1))
    spectra = np.exp(-(((np.arange(bands) - peaks) / 3) ** 2))
    cube = np.einsum("hwk,hwkb->hwb", rng.uniform(0.2, 1, (height, width, 3)), spectra[fields])
    return cube + rng.normal(0, 0.01, cube.shape), fields + 1


def main(folder):
    with tempfile.TemporaryDirectory() as scratch:
        source, scene = Path(scratch, "scene.mat"), Path(scratch, "scene.zarr")
        scipy.io.savemat(source, dict(zip(("cube", "gt"), make_scene(), strict=True)))

        dasksub.convert(source, scene)
        model = dasksub.lrr(scene, n_clusters=5)
        print(model)

        pictures = {
            "map": plot.label_map(model),
            "affinity": plot.affinity(model, scene),
            "spectra": plot.decomposition(model, scene, n_samples=4),
            "confusion": plot.confusion(model, scene),
        }
    folder.mkdir(parents=True, exist_ok=True)
    for name, figure in pictures.items():
        figure.savefig(folder / f"{name}.png")
    print(f"The pictures are in {folder}")


if __name__ == "__main__":
    main(Path(sys.argv[1] if len(sys.argv) > 1 else tempfile.mkdtemp(prefix="dasksub-")))
