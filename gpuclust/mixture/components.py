"""A model's components in float64, and their rounding to a working precision."""

from typing import Any, NamedTuple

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

#: Lengths between these have squares that float32 can weigh by a share and add up.
SHORTEST, LONGEST = 2.0**-30, 2.0**50

#: Whitening rows once, about one point, costs as many digits as a centre lies deviations from it.
#: Beyond this, each component whitens its own differences.
WHITENING_REACH = {FLOAT32: 2.0**8, FLOAT64: 2.0**14}


class Components(NamedTuple):
    rule: Rule
    centres: np.ndarray  #: (k, d)
    least: np.dtype[Any]  #: the narrowest precision that serves
    scales: np.ndarray | float = 1.0  #: of each difference from a centre, if there are no `factors`
    factors: np.ndarray | None = None  #: upper triangles: (k, d, d), or (d, d) if shared
    constants: np.ndarray | float = 0.0
    fuzziness: float = 2.0
    score_shift: float = 0.0  #: added to each row's score, in float64

    @property
    def inverse_deviations(self) -> np.ndarray | float:
        """Of each feature, given those before it. It broadcasts to (k, d)."""
        return self.scales if self.factors is None else self.factors.diagonal(0, -2, -1)

    @property
    def largest_scale(self) -> float:
        return float(np.abs(self.scales if self.factors is None else self.factors).max())


def precision_for(centres: np.ndarray) -> np.dtype[Any]:
    """The narrowest in which plain distances from these centres can be squared."""
    largest = np.abs(centres).max()
    return FLOAT32 if largest == 0 or SHORTEST <= largest <= LONGEST else FLOAT64


def padded_shape(n_components: int, n_features: int) -> tuple[int, int]:
    return n_components + -n_components % PAD_COMPONENTS, n_features + -n_features % PAD_FEATURES


def pack(
    backend: Backend, components: Components, dtype: np.dtype[Any], cutoff: float
) -> PackedComponents:
    """What rounding takes from a centre returns in its offsets, so no digit is lost far from 0."""
    (k, d), factors, centres = components.centres.shape, components.factors, components.centres
    height, width = padded_shape(k, d)
    vectors, form = np.zeros((height + 1, 3, width), dtype), Form.DIAGONAL
    if factors is not None and factors.ndim == 2:
        origin = centres[np.argmin(components.constants)].astype(dtype)
        with one_blas_thread():
            whitened = (centres - origin) @ factors
        if np.abs(whitened).max() <= WHITENING_REACH[dtype]:
            form, centres, vectors[-1, CENTRE, :d] = Form.WHITENED, whitened, origin
    vectors[:k, CENTRE, :d] = centres
    remainders = vectors[:k, CENTRE, :d] - centres
    if factors is None or form == Form.WHITENED:
        vectors[:k, SCALE, :d] = components.scales
        vectors[:k, OFFSET, :d] = remainders * components.scales
    else:
        form = Form.TRIANGULAR
        if dtype == FLOAT32:
            with one_blas_thread():
                vectors[:k, OFFSET, :d] = (remainders[:, None] @ factors)[:, 0]
    constants = np.empty(k, dtype)
    constants[:] = np.minimum(components.constants, COST_LIMIT[dtype.itemsize])
    arrays = map(backend.to_device, (constants, vectors, _panels(factors, d, dtype)))
    return PackedComponents(components.rule, form, float(components.fuzziness), cutoff, *arrays)


def _panels(factors: np.ndarray | None, d: int, dtype: np.dtype[Any]) -> np.ndarray:
    n_panels = -(-d // COLUMNS)
    if factors is None:
        return np.empty((0, n_panels, d, COLUMNS), dtype)
    wide = np.zeros((factors.size // d**2, d, n_panels * COLUMNS), dtype)
    wide[:, :, :d] = factors
    return np.ascontiguousarray(wide.reshape(-1, d, n_panels, COLUMNS).swapaxes(1, 2))
