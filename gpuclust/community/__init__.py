"""Communities of a graph, by the Leiden algorithm."""
