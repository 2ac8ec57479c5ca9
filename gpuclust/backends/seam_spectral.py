"""The primitives of one area of `Backend`."""

from typing import Protocol


class SpectralSeam(Protocol):
    pass
