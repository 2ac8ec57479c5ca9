"""Binds one area's primitives to the back end."""

from gpuclust.backends.cuda import edges, mean_distances, search


class GraphsPrimitives:
    search_index = search.search_index
    transposed = edges.transposed
    merged = edges.merged
    component_roots = edges.component_roots
    least_mean_distances = mean_distances.least_mean_distances
