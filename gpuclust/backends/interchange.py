"""Telling GPU arrays from host arrays, without importing any GPU library."""

from typing import Any

import numpy as np

_DLPACK_CUDA = (2, 13)  # device memory and managed memory


def gpu_index(array: Any) -> int | None:
    """The card that holds `array`, or None for anything on the host."""
    if isinstance(array, np.ndarray) or not hasattr(array, "__dlpack_device__"):
        return None
    kind, index = array.__dlpack_device__()
    return int(index) if kind in _DLPACK_CUDA else None
