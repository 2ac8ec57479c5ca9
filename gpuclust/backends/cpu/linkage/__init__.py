"""The CPU's `LinkageKernels`."""

from gpuclust.backends.cpu.linkage.columns import first_upset, fold_rows
from gpuclust.backends.cpu.linkage.search import join_clusters, nearest_clusters
from gpuclust.backends.cpu.linkage.table import TiledTable as cluster_table

__all__ = ["cluster_table", "first_upset", "fold_rows", "join_clusters", "nearest_clusters"]
