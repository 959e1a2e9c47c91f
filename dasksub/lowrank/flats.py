"""A mixture of flats of a known dimension, which labels any row."""

from dataclasses import dataclass

import numpy as np


@dataclass(frozen=True)
class Flats:
    """One probabilistic PCA for each cluster."""

    n_clusters: int
    affinity: str  # a description of the graph that was cut
    bases: np.ndarray  # clusters x d x dim
    noise: np.ndarray  # clusters

    @classmethod
    def fit(cls, rows: np.ndarray, labels: np.ndarray, dim: int, affinity: str) -> "Flats":
        clusters = np.unique(labels)
        bases, noise = np.zeros((len(clusters), rows.shape[1], dim)), np.zeros(len(clusters))
        for i, cluster in enumerate(clusters):
            members = rows[labels == cluster].astype(float)
            _, scales, axes = np.linalg.svd(members, full_matrices=False)
            bases[i, :, : len(axes[:dim])] = axes[:dim].T
            noise[i] = (np.sum(scales[dim:] ** 2) + 1e-10 * np.sum(scales**2)) / members.size
        return cls(len(clusters), affinity, bases, noise)

    def scores(self, rows: np.ndarray) -> np.ndarray:
        rows = rows.astype(float)
        rest = np.vecdot(rows, rows)[:, None] - ((rows @ self.bases) ** 2).sum(axis=2).T
        return -(rest / self.noise + rows.shape[1] * np.log(self.noise)) / 2

    def assign(self, rows: np.ndarray) -> np.ndarray:
        """The cluster of each row, as int32."""
        return self.scores(rows).argmax(axis=1).astype(np.int32)
