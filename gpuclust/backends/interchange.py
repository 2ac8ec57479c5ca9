"""What a back end needs to know of the user's array, found without importing any GPU library."""

import numpy as np

from gpuclust.backends.records import FLOAT32, FLOAT64
from gpuclust.host.types import FloatType

_DLPACK_CUDA = (2, 13)  # device memory and managed memory


def is_cupy_sparse(array: object) -> bool:
    return type(array).__module__.startswith("cupyx.scipy.sparse")


def gpu_index(array: object) -> int | None:
    """The card that holds `array`, dense or sparse, or None for anything on the host."""
    if is_cupy_sparse(array):
        array = getattr(array, "data", None)
    if isinstance(array, np.ndarray) or not hasattr(array, "__dlpack_device__"):
        return None
    kind, index = array.__dlpack_device__()
    return int(index) if kind in _DLPACK_CUDA else None


def natural_dtype(stored: np.dtype[np.generic]) -> FloatType:
    """The narrowest working precision that holds values of this type."""
    return FLOAT32 if stored == FLOAT32 or stored.itemsize <= 2 else FLOAT64
