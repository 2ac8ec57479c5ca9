"""Binds one area's primitives to the back end."""

from gpuclust.backends.cpu.linkage import index, table


class HierarchyPrimitives:
    cluster_index = staticmethod(index.ClusterTree)
    merge_chains = staticmethod(index.merge_chains)
    cluster_table = staticmethod(table.cluster_table)
