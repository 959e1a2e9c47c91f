"""The three norms on the error, with samples as rows: l21, l1, and fro, which is squared."""

import numpy as np


def penalty(error: str, E: np.ndarray) -> float:
    if error == "l21":
        return float(np.sqrt(np.vecdot(E, E)).sum())
    return float(np.abs(E).sum() if error == "l1" else np.vdot(E, E))


def multipliers(error: str, Q: np.ndarray, lam: float, weight: float) -> np.ndarray:
    """weight (Q - E), for the E that minimises lam penalty(E) + weight |Q - E|² / 2."""
    if error == "l21":
        lengths = np.sqrt(np.vecdot(Q, Q))
        return Q * (lam / np.maximum(lengths, lam / weight))[:, None]
    if error == "l1":
        return np.clip(weight * Q, -lam, lam)
    return Q / (1 / weight + 1 / (2 * lam))


def conjugate(error: str, Y: np.ndarray, lam: float) -> float:
    """What such multipliers cost the dual objective. Norms only bound them, at no cost."""
    return float(np.vdot(Y, Y)) / (4 * lam) if error == "fro" else 0.0
