"""The model's counts for the box tree, against those of the real kernels."""

import pytest

from bench import data
from bench.model import count_on_emulator, total
from bench.model.areas import trees
from gpuclust import linkage, nearest_neighbors

pytestmark = pytest.mark.usefixtures("emulated")


def test_a_search_scales_from_a_smaller_one():
    X, model = data.noise(2**15, 3), total(trees.neighbor_stages(2**15, 2**13))
    work = count_on_emulator(lambda gpu: nearest_neighbors(gpu.to_device(X), trees.K))
    assert work.float32_terms * trees.WALK_TERMS == pytest.approx(model.float32_terms, rel=0.15)
    assert work.launches == pytest.approx(model.launches, abs=2)
    assert work.waits <= model.waits


def test_ward_launches_and_waits_no_more_than_is_counted():
    X, model = data.noise(4000, 3), total(trees.ward_stages(4000, 2000))
    work = count_on_emulator(lambda gpu: linkage(gpu.to_device(X), "ward"))
    terms = work.float64_terms * trees.CLUSTER_FLOAT64_TERMS
    assert terms == pytest.approx(model.float64_terms, rel=0.2)
    assert 0.7 * model.launches <= work.launches <= model.launches
    assert work.waits <= model.waits
