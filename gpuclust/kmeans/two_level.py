"""A start for thousands of centres: a few coarse clusters, each of which is then clustered apart.

A row meets about 2√k centres in an iteration, where Lloyd's algorithm would show it all k. Coarse
clusters get centres by the sum of their rows' distances. By rows, a tight crowd would take too
many, and by squared distances one far row would.
"""

import math

import numpy as np

from gpuclust.host import threads
from gpuclust.host.types import Float64s, Floats, Indices, Numbers
from gpuclust.kmeans import lloyd
from gpuclust.kmeans.sample import as_rows
from gpuclust.kmeans.seeding import Sample, random_rows
from gpuclust.rows.base import Rows
from gpuclust.rows.features import take_rows
from gpuclust.rows.random import draw_seed

ITERATIONS = 4  # at each level; a fifth gains under half a percent of the inertia
FEW_ROWS = 12  # for each centre; clusters as small as this settle an iteration sooner
COARSE_ROWS = 128  # for each coarse centre


def coarse_count(n_clusters: int) -> int:
    """Return somewhat under √k, since clusters are worst along the coarse borders."""
    return max(math.isqrt(n_clusters // 2), 1)


def two_level_centres(
    rows: Rows, sample: Sample, n_clusters: int, unit: bool, rng: np.random.Generator
) -> Floats:
    """Return first centres for `rows`, from a sample of them."""
    backend, n_coarse, seed = sample.backend, coarse_count(n_clusters), draw_seed(rng)

    def cluster(members: Indices, odds: Float64s, count: int) -> Floats:
        """Run Lloyd's algorithm on some rows, from `count` of them that are drawn by their odds."""
        points = take_rows(backend, sample.points, backend.to_device(members))
        own_rng = np.random.default_rng([seed, members[0]])
        start = random_rows(Sample(backend, points, odds[members]), count, own_rng)
        part = as_rows(Sample(backend, points, sample.weights[members]), rows.magnitudes)
        n_iter = ITERATIONS if len(members) > FEW_ROWS * count else ITERATIONS - 1
        last = lloyd.lloyd(part, start, lloyd.Stopping(n_iter - 1, 0.0), unit)
        return lloyd.next_centres(part, last.centres, unit)[0]  # its rows are assigned already

    some = np.sort(rng.permutation(len(sample.weights))[: COARSE_ROWS * n_coarse])
    coarse = cluster(some, sample.weights, n_coarse)
    labels, squares = map(backend.to_host, lloyd.nearest_squares(backend, sample.points, coarse))
    costs, sizes = np.maximum(squares * sample.weights, math.ulp(0)), np.bincount(labels)
    spreads = np.bincount(labels, np.sqrt(squares) * sample.weights)
    counts = _apportion(n_clusters, spreads, sizes)
    members = np.split(np.argsort(labels, kind="stable"), sizes.cumsum()[:-1])
    parts = sorted(np.flatnonzero(counts), key=lambda j: -sizes[j])  # so that threads end together
    fine = threads.each(
        lambda j: cluster(members[j], costs, int(counts[j])),
        parts,
        backend.on_host * len(labels) * rows.n_features * n_coarse,
        "seeding",
    )
    return backend.xp.concatenate(fine)


def _apportion(total: int, weights: Numbers, sizes: Indices) -> Indices:
    """Share out centres in proportion to the weights, with at least one and at most one a row."""
    owners = np.repeat(np.arange(len(sizes)), sizes)
    held = np.arange(len(owners)) - (sizes.cumsum() - sizes)[owners]
    claims = np.where(held > 0, weights[owners] / (held + 0.5), np.inf)
    winners = np.resize(np.argsort(-claims, kind="stable"), total)  # if rows are few, all again
    return np.bincount(owners[winners], minlength=len(sizes))
