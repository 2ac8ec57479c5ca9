"""Binds one area's primitives to the back end."""

from gpuclust.backends.cpu import edges, mean_distances, search


class GraphsPrimitives:
    search_index = staticmethod(search.CpuIndex)
    transposed = staticmethod(edges.transposed)
    merged = staticmethod(edges.merged)
    component_roots = staticmethod(edges.component_roots)
    least_mean_distances = staticmethod(mean_distances.least_mean_distances)
