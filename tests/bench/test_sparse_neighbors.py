"""The model's counts against those of the real kernels."""

import pytest

from bench.model import count_on_emulator, total
from bench.model.areas.sparse_neighbors import search_stages
from bench.parts.sparse_neighbors import random_documents
from gpuclust import nearest_neighbors


@pytest.mark.usefixtures("emulated")
def test_a_search_multiplies_each_posting_once():
    X = random_documents(60)
    model = total(search_stages(X, 10))
    work = count_on_emulator(lambda _: nearest_neighbors(X, 10, metric="cosine", device="cuda"))
    assert work.float64_terms == model.float64_terms
    assert work.bus_bytes == pytest.approx(model.bus_bytes, rel=0.02)
    assert work.launches == pytest.approx(model.launches, rel=0.1)
    assert work.waits <= model.waits
