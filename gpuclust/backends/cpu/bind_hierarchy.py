"""Binds one area's primitives to the back end."""

from gpuclust.backends.cpu.linkage import forest, table


class HierarchyPrimitives:
    nearest_clusters = staticmethod(forest.nearest_clusters)
    join_clusters = staticmethod(forest.join_clusters)
    merge_chains = staticmethod(forest.merge_chains)
    cluster_table = staticmethod(table.TiledTable)
