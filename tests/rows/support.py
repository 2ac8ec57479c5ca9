"""What the tests of the routes share."""

import numpy as np

from tests.data import assert_same_bits


def assert_same_fit(got, want):
    for name in "cluster_centers_", "labels_", "inertia_", "n_iter_":
        assert_same_bits(np.asarray(getattr(got, name)), getattr(want, name))
