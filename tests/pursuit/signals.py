"""Data with a known answer."""

import numpy as np

from dasksub import make_subspaces


def sparse_signals(n=40, n_atoms=80, widths=(60, 70), n_nonzero=4, gross=0.0, noise=0.0, seed=0):
    """Dictionaries with atoms of unequal lengths, signals, and the support and its coefficients."""
    rng = np.random.default_rng(seed)
    support = np.sort(rng.random((n, n_atoms)).argsort()[:, :n_nonzero])
    shape = (n, len(widths), n_nonzero)
    coef = rng.uniform(1, 2, shape) * rng.choice([-1, 1], shape)
    atoms = [rng.standard_normal((n_atoms, d)) * rng.uniform(1, 2, (n_atoms, 1)) for d in widths]
    signals = []
    for at, dictionary in enumerate(atoms):
        view = np.einsum("nk,nkd->nd", coef[:, at], dictionary[support])
        errors = (rng.random(view.shape) < gross) * rng.choice([-1, 1], view.shape)
        signals.append(view + errors * rng.uniform(30, 90, view.shape))
        signals[-1] += noise * rng.standard_normal(view.shape)
    return atoms, signals, support, coef


def rebuilt(codes, atoms):
    support, coef = codes.support.values, codes.coef.values
    return [np.einsum("nk,nkd->nd", coef[:, at], view[support]) for at, view in enumerate(atoms)]


def subspace_views(n=240, k=4, widths=(30, 40), noise=0.1):
    made = [
        make_subspaces(n, d, n_clusters=k, subspace_dim=3, noise=noise, outliers=0, random_state=d)
        for d in widths
    ]
    return [X for X, _ in made], made[0][1]
