"""The emulator refuses what NumPy does one way and a card another, or not at all."""

import numpy as np
import pytest

from tests.emulator.arrays import upload, xp

REFUSED = {
    "a race": lambda a: a.__setitem__(a // 2, a),
    "overlaps its source": lambda a: a.__setitem__(slice(1, None), a[:-1]),
    "beyond the type's width": lambda a: a << 64,
    "beyond an integer type": lambda a: (a * 1e10).astype(np.int32),
    "mod of floats": lambda a: a % 0.3,
    "do not offer max with": lambda a: xp.max(a, initial=0),
    "takes an array": lambda a: xp.sort([2, 1]),
    "host array was mixed": lambda a: a + np.arange(4),
}


@pytest.mark.parametrize("reason", REFUSED)
def test_a_use_that_differs_on_a_card_is_refused(reason):
    with pytest.raises((TypeError, ValueError), match=reason):
        REFUSED[reason](xp.arange(4))


def test_results_are_laid_out_as_cupys_are():
    table = upload(np.ones((3, 2), order="F"))
    assert (table + 1).flags.c_contiguous
    assert not xp.nonzero(table)[0].flags.c_contiguous
