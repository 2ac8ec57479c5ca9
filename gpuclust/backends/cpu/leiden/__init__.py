"""The CPU's `LeidenKernels`."""

from gpuclust.backends.cpu.leiden.moves import CpuMover as mover
from gpuclust.backends.cpu.leiden.networks import aggregate, integer_weights

__all__ = ["aggregate", "integer_weights", "mover"]
