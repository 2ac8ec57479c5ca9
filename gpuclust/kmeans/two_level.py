"""A start for thousands of centres: √k coarse clusters, each of which is then clustered apart.

A row meets about 2√k centres in an iteration, where Lloyd's algorithm would show it all k.
"""

import math

import numpy as np

from gpuclust.host.progress import steps
from gpuclust.host.types import Floats, Indices, Numbers
from gpuclust.kmeans.lloyd import Stopping, lloyd
from gpuclust.kmeans.sample import as_rows
from gpuclust.kmeans.seeding import Sample, random_rows
from gpuclust.rows.base import Rows
from gpuclust.rows.features import take_rows

ITERATIONS = 4  # at each level
COARSE_ROWS = 128  # for each coarse centre


def coarse_count(n_clusters: int) -> int:
    return math.isqrt(n_clusters)


def two_level_centres(
    rows: Rows, sample: Sample, n_clusters: int, unit: bool, rng: np.random.Generator
) -> Floats:
    """Return first centres for `rows`, from a sample of them."""
    backend, n, n_coarse = sample.backend, len(sample.weights), coarse_count(n_clusters)

    def centres_of(members: Indices, count: int) -> Floats:
        points = take_rows(backend, sample.points, backend.to_device(members))
        part = Sample(backend, points, sample.weights[members])
        start, stopping = random_rows(part, count, rng), Stopping(ITERATIONS, 0.0)
        return lloyd(as_rows(part, rows.magnitudes), start, stopping, unit).centres

    coarse = centres_of(np.sort(rng.permutation(n)[: COARSE_ROWS * n_coarse]), n_coarse)
    labels = backend.to_host(backend.nearest(sample.points, coarse))
    sizes = np.bincount(labels)
    counts = _apportion(n_clusters, np.bincount(labels, sample.weights), sizes)
    members = np.split(np.argsort(labels, kind="stable"), sizes.cumsum()[:-1])
    parts = steps(np.flatnonzero(counts), "seeding")
    return backend.xp.concatenate([centres_of(members[j], int(counts[j])) for j in parts])


def _apportion(total: int, weights: Numbers, sizes: Indices) -> Indices:
    """Share out centres in proportion to the weights, with at least one and at most one a row."""
    owners = np.repeat(np.arange(len(sizes)), sizes)
    held = np.arange(len(owners)) - (sizes.cumsum() - sizes)[owners]
    claims = np.where(held > 0, weights[owners] / (held + 0.5), np.inf)
    winners = np.resize(np.argsort(-claims, kind="stable"), total)  # if rows are few, all again
    return np.bincount(owners[winners], minlength=len(sizes))
