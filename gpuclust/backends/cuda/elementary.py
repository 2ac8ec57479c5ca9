"""Our own exp, log and arc."""

from typing import Literal

from gpuclust.backends.cuda.compiler import KernelFile
from gpuclust.backends.cuda.launch import Gpu
from gpuclust.host.types import Floats

ELEMENTARY = KernelFile("elementary")


def elementary(gpu: Gpu, function: Literal["exp", "log", "arc"], values: Floats) -> Floats:
    out, variant = gpu.xp.empty(values.shape, values.dtype), ELEMENTARY.variant(values.itemsize)
    flat, number = gpu.xp.ascontiguousarray(values), ("exp", "log", "arc").index(function)
    gpu.launch(variant, "elementary", gpu.blocks(out.size), number, flat, out.size, out)
    return out
