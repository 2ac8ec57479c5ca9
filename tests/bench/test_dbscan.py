"""The model's counts for DBSCAN, against those of the real kernels."""

import pytest

from bench.model import total
from bench.model.areas import dbscan


@pytest.mark.usefixtures("emulated")
def test_a_fit_scales_from_a_smaller_one():
    work, model = dbscan.emulated(2**13), total(dbscan.stages(2**13, 2**11))
    assert work.float32_terms * dbscan.WALK_TERMS == pytest.approx(model.float32_terms, rel=0.2)
    assert 0.8 * model.launches <= work.launches <= model.launches
    assert work.waits <= model.waits
