"""A model's components in float64, and their rounding to a working precision."""

from typing import NamedTuple

import numpy as np

from gpuclust.backends.base import Backend
from gpuclust.backends.families.mixture import (
    CENTRE,
    COLUMNS,
    COST_LIMIT,
    OFFSET,
    PAD_COMPONENTS,
    PAD_FEATURES,
    SCALE,
    Form,
    PackedComponents,
    Rule,
)
from gpuclust.backends.lapack import one_blas_thread
from gpuclust.backends.records import FLOAT32, FLOAT64
from gpuclust.host.types import Float64s, Floats, FloatType

#: Lengths between these have squares that float32 can weigh by a share and add up.
SHORTEST, LONGEST = 2.0**-30, 2.0**50

#: Whitening rows once, about one point, costs as many digits as a centre lies deviations from it.
#: Beyond this, each component whitens its own differences.
WHITENING_REACH = {FLOAT32: 2.0**8, FLOAT64: 2.0**14}


class Components(NamedTuple):
    """What a pass needs of a model, on the host. The family's module defines the arithmetic."""

    rule: Rule
    centres: Float64s  #: (k, d)
    least: FloatType  #: the narrowest precision that serves
    scales: Float64s | float = 1.0  #: of each difference from a centre, if there are no `factors`
    factors: Float64s | None = None  #: upper triangles: (k, d, d), or (d, d) if shared
    constants: Float64s | float = 0.0
    fuzziness: float = 2.0
    score_shift: float = 0.0  #: added to each row's score, in float64

    @property
    def inverse_deviations(self) -> Float64s | float:
        """One over each feature's deviation given those before it. It broadcasts to (k, d)."""
        return self.scales if self.factors is None else self.factors.diagonal(0, -2, -1)


def precision_for(centres: Float64s) -> FloatType:
    """Return the narrowest precision in which plain distances from these centres can be squared."""
    largest = np.abs(centres).max()
    return FLOAT32 if largest == 0 or SHORTEST <= largest <= LONGEST else FLOAT64


def nearest_of(
    centres: Float64s, scales: Float64s | float = 1.0, factors: Float64s | None = None
) -> Components:
    """Return components that take the rows nearest to them, as `scales` or `factors` measure."""
    sizes = np.asarray(scales if factors is None else factors.diagonal())
    is_ordinary = sizes.min() >= 1 / LONGEST and sizes.max() <= 1 / SHORTEST
    least = precision_for(centres) if is_ordinary else FLOAT64
    return Components(Rule.NEAREST, centres, least, scales, factors)


def pack(backend: Backend, model: Components, dtype: FloatType, cutoff: float) -> PackedComponents:
    """Round a model to `dtype`, and put it on the back end.

    What rounding takes from a centre is added back through its offsets, so that data far from the
    origin loses no digits.
    """
    (k, d), factors, centres = model.centres.shape, model.factors, model.centres
    height, width = k + -k % PAD_COMPONENTS, d + -d % PAD_FEATURES
    vectors, form = np.zeros((height + 1, 3, width), dtype), Form.DIAGONAL
    if factors is not None and factors.ndim == 2:
        origin = centres[np.argmin(model.constants)].astype(dtype)
        with one_blas_thread():
            whitened = (centres - origin) @ factors
        if np.abs(whitened).max() <= WHITENING_REACH[dtype]:
            form, centres, vectors[-1, CENTRE, :d] = Form.WHITENED, whitened, origin
    vectors[:k, CENTRE, :d] = centres
    remainders = vectors[:k, CENTRE, :d] - centres
    if factors is None or form == Form.WHITENED:
        vectors[:k, SCALE, :d] = model.scales
        vectors[:k, OFFSET, :d] = remainders * model.scales
    else:
        form = Form.TRIANGULAR
        if dtype == FLOAT32:
            with one_blas_thread():
                vectors[:k, OFFSET, :d] = (remainders[:, None] @ factors)[:, 0]
    limit = COST_LIMIT[dtype.itemsize]
    constants = np.full(k, np.minimum(model.constants, limit), dtype)
    arrays = map(backend.to_device, (constants, vectors, _panels(factors, d, dtype)))
    return PackedComponents(int(model.rule), int(form), model.fuzziness, cutoff, limit, *arrays)


def _panels(factors: Float64s | None, d: int, dtype: FloatType) -> Floats:
    n_panels = -(-d // COLUMNS)
    if factors is None:
        return np.empty((0, n_panels, d, COLUMNS), dtype)
    wide = np.zeros((factors.size // d**2, d, n_panels * COLUMNS), dtype)
    wide[:, :, :d] = factors
    return np.ascontiguousarray(wide.reshape(-1, d, n_panels, COLUMNS).swapaxes(1, 2))
