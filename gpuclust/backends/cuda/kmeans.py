"""The card's `KMeansKernels`."""

from gpuclust.backends.cuda.assign import assigner
from gpuclust.backends.cuda.sums import capped_sums, exact_means

__all__ = ["assigner", "capped_sums", "exact_means"]
