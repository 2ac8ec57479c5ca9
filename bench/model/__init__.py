"""Estimated times on a card, from counted work: ``python -m bench.model``. It needs no card.

Each module of `areas` has a function ``rows()`` that returns `Row`s. A row counts its `Work` by
running the real logic on the CPU, at full size or at one from which it states how to scale. A test
confirms those counts at a small size with `count_on_emulator`.
"""

from bench.model.emulated import count_on_emulator
from bench.model.work import H100, RTX_4090, Published, Rates, Row, Stages, Work, total

__all__ = [
    "H100",
    "RTX_4090",
    "Published",
    "Rates",
    "Row",
    "Stages",
    "Work",
    "count_on_emulator",
    "total",
]
