"""The model's counts against those of the real kernels."""

import numpy as np
import pytest

from bench import data
from bench.model import count_on_emulator
from bench.model.areas import approximate, neighbors
from bench.model.work import total
from gpuclust import metrics, nearest_neighbors
from gpuclust.selfcheck import digest

pytestmark = pytest.mark.usefixtures("emulated")


def test_a_search_among_the_rows_computes_each_pair_once():
    n, d = 640, 128
    X = data.noise(n, d)
    stages = neighbors.search_stages(X, 10, n_followed=n)
    model = total(stages)
    work = count_on_emulator(lambda _: nearest_neighbors(X, 10, device="cuda"))
    assert work.int8_products == model.int8_products == n * (n + 32) / 2 * d
    quantising = 4 * n * d
    assert work.float32_terms == pytest.approx(model.float32_terms + quantising, rel=0.02)
    assert work.launches == pytest.approx(model.launches, rel=0.1)
    assert work.waits <= model.waits


def test_the_products_of_trees_and_rounds_are_counted_exactly():
    case = "approximate neighbours", "float32"
    model = total(approximate.descent_stages(lambda: digest(*case, "cpu"), 131, 70))
    work = count_on_emulator(lambda _: digest(*case, "cuda"))
    assert work.int8_products == model.int8_products
    assert work.launches == pytest.approx(model.launches, rel=0.25)
    assert work.waits == pytest.approx(model.waits, rel=0.25)


def test_the_silhouette_measures_the_counted_pairs():
    X, labels = data.noise(256, 8), np.arange(256) % 2
    pairs, in_tiles = neighbors.silhouette_pairs(X, labels, len(X))
    work = count_on_emulator(lambda _: metrics.silhouette_samples(X, labels, device="cuda"))
    assert work.float32_terms == 8 * pairs == 8 * in_tiles
