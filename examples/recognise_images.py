"""Recognise handwritten digits: project the images with 2DLPP, then classify their features."""

import tempfile
from pathlib import Path

import numpy as np
import zarr
from sklearn.datasets import load_digits
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline

import dasksub


def main(folder):
    # The UCI optical digits of Alpaydin and Kaynak, which come with scikit-learn.
    digits = load_digits()
    gallery, queries = folder / "gallery.zarr", folder / "queries.zarr"
    zarr.create_array(gallery, data=digits.images[:1000].astype(np.uint8))
    zarr.create_array(queries, data=digits.images[1000:].astype(np.uint8))
    labels, truth = digits.target[:1000], digits.target[1000:]

    for classifier in KNeighborsClassifier(1), dasksub.CRC(), dasksub.DSL():
        pipeline = make_pipeline(dasksub.TwoDLPP(n_components=4), classifier).fit(gallery, labels)
        print(f"2DLPP and {type(classifier).__name__}: {pipeline.score(queries, truth):.1%}")

    # A pipeline of dasksub steps is one model, which scores a store of any size.
    dasksub.save(pipeline, folder / "model.zarr")
    scores = dasksub.score(dasksub.load(folder / "model.zarr"), queries, out=folder / "scores.zarr")
    print(f"saved, loaded and scored to Zarr: {np.mean(scores['label'].values == truth):.1%}")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        main(Path(folder))
