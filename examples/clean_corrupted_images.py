"""Split images with dead and hot pixels into a clean part and an error. Writes corrupted.png."""

import matplotlib.pyplot as plt
import numpy as np

import dasksub

rng = np.random.default_rng(0)

# Four textures, each seen at any phase and brightness: a three-dimensional subspace apiece.
rows, columns = np.mgrid[:16, :16]
waves = np.array([0.5 * rows, 0.7 * columns, 0.4 * (rows + columns), 0.9 * np.hypot(rows, columns)])
textures = rng.integers(4, size=400)
phases, brightness = rng.uniform(0, 7, (400, 1, 1)), rng.uniform(0.6, 1, (400, 1, 1))
originals = brightness * (0.5 + 0.4 * np.sin(waves[textures] + phases))
broken = rng.random(originals.shape) < 0.06
images = np.where(broken, rng.integers(2, size=originals.shape), originals)

model = dasksub.lrr(images, error="l1", n_clusters=4)
parts = model.decompose(images).compute()

print(f"accuracy {dasksub.clustering_accuracy(textures, model.labels_):.1%}")
for name, values in ("corrupted", images), ("cleaned", parts["clean"].values):
    print(
        f"mean distance of a {name} pixel from the truth: {np.abs(values - originals).mean():.4f}"
    )

figure, axes = plt.subplots(3, 8, figsize=(8, 3.3), layout="constrained")
shown = {"input": images, "clean": parts["clean"], "|error|": abs(parts["error"])}
for row, (name, stack) in zip(axes, shown.items(), strict=True):
    row[0].set_ylabel(name)
    for panel, image in zip(row, stack, strict=False):
        panel.imshow(image, cmap="gray", vmin=0, vmax=1)
        panel.set(xticks=[], yticks=[])
figure.savefig("corrupted.png")
