"""Arrays past 2^31 elements, where a 32-bit index would wrap. They need 10 GB on the card."""

import numpy as np
import pytest

from gpuclust import GaussianMixture, KMeans, backends, pairwise_distances
from tests.data import assert_same_bits

pytestmark = [pytest.mark.gpu, pytest.mark.large]
ELEMENTS = 2**31 + 2**20
PERIOD = 1021  # a prime, so that an index that wraps lands on other values


@pytest.fixture
def card():
    backend = backends.cuda_backend()
    if backend.free_memory() < 10e9:
        pytest.skip("needs 10 GB free on the card")
    return backend


def repeated(card, d):
    """Some rows of bytes, and enough copies of them on the card."""
    rows = np.random.default_rng(0).integers(0, 256, (PERIOD, d), np.uint8)
    copies = ELEMENTS // rows.size + 1
    X = card.xp.empty((copies, *rows.shape), np.uint8)
    X[...] = card.to_device(rows)
    return rows, X.reshape(-1, d)


@pytest.mark.parametrize("d", [16, 128], ids=["fused", "screened"])
def test_lloyd(card, d):
    rows, X = repeated(card, d)
    options = {"n_clusters": 130, "init": rows[:130], "max_iter": 3, "tol": 0}
    got, want = KMeans(**options).fit(X), KMeans(**options, device="cpu").fit(rows)
    assert got.device_ == card.name
    assert_same_bits(card.to_host(got.cluster_centers_), want.cluster_centers_)
    assert got.inertia_ == pytest.approx(want.inertia_ * (len(X) // PERIOD), rel=1e-15)
    for labels in got.labels_, got.predict(X):
        assert (labels.reshape(-1, PERIOD) == card.to_device(want.labels_)).all()


def test_soft_labels(card):
    rows, X = repeated(card, 64)
    model = GaussianMixture(3, covariance_type="diag", random_state=0).fit(rows)
    assert (model.predict(X).reshape(-1, PERIOD) == card.to_device(model.predict(rows))).all()


def test_a_table_of_distances(card):
    rows = np.random.default_rng(0).random((PERIOD, 3), np.float32)
    X = np.tile(rows, (ELEMENTS // PERIOD**2 + 1, 1))
    table = pairwise_distances(card.to_device(X), card.to_device(rows))
    want = pairwise_distances(rows, rows, device="cpu")
    for part in table[:PERIOD], table[-PERIOD:]:
        assert_same_bits(card.to_host(part), want)
