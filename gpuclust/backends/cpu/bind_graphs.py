"""Binds one area's primitives to the back end."""

from gpuclust.backends.cpu import edges


class GraphsPrimitives:
    transposed = staticmethod(edges.transposed)
    merged = staticmethod(edges.merged)
    component_roots = staticmethod(edges.component_roots)
