"""Vectors rounded to short integers, whose products are exact and several times cheaper.

Every back end rounds by the rule of this module, and screens with its bounds. A vector v is
measured from an origin, scaled by a power of two, and clamped to ±`CLAMP`. It is then stored as
integer *codes* q with a step of its own, so that ``v̂ = step · q`` is near it. The length ρ of that
rounding is measured. Clamping moves no two vectors apart, so with ``A = |x̂ - ŷ|``, in scaled units,

    A - ρx - ρy  <=  |x - y|  <=  A + ρx + ρy.                                               (1)

The right side needs both vectors unclamped, which a square below `UNCLAMPED` proves.

For any tolerance τ between 0 and 1, ``2 A (ρx + ρy) <= τ A² + (ρx + ρy)² / τ``. So (1) gives bounds
in which each vector has its own *slack* s, and an outlier loosens no other vector's bounds:

    (1 - τ) (A² - sx - sy)  <=  |x - y|²  <=  (1 + τ) (A² + sx + sy).                        (2)

The slack is ``2 ρ² / (τ (1 - τ))``, plus a share of |v̂|² that pays for evaluating
``A² = |x̂|² + |ŷ|² - 2 x̂·ŷ`` in float32. The bounds are tightest where τ is ``(ρx + ρy) / A``.
"""

import math
from typing import NamedTuple

import numpy as np

from gpuclust.host.types import Float32s, Floats, Integers

CLAMP, LEAST_ERROR = 2.0**40, 2.0**-40  #: between these, squares stay within float32
UNCLAMPED = CLAMP**2 / 4
N_EXAMPLES = 64  #: vectors that are enough to place the origin
TYPICAL_PEAK = 3.3  # a vector's largest coordinate over its root mean square

#: The columns of `Quantised.terms`: the step, |v̂|², ρ and s.
STEP, SQUARE, ERROR, SLACK = range(4)


class Precision(NamedTuple):
    """How large codes may be, so that a back end's integer products cannot overflow."""

    levels: int  #: the largest absolute value of a code
    length: int  #: the greatest Euclidean length of a vector of codes, before rounding


#: Up to 2^15 features this length never binds. A step then comes from a maximum, and not from a sum
#: whose order would show, so steps and codes are the same on every back end.
BYTES = Precision(127, 2**15)


class Quantiser(NamedTuple):
    """The rule for one set of vectors. Any rule gives true bounds, if not tight ones."""

    origin: Floats
    scale: float
    precision: Precision
    tolerance: float  #: τ

    @classmethod
    def around(cls, examples: Floats, precision: Precision) -> "Quantiser":
        """Return the rule for vectors like the `examples`, which are on the host.

        It comes from a trimmed mean and a median, so that outliers do not sway it.
        """
        ordered, trim = np.sort(examples, axis=0), len(examples) // 8
        origin = ordered[trim : len(ordered) - trim].mean(axis=0, dtype=np.float64)
        spread = np.sort(np.abs(examples - origin).max(axis=1))[len(examples) // 2]
        limit = np.finfo(examples.dtype).maxexp // 2 - 4  # an overflow then implies clamping
        power = min(max(math.frexp(spread)[1], -limit), limit)
        return cls(origin.astype(examples.dtype), 2.0**-power, precision, 0.0).at(precision)

    def at(self, precision: Precision) -> "Quantiser":
        """Return the same rule for codes of this size, with the tolerance that suits them."""
        # Rounding moves a coordinate by 1 / sqrt(12) of a step, and τ should be twice ρ / |v|.
        root_d = math.sqrt(len(self.origin))
        steps = min(precision.length / root_d, precision.levels / min(TYPICAL_PEAK, root_d))
        return self._replace(precision=precision, tolerance=min(2 / math.sqrt(12) / steps, 0.25))

    @property
    def slack_factors(self) -> tuple[float, float]:
        """The factors of ρ² and of |v̂|² in a vector's slack.

        The second covers a sum of squares in at least 16 lanes, a few float32 operations on A²,
        and a few low bits of it that a kernel may overwrite with an index.
        """
        return 2.001 / (self.tolerance * (1 - self.tolerance)), (1024 + len(self.origin)) * 2.0**-27


class Quantised(NamedTuple):
    codes: Integers  #: in the layout that the back end's products want
    terms: Float32s  #: of shape (n_vectors, 4)


def example_rows(n_rows: int) -> slice:
    """Return evenly spaced rows for `Quantiser.around`."""
    return slice(None, None, math.ceil(n_rows / N_EXAMPLES))
