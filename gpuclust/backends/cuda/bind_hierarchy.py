"""Binds one area's primitives to the back end."""

from gpuclust.backends.cuda import linkage


class HierarchyPrimitives:
    nearest_clusters = linkage.nearest_clusters
    join_clusters = linkage.join_clusters
    merge_chains = linkage.merge_chains
    cluster_table = linkage.cluster_table
