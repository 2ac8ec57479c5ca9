"""The fused pass, against textbook formulas, and the CUDA kernels against the CPU's bits."""

import tracemalloc

import numpy as np
import pytest
from numpy.testing import assert_allclose

from gpuclust.backends.cpu.mixture import passes
from gpuclust.backends.families.mixture import BLOCK, Form, Products, Rule, mixture_kernels
from gpuclust.backends.records import Points
from gpuclust.host import threads
from gpuclust.mixture import cmeans, m_step
from gpuclust.mixture.components import Components, pack
from gpuclust.mixture.e_step import EStep
from gpuclust.mixture.predict import CUTOFF
from gpuclust.rows.base import BLOCK_ROWS
from tests.data import assert_same_bits, blobs
from tests.mixture import oracles
from tests.rows.support import CutRows

DTYPES = np.dtype(np.float32), np.dtype(np.float64)
TOLERANCE = {DTYPES[0]: 1e-4, DTYPES[1]: 1e-12}
#: Rows, features and components on either side of every tile's edge.
CASES = [
    ("full", 1100, 3, 5),
    ("full", 300, 37, 3),
    ("full", 1, 1, 1),
    ("tied", 1025, 8, 4),
    ("tied", 257, 19, 2),
    ("diag", 2100, 17, 7),
    ("spherical", 65, 2, 9),
    (2.0, 1030, 5, 6),
    (1.3, 200, 16, 3),
    ("nearest", 500, 9, 5),
]
#: Large tiles in one block; groups of components; rounds on wide rows; costs computed twice.
GPU_CASES = [("full", 70, 32, 64), ("diag", 150, 20, 90), ("tied", 40, 97, 6), (1.5, 20, 3, 530)]


def problem(rule, n, d, k, dtype):
    """Rows, a components, and the scores, memberships and unweighted resp that it should give."""
    pool = blobs(max(n, k, 50), d, k, spread=2.5 * np.sqrt(d), dtype=dtype)[0]
    X, start = pool[:n], oracles.random_start(pool, k, rule if rule in oracles.KINDS else "full")
    weights, means = start["weights_init"], start["means_init"]
    if rule in oracles.KINDS:
        covariances, factors = m_step.from_precisions(rule, start["precisions_init"])
        scores, shares = oracles.posterior(X, rule, weights, means, covariances)
        model = m_step.Gaussians(rule, weights, means, covariances, factors)
        return X, model.components(), scores, shares, shares
    if rule == "nearest":
        squares = oracles.memberships(X, means, 2)[1]
        shares = np.eye(k)[squares.argmin(axis=1)]
        return X, Components(Rule.NEAREST, means, dtype), squares.min(axis=1), shares, shares
    shares, squares = oracles.memberships(X, means, rule)
    return X, cmeans.components(means, rule), (shares**rule * squares).sum(1), shares, shares**rule


def soft_labels(backend, X, components):
    packed = pack(backend, components, X.dtype, CUTOFF[X.dtype])
    found = mixture_kernels(backend).soft_labels(Points.of(backend.to_device(X)), packed, True)
    return [backend.to_host(field) for field in found]


def moments(backend, X, weights, components, products, cuts=()):
    rows = CutRows(backend, Points.of(backend.to_device(X)), weights=weights, cuts=cuts)
    return EStep(rows).moments(components, components.centres, products, X.dtype)


def row_weights(n):
    """Some are zero, and the largest is 1, so that resp keep their unit."""
    return np.r_[1, np.random.default_rng(1).uniform(-0.2, 1, n - 1).clip(0)]


def assert_same_moments(got, want):
    for ours, theirs in zip(got[:-1], want[:-1], strict=True):
        assert_same_bits(ours, theirs)
    assert got.score == want.score


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
@pytest.mark.parametrize(("rule", "n", "d", "k"), CASES)
def test_the_pass_follows_the_textbook(cpu, rule, n, d, k, dtype):
    X, components, scores, shares, resp = problem(rule, n, d, k, dtype)
    close = {"rtol": TOLERANCE[dtype], "atol": TOLERANCE[dtype]}
    labels, found_scores, confidences, memberships = soft_labels(cpu, X, components)
    assert_allclose(found_scores.astype(float) + components.score_shift, scores, **close)
    assert_allclose(memberships, shares, **close)
    assert_same_bits(labels, shares.argmax(axis=1).astype(np.int32))
    assert_same_bits(confidences, memberships.max(axis=1))
    weights = row_weights(n)
    totals, means, spreads = oracles.weighted_moments(X, resp * weights[:, None])
    pooled = np.average(spreads, axis=0, weights=totals)[None]
    for products, want in zip(Products, [spreads.diagonal(0, 1, 2), spreads, pooled], strict=True):
        found = moments(cpu, X, weights, components, products)
        assert_allclose(found.counts, totals, **close)
        assert_allclose(found.means, means, **close)
        assert_allclose(found.covariances / 100, want / 100, **close)
        assert_allclose(float(found.score), weights @ scores, **close)


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
@pytest.mark.parametrize(("rule", "n", "d", "k"), CASES + GPU_CASES)
def test_the_gpu_gives_the_bits_of_the_cpu(cpu, gpu, rule, n, d, k, dtype, monkeypatch):
    if dtype == np.float32:
        monkeypatch.setattr(gpu, "terms_per_launch", 1)  # a launch for each block of rows
    X, components, *_ = problem(rule, n, d, k, dtype)
    found = (soft_labels(backend, X, components) for backend in (gpu, cpu))
    for got, want in zip(*found, strict=True):
        assert_same_bits(got, want)
    for products in Products:
        weights = None if (products + k) % 2 else row_weights(n)
        assert_same_moments(
            *(moments(each, X, weights, components, products) for each in (gpu, cpu))
        )


@pytest.mark.parametrize("products", Products)
@pytest.mark.parametrize("private_bytes", [0, 2**22])
def test_threads_and_cuts_do_not_show(cpu, products, private_bytes, monkeypatch):
    X, components, *_ = problem("full", 9 * BLOCK + 77, 6, 5, DTYPES[0])
    weights = row_weights(len(X))
    want = moments(cpu, X, weights, components, products)
    monkeypatch.setenv("OMP_NUM_THREADS", "3")
    monkeypatch.setattr(threads, "WORTH_A_THREAD", 100)
    monkeypatch.setattr(passes, "PRIVATE_TABLE_BYTES", private_bytes)
    cuts = BLOCK_ROWS, 7 * BLOCK_ROWS, 9 * BLOCK_ROWS
    assert_same_moments(moments(cpu, X, weights, components, products, cuts), want)


def test_a_shard_cut_inside_a_block_is_refused(cpu):
    X, components, *_ = problem("diag", 100, 2, 2, DTYPES[1])
    with pytest.raises(ValueError, match="inside a block"):
        moments(cpu, X, None, components, False, [50])


def test_a_tied_model_whitens_once_only_while_its_means_are_near(cpu):
    _, near, *_ = problem("tied", 100, 3, 3, DTYPES[0])
    far = near._replace(centres=near.centres * [[1], [1], [1e6]])
    forms = [pack(cpu, each, DTYPES[0], 1.0).form for each in (near, far)]
    assert forms == [Form.WHITENED, Form.TRIANGULAR]


@pytest.mark.parametrize("products", Products)
def test_a_card_holds_no_table_of_rows_by_components(emulated, products):
    X, model, *_ = problem("diag", 4 * BLOCK, 2, 300, DTYPES[0])
    peaks = []
    for rows in X[:BLOCK], X[:BLOCK], X:  # the first pass also compiles
        tracemalloc.start()
        moments(emulated, rows, None, model, products)
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[2] - peaks[1] < 3 * BLOCK * 100  # a table would take 1,200 bytes a row
