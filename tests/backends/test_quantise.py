"""The quantiser's bounds hold on every back end, whatever the data."""

import numpy as np
import pytest

from gpuclust.backends import quantised
from gpuclust.backends.cpu import quantise as on_cpu
from gpuclust.backends.cuda import quantise as on_gpu
from gpuclust.backends.records import Points
from tests.data import HARD_KINDS, hard


def products_and_terms(backend, X, is_fine):
    """The quantiser, the products of all codes as the back end's kernels take them, and terms."""
    examples = X[quantised.example_rows(len(X))]
    if backend.on_host:
        code_type = np.int16 if is_fine else np.int8
        quantiser = quantised.Quantiser.around(examples, on_cpu.precision_of(code_type))
        codes, terms = on_cpu.quantise(Points.of(X), quantiser, code_type)
        return quantiser, codes.astype(np.int64) @ codes.T, terms
    precision = on_gpu.TWO_PLANES if is_fine else on_gpu.ONE_PLANE
    quantiser = quantised.Quantiser.around(examples, precision)
    rule = on_gpu.Rule.of(backend, quantiser)
    out = on_gpu.Codes.for_rows(backend, len(X), rule)
    on_gpu.quantise(backend, Points.of(backend.to_device(X)), rule, out)
    words, terms = backend.to_host(out.words).astype(np.int64), backend.to_host(out.terms)
    if not is_fine:
        return quantiser, words @ words.T, terms
    high, low = (words.reshape(len(X), -1, 2, 8)[:, :, i].reshape(len(X), -1) for i in range(2))
    return quantiser, 256 * (256 * high @ high.T + high @ low.T + low @ high.T), terms


@pytest.mark.parametrize("kind", HARD_KINDS)
@pytest.mark.parametrize("is_fine", [False, True])
@pytest.mark.parametrize(("d", "dtype"), [(3, "f4"), (70, "f8"), (300, "f4")])
def test_bounds_enclose_the_true_distance(backend, d, dtype, is_fine, kind):
    X = hard(kind, 70, d, dtype)
    X[1], X[3], X[5, 1:] = X[0] * 1e-25, 1e16, 0
    quantiser, products, terms = products_and_terms(backend, X, is_fine)
    step, square, _, slack = terms.astype(np.float64).T
    true = (((X[:, None].astype(np.float64) - X) * quantiser.scale) ** 2).sum(axis=2)
    apart = square[:, None] + square - 2 * np.outer(step, step) * products
    slacks, unclamped = slack[:, None] + slack, square < quantised.UNCLAMPED
    assert ((1 - quantiser.tolerance) * (apart - slacks) <= true).all()
    upper = (1 + quantiser.tolerance) * (apart + slacks)
    assert (upper >= true)[np.ix_(unclamped, unclamped)].all()


def test_fine_codes_bound_a_distance_to_a_thousandth(backend):
    X = np.random.default_rng(0).standard_normal((64, 256), np.float32) + 1000
    quantiser, _, terms = products_and_terms(backend, X, is_fine=True)
    assert quantiser.tolerance < 5e-4
    assert (terms[:, quantised.SLACK] < 1e-3 * terms[:, quantised.SQUARE]).all()
