import numpy as np
import pytest
from numpy.testing import assert_array_equal
from scipy.spatial.distance import cdist
from sklearn.metrics import pairwise_distances

from gpuclust.neighbors.precomputed import check_distances, clip_rounding, looks_like_distances

X = np.random.default_rng(0).standard_normal((300, 5))


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize(
    ("cell", "value", "message"),
    [
        ((290, 3), np.nan, "NaN at row 290, column 3"),
        ((7, 280), -1e-3, "row 7, column 280, but no distance can be negative"),
        ((280, 280), 0.01, "diagonal at row 280"),
        ((299, 260), 50, r"not symmetric: X\[260, 299\]"),
    ],
)
def test_a_bad_cell_is_named(backend, dtype, cell, value, message):
    D = cdist(X, X).astype(dtype)
    D[0, 1] = D[1, 0] = 1e15  # an outlier must not widen the tolerance
    D[cell] = value
    with pytest.raises(ValueError, match=message):
        check_distances(backend, D)
    assert not looks_like_distances(backend, D)


def test_rounding_is_accepted(backend):
    for D in pairwise_distances(X + 30), np.abs(1 - np.corrcoef(X)), -np.zeros((3, 3), "f4"):
        assert check_distances(backend, D).dtype == D.dtype


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("n_copies", [2, 280])
def test_distances_that_round_below_zero_are_zero(backend, dtype, n_copies):
    rows = X.astype(dtype)
    rows[:n_copies] = rows[0] * np.arange(1, n_copies + 1)[:, None]
    unit = rows / np.linalg.norm(rows, axis=1, keepdims=True)
    D = 1 - unit @ unit.T
    D[0, 1] = D[1, 0] = -np.finfo(dtype).eps
    D[2, 2] = -1e-40
    D.flags.writeable = False
    assert_array_equal(backend.to_host(check_distances(backend, D).data), np.maximum(D, 0))
    vector = clip_rounding(backend, backend.to_device(np.array([2, -1e-20, 3, -0.5], dtype)))
    assert backend.to_host(vector).tolist() == [2, 0, 3, -0.5]


def test_only_a_square_table_passes_for_distances(backend):
    with pytest.raises(ValueError, match="affinity matrix must be square"):
        check_distances(backend, np.abs(X), what="affinity")
    assert len(check_distances(backend, np.abs(X), square=False)) == len(X)
    assert looks_like_distances(backend, np.array([[0, 2], [2, 0]]))
    for other in X, np.zeros((3, 3)), np.eye(3), np.array([[0, 30000], [30001, 0]], np.int16):
        assert not looks_like_distances(backend, other)
