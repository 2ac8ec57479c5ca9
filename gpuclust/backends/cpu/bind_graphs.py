"""Binds one area's primitives to the back end."""

from gpuclust.backends.cpu import edges, search


class GraphsPrimitives:
    search_index = staticmethod(search.CpuIndex)
    transposed = staticmethod(edges.transposed)
    merged = staticmethod(edges.merged)
    component_roots = staticmethod(edges.component_roots)
