import numpy as np


def make_images(n=120, shape=(9, 7), n_classes=4, seed=0):
    """Noisy copies of a few patterns, as bytes that reach the top of their range."""
    rng = np.random.default_rng(seed)
    y = np.arange(n) % n_classes
    patterns = rng.uniform(0, 255, (n_classes, *shape))
    return (patterns[y] + rng.normal(0, 25, (n, *shape))).clip(0, 255).astype(np.uint8), y
