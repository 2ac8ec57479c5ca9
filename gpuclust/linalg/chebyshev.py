"""A polynomial preconditioner, for eigenvalues that are too large for an inverse to help."""

import numpy as np
from numpy.polynomial import Chebyshev, Polynomial

from gpuclust.host.types import Float64s
from gpuclust.linalg.operator import Operator

DEGREE = 8  # Horner's rule loses about six digits here, which a preconditioner can spare


def chebyshev(
    operator: Operator, values: Float64s, residuals: Float64s, blocks: list[Float64s]
) -> None:
    """Fill ``blocks[0]`` with ``q(A) x - q(λ) x`` for each Ritz pair, given ``A x - λ x``.

    q is the Chebyshev polynomial that is least between the largest Ritz value and the spectrum's
    upper bound. Dividing by ``t - λ`` first avoids the cancellation.
    """
    upper = 2 * float(operator.diagonal.max())
    filter_ = Chebyshev.basis(DEGREE, [min(values[-1], 0.9 * upper), upper])
    coefficients = filter_.convert(kind=Polynomial).coef
    coefficients, quotient = coefficients / coefficients[-1], [np.ones_like(values)]
    for coefficient in coefficients[-2:0:-1]:
        quotient.append(quotient[-1] * values + coefficient)
    factors, block = operator.backend.to_device(np.array(quotient)), residuals
    for step in range(1, DEGREE):
        out = blocks[(DEGREE - 1 - step) % 2]
        operator.apply(block, out, residuals, factors[step])
        block = out
