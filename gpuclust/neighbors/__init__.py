"""Distances by metric name, exact nearest neighbours, and the search for equal rows."""
