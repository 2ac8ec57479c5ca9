"""The CPU's `KMeansKernels`."""

from gpuclust.backends.cpu.means import exact_means
from gpuclust.backends.cpu.seeding import choose_seeds, running_sums

__all__ = ["choose_seeds", "exact_means", "running_sums"]
