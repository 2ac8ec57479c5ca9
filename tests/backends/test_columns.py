import numpy as np
import pytest

from gpuclust.backends.families.linkage import linkage_kernels
from tests.data import assert_same_bits


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_rows_are_added_in_order(backend, dtype):
    rng = np.random.default_rng(0)
    table, start = rng.lognormal(0, 9, (11, 1100)).astype(dtype), rng.lognormal(9, 9, 1100)
    sums, largest = backend.to_device(start.copy()), backend.to_device(start.copy())
    linkage_kernels(backend).fold_rows(backend.to_device(table), sums, largest)
    assert_same_bits(backend.to_host(sums), np.vstack([start, table]).cumsum(axis=0)[-1])
    assert_same_bits(backend.to_host(largest), np.maximum(start, table.max(axis=0)))


def test_the_first_upset_is_found_and_ties_go_to_the_lower_column(backend):
    rng = np.random.default_rng(1)
    table, sums, totals = (rng.random(shape) for shape in ((9, 1100), 1100, 1100))
    a, b = rng.random((2, 9, 1))
    before = np.vstack([sums, table]).cumsum(axis=0)[:-1]
    gains = (totals - before) * a - before * b
    plan = np.column_stack([a, b, gains.max(axis=1), gains.argmax(axis=1)])

    def upset():
        return linkage_kernels(backend).first_upset(
            *map(backend.to_device, (table, sums, totals, plan))
        )

    assert upset() == 9
    plan[6, 3] += 1
    assert upset() == 6
    plan[2, 2] = np.nextafter(plan[2, 2], -np.inf)
    assert upset() == 2
