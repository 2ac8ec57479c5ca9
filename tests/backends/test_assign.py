"""Every route of the assigner must give the labels and sums of a plain scan."""

import numpy as np
import pytest

from gpuclust.backends.cpu import assign
from gpuclust.backends.cpu.assign import grouped, lattice, screen
from gpuclust.backends.cuda import CudaBackend
from gpuclust.backends.cuda import assign as cuda_assign
from gpuclust.backends.cuda.screen import screen_is_sound
from gpuclust.backends.families.kmeans import kmeans_kernels
from gpuclust.backends.records import Points
from gpuclust.rows.memory import ArrayRows
from tests import oracles
from tests.data import HARD_KINDS, assert_same_bits, hard
from tests.emulator import EmulatedDriver


def follow_moving_centres(backend, cpu, X, k, steps=7):
    """Lloyd steps, a jump, a duplicate centre and a standstill, each checked by a full scan."""
    rows, plain = (ArrayRows(b, Points.of(b.to_device(X))) for b in (backend, cpu))
    assigner, centres = (
        kmeans_kernels(backend).assigner(rows.points, None, k, rows.grid),
        X[:k].copy(),
    )
    for step in range(steps):
        assigner.assign(backend.to_device(centres))
        labels = cpu.nearest_two(plain.points, centres).labels
        sums = cpu.exact_sums(plain.points, None, labels, k, plain.grid)
        assert_same_bits(backend.to_host(assigner.labels), labels)
        assert_same_bits(backend.to_host(assigner.sums), sums)
        centres = (
            centres.copy()
            if step == 4
            else kmeans_kernels(cpu).exact_means(sums, plain.grid, centres, False)[0]
        )
        if step == 3:
            centres[k // 2], centres[0] = X[-1], centres[-1]


@pytest.mark.parametrize("kind", HARD_KINDS)
@pytest.mark.parametrize(
    ("n", "d", "k", "dtype"),
    [
        (2501, 3, 9, "f4"),
        (1201, 2, 131, "f8"),
        (901, 13, 1, "f4"),
        (301, 17, 131, "f4"),
        (203, 45, 7, "f8"),
    ],
)
def test_assigner_equals_a_full_scan(backend, cpu, n, d, k, dtype, kind):
    follow_moving_centres(backend, cpu, hard(kind, n, d, dtype), k)


@pytest.fixture
def in_groups(monkeypatch):
    monkeypatch.setattr(assign, "WORTH_GROUPS", 0)
    monkeypatch.setattr(assign, "MANY_FEATURES", 5)


@pytest.fixture
def on_lattice(monkeypatch):
    if not screen.AVAILABLE:
        pytest.skip("the integer screens need AVX2")
    monkeypatch.setattr(lattice.LatticeScan, "row_cost", staticmethod(lambda *_: 1))


@pytest.mark.parametrize("seed", range(40))
def test_cpu_routes_on_random_shapes(cpu, seed, request):
    if seed % 4 == 1:
        request.getfixturevalue("in_groups")
    rng = np.random.default_rng(seed)
    d, k = rng.choice([1, 2, 3, 4, 5, 9, 33, 130]), rng.choice([2, 15, 17, 129, 300, 700])
    X = hard(
        HARD_KINDS[seed % 5],
        int(rng.integers(800, 20_000)),
        int(d),
        "f8" if seed % 3 else "f4",
        seed,
    )
    follow_moving_centres(cpu, cpu, X, int(k), steps=12)


@pytest.mark.parametrize("kind", HARD_KINDS)
@pytest.mark.parametrize(("d", "k", "dtype"), [(6, 300, "f4"), (70, 40, "f8")])
def test_bounds_that_pass_over_the_movers_change_nothing(cpu, d, k, dtype, kind):
    follow_moving_centres(cpu, cpu, hard(kind, 5003, d, dtype), k, steps=15)


def test_one_centres_jump_leaves_most_rows_alone(cpu):
    X = np.random.default_rng(0).random((20_000, 6), np.float32)
    rows, centres = ArrayRows(cpu, Points.of(X)), X[:300].copy()
    assigner = kmeans_kernels(cpu).assigner(rows.points, None, 300, rows.grid)
    assigner.assign(centres)
    centres[0] = X[-1]
    assigner.assign(centres)
    assert 0 < sum(assigner._failures) < len(X) / 10


def test_cpu_groups_grow_when_memory_is_short(cpu, in_groups, monkeypatch):
    monkeypatch.setattr(grouped, "bound_memory", lambda *_: 0)
    follow_moving_centres(cpu, cpu, hard("ties", 3000, 12), 700)


def test_gpu_packs_a_slab_at_a_time_when_memory_is_short(gpu, cpu, monkeypatch):
    monkeypatch.setattr(cuda_assign, "bound_memory", lambda *_: 0)
    follow_moving_centres(gpu, cpu, hard("blobs", 300, 20), 5)


@pytest.mark.parametrize("d", [1, 4, 7])
def test_the_fused_kernel_pads_short_rows(gpu, cpu, d):
    follow_moving_centres(gpu, cpu, hard("near_ties", 700, d), 11)


def test_the_screen_decides_most_rows(gpu):
    X = np.random.default_rng(0).standard_normal((500, 64), np.float32) + 1000
    points, centres = Points.of(gpu.to_device(X)), gpu.to_device(X[:40])
    assert screen_is_sound(gpu)
    screened = cuda_assign.Screened(gpu, points, centres)
    screened.relabel(gpu, centres, cuda_assign.Bounds.empty(gpu, points))
    assert int(screened.lengths[0, 1]) < 25


def between_two_centres():
    """Rows so near the boundary that half precision cannot tell their side."""
    rng = np.random.default_rng(0)
    centres = rng.standard_normal((2, 32), np.float32)
    axis, X = centres[1] - centres[0], rng.standard_normal((256, 32))
    X += np.outer(1e-5 * rng.standard_normal(256) - X @ axis / (axis @ axis), axis)
    return np.vstack([centres, X + centres.mean(axis=0)]).astype(np.float32)


def test_near_ties_go_to_the_defining_kernel(gpu, cpu):
    follow_moving_centres(gpu, cpu, between_two_centres(), 2, steps=1)


@pytest.mark.parametrize(
    "edit",
    [
        ("(sqrt(error) + length / (1 << 23) + 1e-9f) * slack", "0"),
        ("__syncthreads();  // the previous features have been read", ""),
        ("__syncthreads();  // these are staged", ""),
    ],
    ids=["bound too tight", "no barrier before staging", "no barrier after staging"],
)
def test_a_broken_kernel_is_caught(emulated, cpu, edit, monkeypatch):
    broken = CudaBackend(EmulatedDriver([edit]))
    X = between_two_centres()
    points, centres = Points.of(broken.to_device(X)), broken.to_device(X[:2])
    monkeypatch.setattr(cuda_assign, "WORTH_PACKING", 2)
    monkeypatch.setattr(cuda_assign, "TERMS_WORTH_PACKING", 0)
    want = oracles.squared_distances(X, X[:2]).argmin(axis=1)
    assert (emulated.to_host(emulated.nearest(points, centres)) == want).all()
    assert (broken.to_host(broken.nearest(points, centres)) != want).any()


def test_a_card_with_sloppy_tensor_cores_runs_without_the_screen(emulated, cpu):
    sloppy = CudaBackend(EmulatedDriver([("#define TENSOR_BITS 24", "#define TENSOR_BITS 21")]))
    assert not screen_is_sound(sloppy)
    points = Points.of(sloppy.to_device(between_two_centres()))
    bounds = cuda_assign.Bounds.empty(sloppy, points)
    cuda_assign.Screened(sloppy, points, points.data[:2]).relabel(sloppy, points.data[:2], bounds)
    assert sloppy.driver.counts["screen"] == 0
    want = cpu.nearest(Points.of(between_two_centres()), between_two_centres()[:2])
    assert_same_bits(sloppy.to_host(bounds.labels), want)


@pytest.mark.parametrize("kind", HARD_KINDS)
@pytest.mark.parametrize(("d", "k", "dtype"), [(49, 200, "f4"), (131, 70, "f8"), (300, 9, "f4")])
def test_the_integer_screen_changes_nothing(cpu, in_groups, d, k, dtype, kind):
    X = hard(kind, 3000, d, dtype)
    X[1000:1500] = np.median(X[:k], axis=0) + X[1000:1500] * 1e-25  # too near the origin to square
    follow_moving_centres(cpu, cpu, X, k, steps=10)


@pytest.mark.skipif(not screen.AVAILABLE, reason="the integer screen needs AVX2")
def test_an_integer_screen_with_too_tight_a_bound_is_caught(cpu, in_groups, monkeypatch):
    X = np.tile(between_two_centres(), 10)
    X = np.vstack([X[:2], X[2:20] + 100, X[2:]])  # more centres than one panel, far away
    follow_moving_centres(cpu, cpu, X, 20, steps=1)
    monkeypatch.setattr(screen, "error_terms", lambda dtype, d: np.zeros(2, dtype))
    with pytest.raises(AssertionError):
        follow_moving_centres(cpu, cpu, X, 20, steps=1)


@pytest.mark.parametrize("kind", HARD_KINDS)
@pytest.mark.parametrize(
    ("n", "d", "k", "dtype"), [(2200, 257, 130, "f4"), (999, 1, 33, "f8"), (40, 6, 1, "f4")]
)
def test_the_lattice_changes_nothing(cpu, on_lattice, n, d, k, dtype, kind):
    X = hard(kind, n, d, dtype)
    assert_same_bits(cpu.nearest(Points.of(X), X[:k]), cpu.nearest_two(Points.of(X), X[:k]).labels)
    follow_moving_centres(cpu, cpu, X, k)


@pytest.mark.parametrize("scale", [1e-30, 1, 1e12])
def test_lattice_bounds_hold_in_and_beyond_the_ball(on_lattice, scale):
    rng = np.random.default_rng(0)
    X = (rng.standard_cauchy((3000, 3)) * scale).astype(np.float32)
    centres = np.vstack([X[:20], X[np.abs(X).max(axis=1).argsort()[-200::10]]])
    scan = lattice.LatticeScan(Points.of(X), len(centres))
    scan.aim(centres)
    out = assign.Labelling(np.empty(len(X), np.int32), *np.empty((2, len(X)), np.float32))
    scan.run(0, len(X), assign.ALL_ROWS, scan.buffers(), out)
    assert_same_bits(out.labels, oracles.squared_distances(X, centres).argmin(axis=1).astype("i4"))
    true = np.linalg.norm(X[:, None].astype(float) - centres, axis=2)
    own = np.arange(len(centres)) == out.labels[:, None]
    assert (out.upper >= true[own]).all()
    assert (out.lower <= np.where(own, np.inf, true).min(axis=1)).all()


def test_the_lattice_serves_unit_rows_of_any_length(cpu, on_lattice):
    X = np.random.default_rng(0).standard_normal((2000, 8), np.float32) * np.float32(1e10)
    X[:100] *= 1e-40
    points = Points(X, X.dtype, cpu.row_norms(X, False))
    unit = cpu.read(points)
    want = oracles.squared_distances(unit, unit[:40]).argmin(axis=1)
    assert_same_bits(cpu.nearest(points, unit[:40]), want.astype(np.int32))


def test_a_lattice_with_too_little_slack_is_caught(cpu, on_lattice, monkeypatch):
    follow_moving_centres(cpu, cpu, between_two_centres(), 2, steps=1)
    monkeypatch.setattr(lattice, "slack", lambda d, moved: -2.0)
    with pytest.raises(AssertionError):
        follow_moving_centres(cpu, cpu, between_two_centres(), 2, steps=1)
