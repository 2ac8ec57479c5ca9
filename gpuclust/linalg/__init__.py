"""The smallest eigenpairs of a large symmetric matrix whose null vectors are known.

`eigensolver` is the way in. It runs `lobpcg` on an `operator`, preconditioned by `multigrid`. All
that grows with the matrix stays on the device, and the host does the small dense algebra.
`lanczos` serves matrices that have no preconditioner, such as those of principal components.
"""
