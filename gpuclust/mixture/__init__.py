"""Soft clustering: Gaussian mixtures and fuzzy c-means.

Both alternate one pass over the rows (`sweep`) with a small update on the host (`em`, `cmeans`).
Models are kept in float64 on the host, and are rounded for each pass (`components`).
"""
