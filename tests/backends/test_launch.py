import pytest

from gpuclust.backends.cuda.launch import Gpu
from tests.emulator import EmulatedDriver


@pytest.mark.parametrize(
    ("n_items", "terms", "multiple"),
    [(0, 1, 1), (9, 0, 4), (3000, 3e7, 1), (3000, 3e7, 128), (9, 1e12, 4)],
)
def test_spans_cover_every_item_within_a_launchs_budget(n_items, terms, multiple):
    gpu = Gpu(EmulatedDriver())
    spans = gpu.spans(n_items, terms, multiple=multiple)
    assert [i for span in spans for i in range(span.start, span.stop)] == list(range(n_items))
    for span in spans:
        size = span.stop - span.start
        assert span.start % multiple == 0
        assert size <= multiple or size * terms <= gpu.terms_per_launch * (1 + 1e-9)


@pytest.mark.parametrize(("itemsize", "launches"), [(4, 1), (8, 32)])
def test_float64_takes_more_launches_on_a_card_that_is_slow_in_it(itemsize, launches):
    gpu = Gpu(EmulatedDriver())
    assert len(gpu.spans(3200, gpu.terms_per_launch / 3200, itemsize)) == launches
