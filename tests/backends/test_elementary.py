import numpy as np
import pytest

from tests.data import assert_same_bits


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("function", ["exp", "log"])
def test_exp_and_log_are_accurate_and_equal_everywhere(backend, cpu, function, dtype):
    rng, top = np.random.default_rng(0), np.log(np.finfo(dtype).max)
    x = np.concatenate([rng.uniform(-1, 1, 2000), rng.uniform(-1.2, 0.99, 2000) * top, [0]])
    x = (x if function == "exp" else np.exp(np.maximum(x, -0.98 * top))).astype(dtype)
    found = backend.to_host(backend.elementary(function, backend.to_device(x)))
    want = getattr(np, function)(x.astype(np.longdouble))
    assert (np.abs(found - want) <= 3 * np.spacing(np.abs(want).astype(dtype))).all()
    assert_same_bits(found, cpu.elementary(function, x))


def test_exp_saturates(backend):
    x = backend.to_device(np.array([-np.inf, -1e9, 1e9, np.inf]))
    assert backend.to_host(backend.elementary("exp", x)).tolist() == [0, 0, np.inf, np.inf]
