"""The model's counts for Lloyd are what the emulator counts."""

from bench import data
from bench.model import total
from bench.model.areas import lloyd


def test_products_follow_from_the_screened_pairs(emulated):
    X = data.blobs(512, 40, k=5)
    counts, counted = lloyd.follow_fit(X, X[:128], iterations=4)
    modelled = total(lloyd.stages(len(X), X[:128], counts))
    assert 128 < counts.screened < 5 * 128
    # The emulator also counts the rows that pad each list to a multiple of 16.
    assert modelled.int8_products <= counted.int8_products <= 1.05 * modelled.int8_products
