"""`min_samples` and `sample_weight` as integers."""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from gpuclust.backends import cpu_backend
from gpuclust.host.types import Int64s
from gpuclust.rows.inputs import HEAVIEST, as_array


class Density(NamedTuple):
    """What makes a row core. Weights are integers, so their sums do not depend on any order."""

    least: int  #: the count or the weight in reach
    weights: Int64s | None = None  #: on the host
    mean_weight: float = 1.0  #: of the user's weights, with negative ones as zero

    @classmethod
    def of(cls, min_samples: int, sample_weight: ArrayLike | None, n_rows: int) -> "Density":
        """Check the weights, and scale them so that their total just fits 62 bits.

        They are rounded up, so that 0.3 and 0.7, whose binary forms fall short of 1, reach it.
        """
        if sample_weight is None:
            return cls(min(min_samples, n_rows + 1))
        given = cpu_backend().to_device(as_array(sample_weight, "sample_weight"))
        if given.shape not in ((), (n_rows,)):
            raise ValueError(f"sample_weight has shape {given.shape}, but X has {n_rows} rows")
        weights = np.broadcast_to(given, n_rows).astype(np.float64)
        for row in np.flatnonzero(~(np.abs(weights) <= HEAVIEST))[:1]:
            raise ValueError(
                f"sample_weight has {weights[row]:g} at row {row}; weights must be finite and at "
                f"most {HEAVIEST:g}"
            )
        if weights.max() <= 0:
            raise ValueError("sample_weight is above zero for no row; at least one weight must be")
        if weights.min() == weights.max() == 1:
            return cls.of(min_samples, None, n_rows)
        mean = float(np.maximum(weights, 0).mean())
        weights = np.minimum(weights, min_samples - n_rows * min(weights.min(), 0))  # enough anyway
        bound = max(n_rows * np.abs(weights).max(), min_samples)
        power = min(61 - math.frexp(bound)[1], 50 - min_samples.bit_length())
        scaled = np.ceil(np.ldexp(weights, power)).astype(np.int64)
        return cls(math.ceil(math.ldexp(min_samples, power)), scaled, mean)
