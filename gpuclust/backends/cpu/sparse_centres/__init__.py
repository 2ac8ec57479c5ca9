"""The CPU's `SparseCentreKernels`."""

from gpuclust.backends.cpu.sparse_centres.distances import (
    centre_distances,
    nearest_two,
    own_distances,
)
from gpuclust.backends.cpu.sparse_centres.screen import Screen as nearest_tracker
from gpuclust.backends.cpu.sparse_centres.screen import nearest
from gpuclust.backends.cpu.sparse_centres.sums import exact_sums, move_rows

__all__ = [
    "centre_distances",
    "exact_sums",
    "move_rows",
    "nearest",
    "nearest_tracker",
    "nearest_two",
    "own_distances",
]
