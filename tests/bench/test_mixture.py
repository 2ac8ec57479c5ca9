import pytest

from bench.model.areas import mixture


@pytest.mark.usefixtures("emulated")
@pytest.mark.parametrize("kind", ["full", "tied", "diag"])
def test_the_emulator_confirms_the_counts_of_an_iteration(kind):
    work = mixture.emulated_iteration(kind, 128)
    assert work.float32_terms == pytest.approx(128 * mixture.operations(kind)[0], rel=0.05)
    assert work.waits == 2
