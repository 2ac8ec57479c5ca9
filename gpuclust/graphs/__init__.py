"""Distances, the tile tree and neighbour graphs."""
