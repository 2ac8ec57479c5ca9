"""Our own exp, log and arc of whole arrays, within two units in the last place.

Libraries differ in the last bit, so their results would differ between machines.
"""

from typing import Literal

import numpy as np

from gpuclust.backends.cpu import simd
from gpuclust.backends.cpu.microkernels import arc, exp, log
from gpuclust.host.jit import kernel
from gpuclust.host.threads import parallel_for
from gpuclust.host.types import Floats


def elementary(function: Literal["exp", "log", "arc"], values: Floats) -> Floats:
    flat = np.require(values, requirements=["C", "W"]).reshape(-1)
    out = np.empty_like(flat)
    parallel_for(_elementary, len(flat), 4, ("exp", "log", "arc").index(function), flat, out)
    return out.reshape(values.shape)


@kernel
def _elementary(start: int, stop: int, function: int, values: Floats, out: Floats) -> None:
    x, y = simd.pointer(values), simd.pointer(out)
    for i in range(start, stop):
        y[i] = exp(x[i]) if function == 0 else log(x[i]) if function == 1 else arc(x[i])
