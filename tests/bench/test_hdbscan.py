"""The model's counts for HDBSCAN, against those of the real kernels."""

import pytest

from bench import data
from bench.model import total
from bench.model.areas import hdbscan


@pytest.mark.large
def test_a_fit_scales_from_a_smaller_one(emulated):
    model, work = total(hdbscan.stages(2**14, 2**13)), hdbscan.emulated(data.blobs(2**14, 8))
    assert work.float32_terms * hdbscan.WALK_TERMS == pytest.approx(model.float32_terms, rel=0.25)
    assert 0.5 * model.launches <= work.launches <= model.launches
    assert work.waits <= model.waits
    assert work.bus_bytes <= model.bus_bytes
