"""The CPU's `KMeansKernels`."""

from gpuclust.backends.cpu.means import exact_means
from gpuclust.backends.cpu.seeding import centre_squares, choose_seeds, running_sums

__all__ = ["centre_squares", "choose_seeds", "exact_means", "running_sums"]
