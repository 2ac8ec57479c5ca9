"""The CPU's `LeidenKernels`."""

from gpuclust.backends.cpu.leiden.moves import CpuMover as mover
from gpuclust.backends.cpu.leiden.networks import aggregate, integer_weights, is_symmetric

__all__ = ["aggregate", "integer_weights", "is_symmetric", "mover"]
