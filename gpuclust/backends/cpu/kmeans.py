"""The CPU's `KMeansKernels`."""

from gpuclust.backends.cpu.assign import assigner
from gpuclust.backends.cpu.means import exact_means
from gpuclust.backends.cpu.totals import capped_sums

__all__ = ["assigner", "capped_sums", "exact_means"]
