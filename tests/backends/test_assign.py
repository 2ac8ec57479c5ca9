"""Every way to assign rows must give the labels and sums of a plain scan."""

import numpy as np
import pytest
from scipy.spatial.distance import cdist

from gpuclust.backends.cpu.assign import ALL_ROWS, Labelling, lattice, movers
from gpuclust.backends.cpu.microkernels import HAS_PAIR_PRODUCTS
from gpuclust.backends.cuda import CudaBackend
from gpuclust.backends.families.assign import Problem, assign_kernels
from gpuclust.backends.families.kmeans import kmeans_kernels
from gpuclust.backends.quantised import Quantiser
from gpuclust.backends.records import Points
from gpuclust.host.workspace import Workspace
from gpuclust.kmeans.assignment import GroupedAssignment, compact_order, start_assigner
from gpuclust.rows.memory import ArrayRows
from tests import oracles
from tests.data import HARD_KINDS, assert_same_bits, blobs, hard
from tests.emulator import EmulatedDriver


def by_neighbours(backend, problem, centres):
    assigner = assign_kernels(backend).hamerly_assigner(problem, with_neighbours=True)
    assigner.assign(centres)
    return assigner


def follow_moving_centres(backend, cpu, X, k, steps=7, start=start_assigner):
    """Lloyd steps, a jump, a duplicate centre and a standstill, each checked by a full scan."""
    rows, plain = (ArrayRows(b, Points.of(b.to_device(X))) for b in (backend, cpu))
    centres = X[:k].copy()
    assigner = start(backend, Problem(rows.points, None, k, rows.grid), backend.to_device(centres))
    for step in range(steps):
        if step:
            assigner.assign(backend.to_device(centres))
        labels = cpu.nearest_two(plain.points, centres).labels
        sums = cpu.exact_sums(plain.points, None, labels, k, plain.grid)
        assert_same_bits(backend.to_host(assigner.labels), labels)
        assert_same_bits(backend.to_host(assigner.sums), sums)
        means = kmeans_kernels(cpu).exact_means(sums, plain.grid, centres, False)[0]
        centres = centres.copy() if step == 4 else means
        if step == 3:
            centres[k // 2], centres[0] = X[-1], centres[-1]
    return assigner


def between_two_centres():
    """Rows so near the boundary that no screen can tell their side."""
    rng = np.random.default_rng(0)
    centres = rng.standard_normal((2, 32), np.float32)
    axis, X = centres[1] - centres[0], rng.standard_normal((256, 32))
    X += np.outer(1e-5 * rng.standard_normal(256) - X @ axis / (axis @ axis), axis)
    return np.vstack([centres, X + centres.mean(axis=0)]).astype(np.float32)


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


@pytest.mark.parametrize("seed", range(40))
def test_cpu_routes_on_random_shapes(cpu, seed):
    rng = np.random.default_rng(seed)
    d, k = rng.choice([1, 2, 3, 4, 5, 9, 33, 130]), rng.choice([2, 15, 17, 129, 300, 700])
    n, dtype = int(rng.integers(800, 20_000)), "f8" if seed % 3 else "f4"
    X = hard(HARD_KINDS[seed % 5], n, int(d), dtype, seed)
    start = GroupedAssignment if seed % 4 == 1 else start_assigner
    follow_moving_centres(cpu, cpu, X, int(k), 12, start)


@pytest.mark.parametrize("d", [1, 4, 7])
def test_the_fused_kernel_pads_short_rows(gpu, cpu, d):
    follow_moving_centres(gpu, cpu, hard("near_ties", 700, d), 11)


# Neighbourhoods.


@pytest.mark.parametrize("kind", HARD_KINDS)
@pytest.mark.parametrize(("d", "k", "dtype"), [(2, 210, "f4"), (3, 45, "f4"), (4, 100, "f8")])
def test_neighbourhoods_change_nothing(backend, cpu, d, k, dtype, kind):
    follow_moving_centres(backend, cpu, hard(kind, 1500, d, dtype), k, start=by_neighbours)


def test_with_hundreds_of_centres_in_the_plane_few_rows_meet_them_all(gpu, cpu):
    X = np.random.default_rng(0).random((4000, 2), np.float32)
    tried, scanned = gpu.to_host(follow_moving_centres(gpu, cpu, X, 250, steps=4).tally)
    assert tried > 0
    assert scanned - len(X) < len(X) / 20


# Groups.


@pytest.mark.parametrize("kind", HARD_KINDS)
@pytest.mark.parametrize(("d", "k", "dtype"), [(49, 200, "f4"), (131, 70, "f8"), (300, 9, "f4")])
def test_groups_and_their_screen_change_nothing(backend, cpu, d, k, dtype, kind):
    n = 3000 if backend.on_host else 300
    X = hard(kind, n, d, dtype)
    X[-n // 6 :] = np.median(X[:k], axis=0) + X[-n // 6 :] * 1e-25  # too near the origin to square
    follow_moving_centres(backend, cpu, X, k, 10 if backend.on_host else 6, GroupedAssignment)


@pytest.mark.parametrize("scale", [1e-44, 1e-23, 1e-20, 1, 1e16])
def test_groups_settle_near_ties_at_any_scale(backend, cpu, scale):
    X = between_two_centres() * np.float32(scale)
    follow_moving_centres(backend, cpu, X, 2, 3, GroupedAssignment)


@pytest.mark.parametrize(("dtype", "powers"), [("f4", (-44, 16)), ("f8", (-170, 140))])
def test_groups_serve_rows_that_are_clamped_beside_rows_that_underflow(backend, cpu, dtype, powers):
    rng = np.random.default_rng(0)
    X = rng.standard_normal((280, 17)) * 10 ** rng.uniform(*powers, (280, 1))
    follow_moving_centres(backend, cpu, X.astype(dtype), 65, 6, GroupedAssignment)


@pytest.mark.parametrize("kind", ["ties", "blobs"])
def test_groups_grow_and_codes_go_when_memory_is_short(backend, cpu, kind):
    with Workspace(bound_share=0, bound_extra=0).active():
        follow_moving_centres(backend, cpu, hard(kind, 600, 20), 200, 4, GroupedAssignment)


def test_a_card_takes_the_rows_a_slab_at_a_time(gpu, cpu, monkeypatch):
    monkeypatch.setattr(gpu, "terms_per_launch", 1)
    follow_moving_centres(gpu, cpu, hard("blobs", 600, 20), 70, steps=4)
    follow_moving_centres(gpu, cpu, hard("blobs", 100, 2), 40, 3, by_neighbours)


def test_groups_spare_a_card_most_products_and_nearly_all_defining_distances(gpu, cpu):
    X = blobs(1500, 40, 8, dtype=np.float32)[0] + 1000
    grouped = follow_moving_centres(gpu, cpu, X, 256, steps=4)
    screened, rechecked = gpu.to_host(grouped.assigner.tally) / (len(X) * 256)
    assert 1 < screened < 2.5  # of four dense passes
    assert rechecked < 0.001


def test_centres_of_one_cloud_share_a_group():
    centres, cloud = blobs(128, 50, 2, spread=3)
    order = compact_order(centres, 16, 64)
    assert sorted(order) == list(range(128))
    assert (np.diff(order.reshape(-1, 16)) > 0).all()
    assert len(set(cloud[order[:64]])) == 1


def test_a_screen_with_too_little_slack_is_caught(backend, cpu, monkeypatch):
    if backend.on_host and not HAS_PAIR_PRODUCTS:
        pytest.skip("the integer screens need AVX2")
    follow_moving_centres(backend, cpu, between_two_centres(), 2, 1, GroupedAssignment)
    monkeypatch.setattr(Quantiser, "slack_factors", (0.0, -1e-2))
    with pytest.raises(AssertionError):
        follow_moving_centres(backend, cpu, between_two_centres(), 2, 1, GroupedAssignment)


@pytest.mark.parametrize("kind", HARD_KINDS)
def test_one_pass_over_many_centres_is_screened(gpu, cpu, kind):
    X = hard(kind, 1000, 150)
    labels = gpu.nearest(Points.of(gpu.to_device(X)), gpu.to_device(X[:200]))
    assert_same_bits(gpu.to_host(labels), cpu.nearest_two(Points.of(X), X[:200]).labels)


@pytest.mark.parametrize("barrier", ["the previous features have been read", "these are staged"])
def test_a_missing_barrier_is_caught(emulated, barrier):
    broken = CudaBackend(EmulatedDriver([(f"__syncthreads();  // {barrier}", "")]))
    X = between_two_centres()
    points, centres = Points.of(broken.to_device(X)), broken.to_device(X[:2])
    want = oracles.squared_distances(X, X[:2]).argmin(axis=1)
    assert (emulated.to_host(emulated.nearest(points, centres)) == want).all()
    assert (broken.to_host(broken.nearest(points, centres)) != want).any()


# The CPU's refinements.


@pytest.mark.parametrize(
    ("dtype", "scale", "spread"), [("f4", 1, 0), ("f4", 1e-21, 3), ("f4", 1, 15), ("f8", 1e90, 1)]
)
def test_first_bounds_from_sketches_hold(cpu, dtype, scale, spread):
    if not HAS_PAIR_PRODUCTS:
        pytest.skip("the integer screens need AVX2")
    rng = np.random.default_rng(0)
    X = rng.standard_normal((1500, 5)) @ rng.standard_normal((5, 100))  # sketches lose nothing
    X = (X * scale * 10 ** rng.uniform(-spread, spread, (1500, 1))).astype(dtype)
    assigner = follow_moving_centres(cpu, cpu, X, 520, 1, GroupedAssignment).assigner
    assert assigner.sketcher
    true = cdist(X.astype(float), X[:520].astype(float))
    true[np.arange(len(X)), assigner.labels] = np.inf
    nearest = np.minimum.reduceat(true[:, assigner.groups.members[:520]], range(0, 520, 16), axis=1)
    assert (assigner.bounds.stored[:, :33] <= nearest).all()
    follow_moving_centres(cpu, cpu, X, 520, 3, GroupedAssignment)


def test_codes_grow_where_bytes_cannot_tell_centres_apart(cpu):
    X = np.random.default_rng(0).random((2000, 50), np.float32)
    X[::2] += 50
    assert follow_moving_centres(cpu, cpu, X, 520, 3, GroupedAssignment).assigner.coder.size > 1


@pytest.mark.parametrize("kind", HARD_KINDS)
@pytest.mark.parametrize(("d", "dtype"), [(17, "f4"), (70, "f8")])
def test_byte_codes_of_many_centres_change_nothing(cpu, d, dtype, kind):
    follow_moving_centres(cpu, cpu, hard(kind, 1501, d, dtype), 520, start=GroupedAssignment)


@pytest.mark.parametrize("kind", HARD_KINDS)
@pytest.mark.parametrize(("d", "k", "dtype"), [(6, 300, "f4"), (70, 40, "f8")])
def test_bounds_that_pass_over_the_movers_change_nothing(cpu, d, k, dtype, kind):
    assigner = follow_moving_centres(cpu, cpu, hard(kind, 5003, d, dtype), k, steps=15)
    assert isinstance(assigner, movers.MoversAssigner)


def test_one_centres_jump_leaves_most_rows_alone(cpu):
    X = np.random.default_rng(0).random((20_000, 6), np.float32)
    rows, centres = ArrayRows(cpu, Points.of(X)), X[:300].copy()
    assigner = start_assigner(cpu, Problem(rows.points, None, 300, rows.grid), centres)
    centres[0] = X[-1]
    assigner.assign(centres)
    assert 0 < sum(assigner._failures) < len(X) / 10


@pytest.fixture
def on_lattice(monkeypatch):
    if not HAS_PAIR_PRODUCTS:
        pytest.skip("the integer screens need AVX2")
    monkeypatch.setattr(lattice.LatticeScan, "row_cost", staticmethod(lambda *_: 1))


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
    scan.set_centres(centres)
    out = Labelling(np.empty(len(X), np.int32), *np.empty((2, len(X)), np.float32))
    scan.run(0, len(X), ALL_ROWS, scan.buffer(), out)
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
