"""Our own exp and log."""

from typing import Literal

from gpuclust.backends.cuda.compiler import KernelFile
from gpuclust.backends.cuda.launch import Gpu
from gpuclust.host.types import Floats

ELEMENTARY = KernelFile("elementary")


def elementary(gpu: Gpu, function: Literal["exp", "log"], values: Floats) -> Floats:
    out, variant = gpu.xp.empty(values.shape, values.dtype), ELEMENTARY.variant(values.itemsize)
    flat = gpu.xp.ascontiguousarray(values)
    gpu.launch(variant, "elementary", gpu.blocks(out.size), function == "exp", flat, out.size, out)
    return out
