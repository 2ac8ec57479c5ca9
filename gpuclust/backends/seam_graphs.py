"""The primitives of one area of `Backend`."""

from typing import Protocol


class GraphsSeam(Protocol):
    pass
