"""The primitives for data that a back end cannot hold whole."""

from collections.abc import Iterable, Iterator
from typing import Protocol

import numpy as np

from gpuclust.backends.records import Array


class ScaleSeam(Protocol):
    on_host: bool  #: whether `to_device` uses a host array where it lies

    def stream(self, pieces: Iterable[np.ndarray]) -> Iterator[Array]:
        """Each host array on the back end, valid until the next is asked for.

        The next piece is read and copied while the caller works on this one.
        """

    def ran_short(self, error: Exception) -> bool:
        """Whether `error` says that the device's memory is full. If so, its caches are emptied."""
