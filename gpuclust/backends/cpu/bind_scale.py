"""The CPU reads a host array where it lies, so there is nothing to stream."""

from collections.abc import Iterable, Iterator

import numpy as np


class ScalePrimitives:
    on_host = True

    def stream(self, pieces: Iterable[np.ndarray]) -> Iterator[np.ndarray]:
        return iter(pieces)

    def ran_short(self, error: Exception) -> bool:
        return False
