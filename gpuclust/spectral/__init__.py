"""Spectral clustering: the smallest eigenpairs of a graph's Laplacian, and labels from them.

`problem.Problem.cluster` is the algorithm. `affinity` turns the input into a sparse graph or into
`slabs` of a dense matrix, and finds its connected components. Each has a known null vector, so
`eigenpairs` asks `gpuclust.linalg` only for the rest. `labels` turns the vectors into clusters,
and `strays` keeps outliers from taking them.
"""
