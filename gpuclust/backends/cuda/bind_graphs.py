"""Binds one area's primitives to the back end."""

from gpuclust.backends.cuda import edges


class GraphsPrimitives:
    transposed = edges.transposed
    merged = edges.merged
    component_roots = edges.component_roots
