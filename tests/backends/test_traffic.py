"""What one step of each loop asks of a card. ``docs/devices.md`` states these counts."""

import numpy as np
import pytest

from gpuclust import FuzzyCMeans, GaussianMixture, KMeans, MiniBatchKMeans
from tests.emulator.arrays import traffic

FEW, MANY = (np.random.default_rng(0).random((400, d), np.float32) for d in (3, 40))
FIXED = {"tol": 0, "random_state": 0, "device": "cuda"}


def lloyd(X, k):
    return lambda steps: KMeans(k, init=X[:k], max_iter=steps, **FIXED).fit(X)


def mini_batch(steps):
    options = {"batch_size": len(FEW), "max_iter": steps, "max_no_improvement": None}
    return MiniBatchKMeans(8, init=FEW[:8], reassignment_ratio=0, **options, **FIXED).fit(FEW)


def soft(kind):
    return lambda steps: kind(2, max_iter=steps, **FIXED).fit(FEW[:40])


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
@pytest.mark.parametrize(
    ("fit", "most"),
    [
        pytest.param(lloyd(FEW, 8), (3, 0, 0, 0), id="Lloyd, few features"),
        pytest.param(lloyd(MANY, 8), (7, 0, 0, 0), id="Lloyd, many features"),
        pytest.param(mini_batch, (5, 5, 1, 3), id="mini-batch"),
        pytest.param(soft(GaussianMixture), (2, 2, 4, 2), id="EM"),
        pytest.param(soft(FuzzyCMeans), (2, 2, 4, 2), id="fuzzy"),
    ],
)
def test_a_step_takes_few_launches_and_waits(emulated, fit, most):
    counts = []
    for steps in 2, 2, 3:  # the first fit also probes the card
        traffic.clear()
        assert fit(steps).n_iter_ == steps
        counts.append([traffic[k] for k in ("launches", "array operations", "uploads", "waits")])
    step = np.subtract(counts[2], counts[1])
    assert step[0] > 0
    assert (step <= most).all(), step
