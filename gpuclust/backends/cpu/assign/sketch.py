"""First bounds for the groups, from the rows' coordinates along a few axes: their *sketches*.

Many vectors vary mostly along a few principal axes. A projection P onto those moves no two vectors
apart, so the distance between sketches is a lower bound that rules out nearly every group.

P is applied to the codes, where products are exact. The quantiser's bound (2) then holds twice:
for x and y with tolerance τ and slacks s, and for Px̂ and Pŷ with τ' and s'. With A' the distance
between the sketches' codes, ``|x - y|² >= (1 - τ) ((1 - τ') (A'² - s'x - s'y) - sx - sy)``. That is
the left side of (2) again, with the tolerance ``τ + τ'`` and the slacks ``s' + s / (1 - τ')``.
"""

import numpy as np

from gpuclust.backends.cpu.assign.codes import Coder
from gpuclust.backends.cpu.assign.group_kernels import PANEL, ROWS, Screen, multiply
from gpuclust.backends.lapack import one_blas_thread
from gpuclust.backends.quantised import SLACK, STEP, Quantised
from gpuclust.backends.records import Points
from gpuclust.host.threads import limited, round_up
from gpuclust.host.types import Float32s, Int32s

LENGTH = 2 * PANEL  #: of a sketch. Its last axis is zero, and so measures the products' bias
LEAST_FEATURES, LEAST_CENTRES = 3 * LENGTH, 512  # with fewer, sketches cost what they save
LEAST_SHARE = 0.6  # of the centres' spread, along the axes; with less, too many groups remain
EXAMPLES, ROUNDS = 256, 2  # the centres that the axes come from, and the steps of power iteration


def sketcher_for(coder: Coder, centres: Quantised, members: Int32s) -> "Sketcher | None":
    """Return a sketcher along the centres' principal axes, unless it would not pay."""
    k, d = len(centres.codes), len(coder.quantiser.origin)
    if d < LEAST_FEATURES or k < LEAST_CENTRES:
        return None
    examples = centres.codes[:: k // EXAMPLES, :d].astype(np.float32)
    fitted, held_out = examples[::2], examples[1::2]
    with one_blas_thread():
        axes = fitted[:: len(fitted) // LENGTH][: LENGTH - 1].T
        for _ in range(ROUNDS):
            axes = np.linalg.qr(fitted.T @ (fitted @ axes))[0]
        if np.square(held_out @ axes).sum() < LEAST_SHARE * np.square(held_out).sum():
            return None
        return Sketcher(coder, np.vstack([axes.T, np.zeros(d, np.float32)]), centres, members)


class Sketcher:
    """Screens the codes of a `coder` by their sketches."""

    def __init__(self, coder: Coder, axes: Float32s, centres: Quantised, members: Int32s) -> None:
        def unmoved(length: int) -> Coder:
            origin = np.zeros(length, coder.dtype)
            return Coder(coder.quantiser._replace(origin=origin, scale=1.0), coder.size)

        self._coder = unmoved(LENGTH)
        rounded = unmoved(axes.shape[1]).codes(Points.of(axes.astype(coder.dtype)))
        self._axes = coder.screen(rounded, np.arange(LENGTH, dtype=np.int32))
        matrix = rounded.codes * rounded.terms[:, STEP, None].astype(np.float64)
        stretch = 1.001 * np.sqrt(np.linalg.eigvalsh(matrix @ matrix.T)[-1])  # from that rounding
        self._steps = (rounded.terms[:, STEP] / stretch).astype(coder.dtype)
        screen = self._coder.screen(self._sketches(centres), members)
        tolerance = screen.tolerance + coder.quantiser.tolerance
        self._screen = screen._replace(unscale=self._axes.unscale, tolerance=tolerance)

    def screen(self, codes: Quantised, rows: slice) -> Screen:
        """Return a screen for some rows, numbered from zero. Only its lower bounds hold."""
        with limited(1):  # the other threads have rows of their own
            sketches = self._sketches(Quantised(codes.codes[rows], codes.terms[rows]))
        return self._screen.for_rows(sketches)

    def _sketches(self, vectors: Quantised) -> Quantised:
        products = np.empty((round_up(len(vectors.codes), ROWS), LENGTH), np.int32)
        multiply(self._axes.for_rows(vectors), products)
        products = products[: len(vectors.codes)]
        along = (products - products[:, -1:]).astype(self._steps.dtype)
        along *= self._steps
        along *= vectors.terms[:, STEP, None]
        sketches = self._coder.codes(Points.of(along))
        sketches.terms[:, SLACK] += vectors.terms[:, SLACK] / (1 - self._coder.quantiser.tolerance)
        return sketches
