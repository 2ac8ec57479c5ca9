"""Block Lanczos with thick restarts: the largest eigenpairs, without a preconditioner.

A step multiplies only a narrow block, and every product stays in the basis, so it takes far fewer
products than LOBPCG. The basis is four pages, as many as block algebra takes in one call. When they
are full, the best half of the Ritz vectors become the first two.
"""

import itertools
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from gpuclust.backends.base import Backend
from gpuclust.backends.blocks import MOST_INPUTS, MOST_OUTPUTS, padded_width
from gpuclust.backends.lapack import one_blas_thread
from gpuclust.host import progress
from gpuclust.host.threads import round_up
from gpuclust.host.types import Float64s
from gpuclust.linalg.lobpcg import EPSILON
from gpuclust.rows.random import row_uniforms

MOST_PAGES = 400
LOOSEST = 1e-6  # tolerance. A looser one saves few steps, and makes neighbours look like copies.
SAME = 32  # eigenvalues within this many allowed residuals may be copies of one


class Semidefinite(NamedTuple):
    """A symmetric matrix without negative eigenvalues, known by its products."""

    backend: Backend
    multiply: Callable[[Float64s, Float64s], None]  #: sets its second block to this times its first
    side: int
    trace: float


def largest_eigenpairs(
    matrix: Semidefinite, width: int, count: int, tolerance: float
) -> tuple[Float64s, Float64s]:
    """Return `count` eigenvectors, as rows on the host, and their falling eigenvalues.

    `tolerance` is the residual allowed, as a share of its eigenvalue. Blocks of this `width` find
    only so many copies of an eigenvalue. Where there may be more, as among one-hot columns, a
    second search takes blocks that hold all the vectors.
    """
    with one_blas_thread():
        for columns in width, max(width, padded_width(count)):
            page = round_up((count + 3 * columns) // 2, columns)
            if matrix.side < (MOST_INPUTS + 1) * page:
                return _decompose(matrix, width, count)
            if found := _search(matrix, columns, page, count, tolerance):
                return found
    raise RuntimeError(f"the eigensolver did not converge in {MOST_PAGES} steps; raise tol")


def _decompose(matrix: Semidefinite, width: int, count: int) -> tuple[Float64s, Float64s]:
    """Form a matrix that is too small for the basis, and leave it to LAPACK."""
    backend, multiply, side, _ = matrix
    whole, image = np.empty((round_up(side, width), side)), backend.block_memory(side, width)
    for first in range(0, side, width):
        multiply(backend.to_device(np.eye(side, width, -first)), image)
        whole[first : first + width] = backend.to_host(image).T
    values, vectors = np.linalg.eigh(whole[:side])
    return vectors.T[::-1][:count], np.maximum(values[::-1][:count], 0)


def _search(
    matrix: Semidefinite, width: int, page: int, count: int, tolerance: float
) -> tuple[Float64s, Float64s] | None:
    """Return None if the search does not end, or an eigenvalue may have over `width` copies."""
    backend, multiply, side, trace = matrix
    scale = -1 / (trace or 1.0)  # no square overflows, and the wanted pairs come first
    basis, energies = _Basis(backend, (side, width)), np.zeros((MOST_INPUTS * page + width,) * 2)
    recent, image = [basis.beyond(basis.noise())], backend.block_memory(side, width)
    for _ in range(MOST_PAGES):
        size = len(basis.pages) * page
        basis.pages.append(backend.xp.zeros((side, page)))
        for at in range(0, page, width):
            basis.pages[-1][:, at : at + width] = recent[-1]
            multiply(recent[-1], image)
            image *= scale
            # All but rounding lies along the last two blocks, so one pass over the rest will do.
            recent = [recent[-1], basis.beyond(basis.without(recent, image))]
            energies[size : size + 2 * width, size : size + width] = basis.gram(recent, image)
            size += width
        if len(basis.pages) < MOST_OUTPUTS:
            continue
        values, rotation = np.linalg.eigh(energies[:size, :size])
        residuals = energies[size : size + width, :size] @ rotation
        rounding = 32 * EPSILON * abs(values).max()
        allowed = np.maximum(min(tolerance, LOOSEST) * abs(values[:count]), rounding)
        converged = np.linalg.norm(residuals[:, :count], axis=0) <= allowed
        progress.report("eigenvectors", int(converged.sum()), count)
        if converged.all():
            last_copies = np.searchsorted(values, values[:count] + SAME * allowed, "right")
            if np.any((last_copies - np.arange(count) >= width) & (last_copies < count)):
                return None
            (vectors,) = basis.combined(basis.pages, rotation[:, : round_up(count, width)])
            return backend.to_host(vectors)[:, :count].T, np.clip(values[:count] / scale, 0, trace)
        if len(basis.pages) == MOST_INPUTS:
            kept, recent = MOST_OUTPUTS * page, recent[1:]
            basis.pages = basis.combined(basis.pages, rotation[:, :kept], MOST_OUTPUTS)
            energies[:] = 0
            energies[: kept + width, :kept] = np.vstack(
                [np.diag(values[:kept]), residuals[:, :kept]]
            )
    return None


class _Basis:
    """Orthonormal columns in `pages`. Those of the last page that are still to come are zero."""

    def __init__(self, backend: Backend, shape: tuple[int, int]) -> None:
        self.backend, self.shape, self._seeds = backend, shape, itertools.count()
        self.pages: list[Float64s] = []

    def noise(self) -> Float64s:
        """Return a new random block, whose columns are about one long."""
        side, width = self.shape
        uniforms = row_uniforms(self.backend.xp, next(self._seeds), 0, side * width)
        return (uniforms.reshape(self.shape) - 0.5) * np.sqrt(12 / side)

    def beyond(self, block: Float64s) -> Float64s:
        """Return an orthonormal block that spans what `block` adds to the pages.

        Where it adds too little, noise as small as rounding grows into the missing directions.
        """
        block = self._normalised(block)[0]
        while True:
            block, least = self._normalised(self.without(self.pages, block))
            if not least < 0.25:
                return block
            block += EPSILON * self.noise()

    def without(self, blocks: list[Float64s], block: Float64s) -> Float64s:
        """Return `block` less its parts along the orthonormal `blocks`."""
        if not blocks:
            return block
        (parts,) = self.combined(blocks, self.backend.block_gram(blocks, block))
        return block - parts

    def gram(self, lefts: list[Float64s], right: Float64s) -> Float64s:
        return self.backend.to_host(self.backend.block_gram(lefts, right))

    def combined(
        self, blocks: list[Float64s], factors: Float64s, n_outs: int = 1
    ) -> list[Float64s]:
        """Return ``hstack(blocks) @ factors``, cut into equal blocks."""
        backend, width = self.backend, factors.shape[1] // n_outs
        outs = [backend.block_memory(self.shape[0], width) for _ in range(n_outs)]
        backend.block_update(blocks, backend.xp.ascontiguousarray(backend.to_device(factors)), outs)
        return outs

    def _normalised(self, block: Float64s) -> tuple[Float64s, float]:
        """Return orthonormal combinations of the columns, and the least squared length of any."""
        squares, rotation = np.linalg.eigh(self.gram([block], block))
        lengths = np.sqrt(np.maximum(squares, EPSILON * (squares[-1] or 1)))
        return self.combined([block], rotation / lengths)[0], squares[0]
