"""Fewer columns for the same rows: principal components, and UMAP."""
