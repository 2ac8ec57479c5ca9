"""Spectral clustering: the smallest eigenpairs of a graph's Laplacian, and labels from them.

`affinity` turns the input into a sparse graph or into `slabs` of a dense matrix, and finds its
pieces. Each piece has a known null vector, so `eigenpairs` searches only for the rest, by `lobpcg`
on one of the `operators`, with a preconditioner from `multigrid` or `chebyshev`. The set-up and the
small dense algebra run on the host, and all that is done to a block of vectors runs on the device.
"""
