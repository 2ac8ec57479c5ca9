"""Binds one area's primitives to the back end."""

from gpuclust.backends.cuda import linkage


class HierarchyPrimitives:
    cluster_index = linkage.cluster_index
    merge_chains = linkage.merge_chains
    cluster_table = linkage.cluster_table
