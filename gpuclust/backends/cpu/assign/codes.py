"""Rows and centres as the codes that `group_kernels` screens."""

import math

import numpy as np

from gpuclust.backends.cpu.assign.group_kernels import PANEL, Screen, transpose_panels
from gpuclust.backends.cpu.quantise import precision_of, quantise
from gpuclust.backends.quantised import SLACK, SQUARE, STEP, Quantised, Quantiser
from gpuclust.backends.records import Points
from gpuclust.host.threads import round_up, scratch
from gpuclust.host.types import Int32s


class Coder:
    """A quantiser for codes of `size` bytes: one or two. Longer ones are not made."""

    def __init__(self, quantiser: Quantiser, size: int) -> None:
        self.size, self.dtype, self.makes_codes = size, quantiser.origin.dtype, size <= 2
        self._type = np.int8 if size == 1 else np.int16
        self.quantiser = quantiser.at(precision_of(self._type))

    def codes(self, points: Points) -> Quantised:
        if not self.makes_codes:
            return Quantised(np.empty((0, 2), self._type), np.empty((0, 4), np.float32))
        return quantise(points, self.quantiser, self._type, 4 * PANEL // self.size)

    def screen(self, centres: Quantised, members: Int32s) -> Screen:
        """Return a screen with these centres in the slots that `members` says, and no rows yet."""
        k, rule = len(centres.codes), self.quantiser
        members, n_slots = members[:k], round_up(len(members), PANEL)
        n_words = math.ceil(len(rule.origin) * self.size / 4) if k else 0
        words, terms = centres.codes.view(np.int32), centres.terms
        panels = scratch(n_slots * n_words, np.int32)
        transpose_panels(words, n_words, members, panels)
        lows, steps = np.full(n_slots, np.inf, self.dtype), np.zeros(n_slots, self.dtype)
        lows[:k], steps[:k] = (terms[:, SQUARE] - terms[:, SLACK])[members], terms[members, STEP]
        numbers = self.size == 1, n_words, 1 / rule.scale, rule.tolerance
        return Screen(*numbers, words[:0], terms[:0], words, terms, panels, lows, steps)
