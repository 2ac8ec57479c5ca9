import numpy as np
import pytest

from gpuclust.backends.records import Finish, Metric, Points
from tests import oracles
from tests.data import HARD_KINDS, assert_same_bits, hard


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("kind", HARD_KINDS)
@pytest.mark.parametrize(("n", "k", "d"), [(131, 3, 1), (67, 70, 5), (5, 133, 37), (70, 68, 2)])
def test_distance_primitives_equal_the_definition(backend, n, k, d, kind, dtype):
    X, C = np.split(hard(kind, n + k, d, dtype), [n])
    want = oracles.squared_distances(X, C)
    points, centres = Points.of(backend.to_device(X)), backend.to_device(C)
    assert_same_bits(backend.to_host(backend.distances(points, Points.of(centres), Metric())), want)
    labels, best, second = map(backend.to_host, backend.nearest_two(points, centres))
    assert_same_bits(labels, want.argmin(axis=1).astype(np.int32))
    assert_same_bits(np.column_stack([best, second]), np.sort(want, axis=1)[:, :2])
    assert_same_bits(backend.to_host(backend.nearest(points, centres)), labels)
    chosen = (np.arange(n) % k).astype(np.int32)
    own = backend.own_distances(points, centres, backend.to_device(chosen))
    assert_same_bits(backend.to_host(own), want[np.arange(n), chosen])


def test_normalised_rows_give_the_same_table_whether_copied_or_not(gpu):
    data = gpu.to_device(hard("blobs", 130, 5))
    points = Points(data, data.dtype, gpu.row_norms(data, True))
    whole, few = (gpu.to_host(gpu.distances(points[:n], points, Metric())) for n in (130, 3))
    assert_same_bits(whole[:3], few)
    assert_same_bits(whole[:, :3].T.copy(), few)


def test_subnormal_squares_are_kept(backend):
    X = np.float32([[0], [1e-21]])
    points = Points.of(backend.to_device(X))
    found = backend.to_host(backend.distances(points, points, Metric()))
    assert found[0, 1] == X[1, 0] * X[1, 0] > 0


def test_float64_roots_are_correctly_rounded(cpu):
    rng, odd = np.random.default_rng(0), np.arange(1, 257, 2)
    # The root of 1 + odd · 2^-52 lies a hair below a midpoint between two floats.
    sizes = [np.sqrt(odd) * 2.0**-26, np.zeros(64), 10.0 ** rng.uniform(-165, 120, 800)]
    columns = np.zeros((2000, 2))
    columns[:, 1] = np.concatenate([*sizes, rng.random(1008)])
    rows = np.vstack([[1.0, 0], [0, 0], rng.random((510, 2))])
    pair = Points.of(rows), Points.of(columns)
    want = np.sqrt(cpu.distances(*pair, Metric()))
    assert_same_bits(cpu.distances(*pair, Metric(finish=Finish.ROOT)), want)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize(("n", "d"), [(1, 200), (331, 200), (150, 1500)])
def test_half_a_table_and_its_mirror_image_are_the_whole(cpu, monkeypatch, n, d, dtype):
    monkeypatch.setenv("OMP_NUM_THREADS", "3")
    X = hard("blobs", n, d, dtype)
    for metric in Metric(), Metric(finish=Finish.ROOT):
        found = cpu.distances(Points.of(X), Points.of(X), metric)
        assert_same_bits(found, cpu.distances(Points.of(X), Points.of(X.copy()), metric))
