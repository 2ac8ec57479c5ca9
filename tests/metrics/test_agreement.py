import math
from fractions import Fraction

import numpy as np
import pandas as pd
import pytest
from scipy.optimize import linear_sum_assignment
from sklearn.metrics import cluster as peer

from gpuclust import metrics
from gpuclust.metrics.labels import encode

SCORES = [
    "rand_score",
    "adjusted_rand_score",
    "homogeneity_score",
    "completeness_score",
    "v_measure_score",
    "mutual_info_score",
    "normalized_mutual_info_score",
    "pair_confusion_matrix",
    "contingency_matrix",
]


def labellings(n, k, seed=0, kept=0.6):
    rng = np.random.default_rng(seed)
    true = rng.integers(0, k, n)
    return true, np.where(rng.random(n) < kept, true, rng.integers(0, k + 2, n))


@pytest.mark.parametrize("name", SCORES)
def test_scores_are_scikit_learns(name):
    cases = [labellings(500, 5), labellings(900, 400), ([0] * 4, [0] * 4), ([0, 1, 2], [0, 1, 2])]
    cases += [([0] * 4, [0, 1, 2, 3]), ([0, 0, 1, 1], [0] * 4), ([3], [8])]
    for true, pred in cases:
        want = getattr(peer, name)(true, pred)
        np.testing.assert_allclose(getattr(metrics, name)(true, pred), want, 1e-12, 1e-15)


def test_options_are_scikit_learns():
    pair = labellings(300, 4)
    for average in "min", "geometric", "max":
        got = metrics.normalized_mutual_info_score(*pair, average_method=average)
        assert got == pytest.approx(
            peer.normalized_mutual_info_score(*pair, average_method=average)
        )
    want = peer.v_measure_score(*pair, beta=3)
    assert metrics.v_measure_score(*pair, beta=3) == pytest.approx(want)
    dense = peer.contingency_matrix(*pair)
    np.testing.assert_array_equal(metrics.contingency_matrix(*pair, sparse=True).toarray(), dense)
    np.testing.assert_array_equal(metrics.contingency_matrix(*pair, eps=0.5), dense + 0.5)


def test_agreement_is_exactly_one_and_independence_exactly_zero():
    true = labellings(1000, 7)[0]
    down, across = np.divmod(np.arange(21), 3)
    for name in "homogeneity_score", "v_measure_score", "normalized_mutual_info_score":
        assert getattr(metrics, name)(true, 50 - 3 * true) == 1
        assert getattr(metrics, name)(down, across) == 0
    assert metrics.adjusted_rand_score([], []) == metrics.v_measure_score([], []) == 1


NAMES = {
    "int8 at its limits": lambda codes: np.array([-128, 0, 5, 127], np.int8)[codes],
    "int64 at its limits": lambda codes: np.array([-(2**63), -1, 2**63 - 2, 2**63 - 1])[codes],
    "uint64": lambda codes: codes.astype(np.uint64) + np.uint64(2**64 - 4),
    "beyond 64 bits": lambda codes: [10**30 + int(code) for code in codes],
    "list that NumPy would round": lambda codes: [[-1, 0, 2**63, 2**63 + 1][c] for c in codes],
    "floats": lambda codes: codes.astype(np.float32),
    "big-endian": lambda codes: (codes * 10**12).astype(">i8"),
    "strings": lambda codes: np.array(["", "01", "1", "é"])[codes],
    "strings that differ after a NUL": lambda codes: [f"a\0{code}" for code in codes],
    "numbers beside text": lambda codes: [[1, 2, "1", "2"][code] for code in codes],
    "categories": lambda codes: pd.Series(pd.Categorical(codes, categories=[9, 3, 2, 1, 0])),
    "column": lambda codes: codes[:, None],
}


@pytest.mark.parametrize("kind", NAMES)
def test_labels_of_any_kind_give_the_same_table(kind):
    true, pred = labellings(200, 4)
    got = metrics.contingency_matrix(NAMES[kind](true), pred)
    np.testing.assert_array_equal(got, peer.contingency_matrix(true, pred))


@pytest.mark.parametrize(("k", "step"), [(5, 3), (700, 1), (5, 10**15)])
def test_labels_on_the_gpu_score_the_same_bits(gpu, k, step):
    true, pred = labellings(3000, k)
    for score in metrics.adjusted_rand_score, metrics.v_measure_score:
        assert score(gpu.to_device(true * step), pred.astype(str)) == score(true, pred)


def test_encoding_sorts_and_counts(backend):
    codes, classes, counts = encode(backend, [7, -1, 40, 7])
    assert backend.to_host(codes).tolist() == [1, 0, 2, 1]
    assert (classes.tolist(), counts.tolist()) == ([-1, 7, 40], [1, 2, 1])


@pytest.mark.parametrize("n", [300_000, pytest.param(100_000_000, marks=pytest.mark.large)])
def test_pair_counts_do_not_overflow(n):
    true, pred = (np.tile(np.int8(cycle), n // 5) for cycle in ([0, 0, 0, 1, 1], [0, 0, 1, 1, 1]))
    both = 2 * math.comb(2 * n // 5, 2) + math.comb(n // 5, 2)
    each = math.comb(3 * n // 5, 2) + math.comb(2 * n // 5, 2)
    chance = Fraction(each * each, math.comb(n, 2))
    assert metrics.adjusted_rand_score(true, pred) == float((both - chance) / (each - chance))
    assert metrics.rand_score(true, pred) == float(1 - Fraction(2 * (each - both), math.comb(n, 2)))


def test_a_million_distinct_labels_need_no_dense_table():
    true = np.random.default_rng(0).permutation(1_000_000)
    assert metrics.completeness_score(true, true // 2) == 1
    assert metrics.match_labels(true, true // 2).n_matched == 500_000
    with pytest.raises(MemoryError, match="sparse=True"):
        metrics.contingency_matrix(true, true // 2)


@pytest.mark.parametrize("method", ["min", "geometric", "arithmetic", "max"])
def test_adjusted_mutual_information_is_scikit_learns(method):
    for seed in range(20):
        pair = labellings(30 + 150 * seed, 2 + seed**2 // 4, seed, kept=0.3 * (seed % 3))
        pair = pair[0] ** 2 % 37, pair[1]
        found = metrics.adjusted_mutual_info_score(*pair, average_method=method)
        want = peer.adjusted_mutual_info_score(*pair, average_method=method)
        assert found == pytest.approx(want, abs=1e-10)
        assert found == metrics.adjusted_mutual_info_score(*pair[::-1], average_method=method)


def test_adjusted_mutual_information_averages_zero_over_all_shuffles():
    true, pred = [0, 0, 0, 0, 1, 2], np.array([0, 0, 0, 0, 0, 1])
    scores = [metrics.adjusted_mutual_info_score(true, np.roll(pred, i)) for i in range(6)]
    assert sum(scores) == pytest.approx(0, abs=1e-14)


@pytest.mark.parametrize(
    ("true", "pred", "want"),
    [([], [], 1), ([0, 1, 2], [5, 4, 3], 1), ([0, 0, 0], [0, 1, 1], 0), ([0, 1, 2], [0, 0, 1], 0)],
)
def test_adjusted_mutual_information_where_chance_explains_all(true, pred, want):
    assert metrics.adjusted_mutual_info_score(true, pred, average_method="min") == want


def test_fowlkes_mallows_is_scikit_learns():
    for pair in labellings(500, 7, 0, kept=0.5), ([0, 0, 0], [0, 1, 2]), ([1, 1, 0], [0, 0, 1]):
        want = peer.fowlkes_mallows_score(*pair)
        assert metrics.fowlkes_mallows_score(*pair) == pytest.approx(want, abs=1e-15)


def test_mutual_information_comes_from_a_table_too():
    pair = labellings(300, 5, 0, kept=0.5)
    dense = np.pad(metrics.contingency_matrix(*pair), 1)
    for table in dense, dense * 1.0, metrics.contingency_matrix(*pair, sparse=True):
        found = metrics.mutual_info_score(None, None, contingency=table)
        assert found == metrics.mutual_info_score(*pair)
    with pytest.raises(ValueError, match="must hold counts"):
        metrics.mutual_info_score(None, None, contingency=-dense)


def test_matching_is_the_best_one_to_one():
    for seed in range(150):
        true, pred = labellings(20 + 7 * seed, 2 + seed % 40, seed, kept=0.1 * (seed % 3))
        true, pred = (true, pred) if seed % 2 else (pred, true**2 % 23)
        table, found = peer.contingency_matrix(true, pred), metrics.match_labels(true, pred)
        assert found.n_matched == table[linear_sum_assignment(table, maximize=True)].sum()
        assert len(set(found.mapping.values())) == len(found.mapping)
        assert np.mean([found.mapping.get(label) for label in pred] == true) == found.accuracy


@pytest.mark.parametrize(
    ("pred", "message"),
    [
        ([0, 1], "length 3.*length 2"),
        ([0, np.nan, 1], "NaN at row 1"),
        (["a", "b", None], "missing.*row 2"),
        (pd.array([1, None, 2]), "missing"),
        (np.ma.array([1, 2, 3], mask=[0, 1, 0]), "masked"),
        (np.zeros((3, 2)), "1D"),
    ],
)
def test_bad_labels_are_named(pred, message):
    with pytest.raises(ValueError, match=message):
        metrics.adjusted_rand_score([0, 0, 1], pred)
