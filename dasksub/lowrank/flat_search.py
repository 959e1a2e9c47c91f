"""Choosing lam, the graph and the number of clusters by how well flats fit the cut."""

from dasksub.lowrank.factor import Factor
from dasksub.lowrank.flats import Flats
from dasksub.lowrank.sample import Sample
from dasksub.lowrank.segmentation import segment
from dasksub.lowrank.selection import TOLERANCE, choose_lam
from dasksub.lowrank.views import AffinityPower


def search_flats(
    sample: Sample,
    n_clusters: int | None,
    subspace_dim: int,
    affine: bool,
    lam: float | None,
    affinity_power: AffinityPower,
    seed: int,
) -> tuple[Factor, Flats]:
    """The LRR solution whose cut flats fit best, and those flats."""
    if lam is None:
        factor = choose_lam(sample, n_clusters, affinity_power, seed)
    else:
        factor = sample.solve(lam, TOLERANCE).factor
    labeller = segment(sample.rows, factor, n_clusters, affinity_power, seed)
    labels = labeller.assign(sample.rows)
    return factor, Flats.fit(sample.rows, labels, subspace_dim + affine, labeller.affinity)
