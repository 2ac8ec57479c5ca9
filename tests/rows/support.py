"""What the tests of the routes share."""

import functools
import itertools

import numpy as np

from gpuclust.rows.base import Shard
from gpuclust.rows.memory import ArrayRows
from tests.data import assert_same_bits


def assert_same_fit(got, want):
    for name in "cluster_centers_", "labels_", "inertia_", "n_iter_":
        assert_same_bits(np.asarray(getattr(got, name)), getattr(want, name))


class CutRows(ArrayRows):
    """Rows in memory, in shards that start at `cuts`."""

    def __init__(self, backend, points, weights=None, cuts=()):
        super().__init__(backend, points, None, weights)
        self.shards = [
            Shard(backend, points[a:b], None if weights is None else self.weights[a:b], a)
            for a, b in itertools.pairwise(sorted({0, *cuts, self.n_rows}))
        ]

    def reduce(self, step, merge, *arguments):
        return functools.reduce(merge, [step(shard, *arguments) for shard in self.shards])

    def collect(self, step, *arguments):
        return self.backend.xp.concatenate([step(shard, *arguments) for shard in self.shards])
