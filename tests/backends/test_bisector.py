"""The CPU's route for two centres must give the labels and sums of a plain scan."""

import numpy as np
import pytest

from gpuclust import KMeans
from gpuclust.backends.cpu.assign import bisector
from tests.backends.test_assign import between_two_centres, follow_moving_centres
from tests.data import HARD_KINDS, assert_same_bits, hard


@pytest.fixture
def by_bisector(monkeypatch):
    monkeypatch.setattr(bisector, "pays", lambda points: True)
    monkeypatch.setattr(bisector, "STRETCH_VALUES", 2**14)


@pytest.mark.parametrize("kind", HARD_KINDS)
@pytest.mark.parametrize(("d", "dtype"), [(1, "f4"), (48, "f4"), (131, "f4"), (19, "f8")])
def test_it_equals_a_full_scan(cpu, by_bisector, d, dtype, kind):
    follow_moving_centres(cpu, cpu, hard(kind, 2001, d, dtype), 2, steps=15)


@pytest.mark.parametrize("scale", [1e-44, 1e-23, 1e-20, 1, 1e16])
def test_near_ties_are_settled_at_any_scale(cpu, by_bisector, scale):
    follow_moving_centres(cpu, cpu, between_two_centres() * np.float32(scale), 2)
    follow_moving_centres(cpu, cpu, between_two_centres()[[0, 0, 1, 2]] * np.float32(scale), 2)


def test_codes_that_are_trusted_too_far_are_caught(cpu, by_bisector, monkeypatch):
    assign = bisector.BisectorAssigner.assign

    def forgetful(self, centres):
        assign(self, centres)
        self._kept.code_errors[:] = 0

    X = np.random.default_rng(0).standard_normal((20_000, 32), np.float32)
    follow_moving_centres(cpu, cpu, X, 2, steps=4)
    monkeypatch.setattr(bisector.BisectorAssigner, "assign", forgetful)
    with pytest.raises(AssertionError):
        follow_moving_centres(cpu, cpu, X, 2, steps=4)


def test_a_weighted_fit_on_threads_keeps_its_bits(monkeypatch):
    monkeypatch.setenv("OMP_NUM_THREADS", "3")
    X, fits = np.random.default_rng(0).standard_normal((15_000, 140), np.float32), []
    for least in 128, 141:
        monkeypatch.setattr(bisector, "LEAST_FEATURES", least)
        model = KMeans(2, init=X[:2], metric="cosine", max_iter=12, device="cpu")
        fits.append(model.fit(X, sample_weight=np.arange(len(X)) % 3 / 7))
    assert_same_bits(fits[0].labels_, fits[1].labels_)
    assert_same_bits(fits[0].cluster_centers_, fits[1].cluster_centers_)
