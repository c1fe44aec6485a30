"""Clusters of variants in LD, and the joining of those that could not be told from their neighbours."""

import numpy as np

from hidemk_cli.cohort.genotype_model import FIXED_COUNT, neighbour_count
from hidemk_cli.cohort.packing import correlations, mean_and_sd

LEAST_UNEXPLAINED = 0.15  # of a cluster's variance, by its neighbours; with less, its copies are too like it to beat
_RIDGE = 1e-3


def ld_clusters(
    packed: np.ndarray, samples: int, quality: np.ndarray, cut: float, method: str, judged: int
) -> np.ndarray:
    """A cluster for each variant. Those that begin among the first `judged` variants may be joined to others.

    Correlations are corrected for attenuation: a proxy adds to what is known of a poorly imputed cause, and would be a
    discovery of its own.
    """
    from scipy.cluster.hierarchy import fcluster, linkage
    from scipy.spatial.distance import squareform

    if len(packed) < 2:
        return np.zeros(len(packed), int)
    r, scales = correlations(packed, packed, samples), quality.astype(np.float32) ** -0.5
    distance = np.clip(1 - np.abs(squareform(r * scales * scales[:, None], checks=False)), 0, 1)
    clusters = fcluster(linkage(distance, method), 1 - cut + 1e-6, "distance")
    mean = mean_and_sd(packed, samples)[0]
    # A very rare variant is explained by whatever else its few carriers have, which its copies do not follow.
    common = np.minimum(mean, 2 - mean) * samples > FIXED_COUNT + 0.5
    return _joined(r, clusters, np.unique(clusters[:judged]), common, min(neighbour_count(samples), len(packed) - 1))


def _joined(r: np.ndarray, clusters: np.ndarray, waiting: np.ndarray, common: np.ndarray, count: int) -> np.ndarray:
    """Each waiting cluster that its neighbours nearly determine joins the one that explains most of it, worst first.

    What is left unexplained is the geometric mean of the members' 1 - R2, so a few that are determined weigh much.
    """
    while len(waiting):
        rows = np.flatnonzero(np.isin(clusters, waiting) & common)
        neighbours, shares = _explained(r, clusters, rows, count)
        sizes = np.bincount(clusters).clip(1)
        logs = np.log((1 - shares.sum(axis=1)).clip(_RIDGE))
        unexplained = np.bincount(clusters[rows], logs, len(sizes)) / sizes
        before, changed = clusters.copy(), set[int]()
        for cluster in np.argsort(unexplained, kind="stable")[: (unexplained < np.log(LEAST_UNEXPLAINED)).sum()]:
            if cluster not in changed:  # or it is judged afresh in the next round
                own = before[rows] == cluster
                partner = int(np.bincount(clusters[neighbours[own]].ravel(), shares[own].ravel()).argmax())
                clusters[clusters == cluster] = partner
                changed.add(partner)
        waiting = np.array([*changed], int)
    return clusters


def _explained(r: np.ndarray, clusters: np.ndarray, rows: np.ndarray, count: int) -> tuple[np.ndarray, np.ndarray]:
    """The most correlated variants outside each row's cluster, and each one's share of the R2 of a fit to them."""
    strength = np.abs(r[rows]) * (clusters[rows, None] != clusters)
    neighbours = np.argpartition(strength, -count)[:, -count:]
    outside = clusters[neighbours] != clusters[rows, None]
    marginal = r[rows[:, None], neighbours] * outside
    among = r[neighbours[:, :, None], neighbours[:, None]] * (outside[:, :, None] & outside[:, None])
    slopes = np.linalg.solve(among + np.eye(count, dtype=r.dtype) * _RIDGE, marginal[..., None])[..., 0]
    return neighbours, slopes * marginal
