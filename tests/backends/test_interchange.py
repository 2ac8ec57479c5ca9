"""Other libraries' arrays, which come through DLPack."""

import numpy as np
import pytest

from gpuclust import pairwise_distances
from gpuclust.backends.interchange import gpu_index
from tests.data import assert_same_bits

X = np.random.default_rng(0).random((20, 6), np.float32)[1:, ::2]


class Foreign:
    """An array that offers DLPack and nothing else."""

    def __init__(self, array):
        self.__dlpack__, self.__dlpack_device__ = array.__dlpack__, array.__dlpack_device__


class Tensor(Foreign):
    """As torch's, it leaves only once it is detached, and NumPy cannot read its bfloat16."""

    def __init__(self, array, dtype, attached=True):
        self.array, self.dtype = array, dtype
        if not attached and dtype == "torch.float32":
            super().__init__(array)

    def detach(self):
        return Tensor(self.array, self.dtype, attached=False)

    def float(self):
        return Tensor(self.array, "torch.float32", attached=False)


FORMS = {
    "plain": Foreign,
    "tensor": lambda array: Tensor(array, "torch.float32"),
    "bfloat16": lambda array: Tensor(array, "torch.bfloat16"),
}


@pytest.mark.parametrize("form", FORMS)
def test_an_array_is_used_on_the_device_that_holds_it(backend, form):
    found = pairwise_distances(FORMS[form](backend.to_device(X)))
    assert gpu_index(found) == (None if backend.on_host else 0)
    assert_same_bits(backend.to_host(found), pairwise_distances(X, device="cpu"))


def test_a_cards_array_is_not_copied(gpu):
    resident = gpu.to_device(X)[1:, ::2]
    assert gpu.to_device(Foreign(resident)).data.ptr == resident.data.ptr
