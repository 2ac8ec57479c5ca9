"""Clusters as regions of high density, with the rest left as noise."""
