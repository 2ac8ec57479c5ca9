"""The screen's bounds must hold on inputs that are made to hurt tensor cores."""

import numpy as np
import pytest

from gpuclust.backends.cuda import assign
from gpuclust.backends.cuda.screen import Frame
from gpuclust.backends.records import Points


def swallowed(rng, shape):
    """One large term, and many whose products fall just below the last place of its square."""
    vectors = rng.uniform(1.99, 2, shape) * 2.0 ** -rng.integers(1, 6, (shape[0], 1))
    vectors[:, 0] = 1024
    return vectors


def cancelling(rng, shape):
    """Near the top of half's range, with products that change sign half way along."""
    vectors = rng.uniform(60_000, 65_504, shape)
    vectors[::2, shape[1] // 2 :] *= -1
    return vectors


#: But for the last two, half precision holds these exactly: no rounding hides an error of the sums.
KINDS = {
    "swallowed": swallowed,
    "cancelling": cancelling,
    "one sign": lambda rng, shape: 2048 - rng.integers(1, 4, shape),
    "every exponent": lambda rng, shape: (
        rng.normal(size=shape) * 2.0 ** rng.integers(-9, 13, shape)
    ),
    "subnormal": lambda rng, shape: rng.normal(size=shape) * 2.0**-15,
    "overflowing": lambda rng, shape: rng.normal(size=shape) * 25_000,
}


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("d", [32, 250, pytest.param(4096, marks=pytest.mark.large)])
def test_screened_bounds_enclose_the_true_distances(gpu, monkeypatch, kind, d):
    vectors = KINDS[kind](np.random.default_rng(d), (128, d))
    exact = kind not in ("subnormal", "overflowing")
    X = vectors.astype(np.float16 if exact else np.float32).astype(np.float32)
    centres, origin = X[:9], gpu.to_device(np.zeros(d, np.float32))
    monkeypatch.setattr(Frame, "around", lambda *_: Frame(origin, 1.0))  # centring would help
    monkeypatch.setattr(assign, "scan_centres", lambda *_: None)  # it would mend doubtful rows
    points, on_card = Points.of(gpu.to_device(X)), gpu.to_device(centres)
    bounds = assign.Bounds.empty(gpu, points)
    assign.Screened(gpu, points, on_card).relabel(gpu, on_card, bounds)
    labels, upper, lower = map(gpu.to_host, bounds[:3])
    true = np.linalg.norm(X[:, None].astype(float) - centres, axis=2)
    is_own = labels[:, None] == np.arange(len(centres))
    assert (true[is_own] <= upper).all()
    assert (lower <= np.where(is_own, np.inf, true).min(axis=1)).all()
