"""Sparse graphs: neighbour graphs, grids, components and spanning trees."""
