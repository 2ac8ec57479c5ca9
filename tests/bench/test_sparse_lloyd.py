import pytest
from scipy import sparse

from bench.model.areas import sparse_lloyd


@pytest.mark.usefixtures("emulated")
def test_the_emulator_confirms_an_iterations_counts():
    X = sparse.random_array((200, 30), density=0.3, format="csr", random_state=0)
    work = sparse_lloyd.emulated_iteration(X, 5)
    assert (work.launches, work.waits) == (sparse_lloyd.LAUNCHES, sparse_lloyd.WAITS)
    assert work.bus_bytes < 100
    # Each lane of a warp repeats the shift of its centre, and a mean takes three FMAs.
    assert 0 <= work.float64_terms - 5 * X.nnz <= (32 + 3) * 5 * 30
