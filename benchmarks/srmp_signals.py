"""Signals with a known shared support, for the SRMP benchmarks."""

import numpy as np


def sparse_signals(n, n_atoms, widths, n_nonzero, *, gross=0.0, size=5.0, noise=0.0, seed=0):
    """Gaussian unit atoms and coefficients. A share `gross` of the entries get Gaussian errors of
    `size` times the signals' deviation, and all get `noise` times it."""
    rng = np.random.default_rng(seed)
    support = np.array([rng.choice(n_atoms, n_nonzero, replace=False) for _ in range(n)])
    dictionaries, signals = [], []
    for width in widths:
        atoms = rng.standard_normal((n_atoms, width), np.float32)
        atoms /= np.linalg.norm(atoms, axis=1, keepdims=True)
        view = sum(rng.standard_normal((n, 1), np.float32) * atoms[used] for used in support.T)
        sizes = view.std() * np.where(rng.random(view.shape) < gross, size, noise)
        dictionaries.append(atoms)
        signals.append((view + sizes * rng.standard_normal(view.shape)).astype(np.float32))
    return dictionaries, signals, support


def exact_share(support, truth):
    return (np.sort(support) == np.sort(truth)).all(axis=1).mean()
