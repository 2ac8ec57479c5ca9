"""Soft clustering: Gaussian mixtures and fuzzy c-means.

Both alternate one pass over the rows (`e_step`) with a small update on the host. `em` and `cmeans`
hold the two loops, and `m_step` the Gaussian update. Models are kept in float64 on the host, and
`components` rounds them for each pass. `gaussian` and `fuzzy` are the estimators.
"""
