"""Block LOBPCG: the smallest eigenpairs of an operator, beside its known null vectors.

Each step finds the best vectors X in the span of X, their last moves P and their preconditioned
residuals W. X and P are kept orthonormal by the small algebra alone, so a step measures only W
against the rest. The residuals that end the search come from a fresh product.
"""

import collections
import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from gpuclust.backends.blocks import padded_width
from gpuclust.host import progress
from gpuclust.host.threads import by_rows
from gpuclust.host.types import Float64s
from gpuclust.linalg.operator import SHIFT, Operator
from gpuclust.rows.random import row_uniforms

MOST_STEPS = 2000
DRAWN_AT_ONCE = 2**18  # random numbers, whose temporaries would otherwise be several blocks
STRICT_STEPS = 500  # for which the search aims beyond the tolerance, where eigenvalues crowd
MOST_DRIFT = 1e-9  # the error that the carried inner products may have before a refresh
INDEPENDENT = 1e-5  # the least squared sine between new directions and the rest
EPSILON = np.finfo(np.float64).eps
#: New directions must gain this much energy to replace X. Where more eigenvalues are equal to
#: rounding than the block holds, X would otherwise wander among their vectors for ever.
LEAST_GAIN = 16 * EPSILON
PATIENCE = 8  # steps without a gain after which rounding is taken to be the limit

#: Takes the step, the Ritz values, their residuals (to overwrite), and a block for new directions.
Preconditioner = Callable[[int, Float64s, Float64s, Float64s], None]


class Solution(NamedTuple):
    values: Float64s
    vectors: Float64s  #: the first ``len(values)`` columns count
    residuals: Float64s
    following: float  #: an upper bound on the next eigenvalue


class Target(NamedTuple):
    """The `n_pairs` smallest eigenpairs that are orthogonal to the orthonormal block `null`."""

    null: Float64s
    n_pairs: int
    tolerance: float  #: the residual allowed, as a share of its eigenvalue
    seed: int  #: of the starting vectors


def block_width(count: int) -> int:
    """Return `count` plus guard vectors, which speed up the last pair when its gap is small."""
    return padded_width(count + max(2, count // 5))


def lobpcg(operator: Operator, precondition: Preconditioner, target: Target) -> Solution:
    """Return the eigenpairs that `target` asks for, or raise if they do not converge."""
    null, count, tolerance, seed = target
    search = _Search(operator, null, block_width(count), seed)
    mean = operator.trace / (len(null) - null.shape[1])  # of the other eigenvalues
    rounding = EPSILON * max(128, 4 * math.sqrt(operator.n_terms))  # the least possible residual
    history = collections.deque[tuple[Float64s, Float64s]](maxlen=PATIENCE)
    stalled = np.zeros(count, bool)
    for step in range(MOST_STEPS):
        norms, values = search.residuals()[:count], search.values[:count]
        sizes = abs(values)
        # Where the spectrum crowds round its mean, any vector is nearly an eigenvector.
        scales = np.minimum(sizes, abs(mean - values)) if step < STRICT_STEPS else sizes
        allowed = np.maximum(tolerance * scales, rounding)
        if len(history) == PATIENCE:
            # An error e adds e to the residual but only e² to the energy, which guides the search.
            # Among eigenvalues that are equal to rounding, it is lost once e² is.
            old_values, old_norms = history[0]
            is_still = abs(old_values - values) <= EPSILON + rounding * values
            stalled = is_still & (stalled | (norms > old_norms / 2))
            allowed[stalled] = np.maximum(allowed[stalled], math.sqrt(EPSILON))
        history.append((values, norms))
        converged = norms <= allowed
        progress.report("eigenvectors", int(converged.sum()), count)
        if converged.all() and search.is_fresh:
            return Solution(values, search.vectors, norms, search.values[count])
        if converged.all() or search.drift > MOST_DRIFT:
            search.refresh()
        else:
            precondition(step, search.values, search.spare[0], search.spare[1])
            search.extend()
    worst = int(np.argmax(norms / allowed))
    raise RuntimeError(
        f"the eigensolver did not converge in {MOST_STEPS} steps: a residual is "
        f"{norms[worst] / allowed[worst]:.3g} times its limit; "
        "raise eigen_tol, or use a better connected graph"
    )


class _Search:
    """The basis S = [null, X, P], with `overlaps` = Sᵀ S and `energies` = Sᵀ A S on the host."""

    def __init__(self, operator: Operator, null: Float64s, width: int, seed: int) -> None:
        self.operator, self.backend, self.null, self.width = operator, operator.backend, null, width
        self.vectors, *self.spare = (self._new_block() for _ in range(4))
        self.moves: Float64s | None = None
        self.images: list[Float64s] = []  # A X and A P, kept if the operator is dense
        flat = self.vectors.reshape(-1)

        def draw(part: slice) -> None:
            for start in range(part.start, part.stop, DRAWN_AT_ONCE):
                stop = min(start + DRAWN_AT_ONCE, part.stop)
                flat[start:stop] = row_uniforms(self.backend.xp, seed, start, stop) - 0.5

        by_rows(draw, flat, 10)
        self.refresh()

    def residuals(self) -> Float64s:
        """Leave ``A X - X Λ`` in the first spare block, and return its columns' lengths."""
        out, shifts = self.spare[0], self.backend.to_device(-self.values)
        if self.images:
            out[:] = self.images[0] + self.vectors * shifts
        else:
            self.operator.apply(self.vectors, out, self.vectors, shifts)
        return np.sqrt(np.diag(self._gram([out], out)))

    def refresh(self) -> None:
        """Measure everything afresh, so that rounding cannot build up."""
        self.overlaps, self.images = np.eye(self.null.shape[1]), []
        self.energies = SHIFT * self.overlaps
        blocks = self._blocks()
        for end in range(2, len(blocks) + 1):
            self.overlaps = _bordered(self.overlaps, self._gram(blocks[:end], blocks[end - 1]))
            self._add_energies(blocks[:end])
        self._rotate(blocks, self._orthonormaliser(self.overlaps))
        self.drift, self.is_fresh = EPSILON, True

    def extend(self) -> None:
        """Take the directions in the second spare block into the search."""
        known = self._blocks()
        for _ in range(3):
            new = self.spare[1]
            overlaps = _bordered(self.overlaps, self._gram([*known, new], new))
            columns, sines = _complement(
                overlaps, np.eye(len(overlaps))[:, : -self.width], self.width
            )
            if sines.min() >= INDEPENDENT:
                break
            # So little is new that the small algebra would lose it: subtract the rest for real.
            self.backend.block_update([*known, new], self._upload(columns), self.spare[2:])
            self.spare[1:] = self.spare[2], self.spare[1]
        else:
            new = self.spare[1]
            overlaps = _bordered(self.overlaps, self._gram([*known, new], new))
        self._add_energies([*known, new])
        coefficients = self._rotate([*known, new], self._orthonormaliser(overlaps))
        growth = np.linalg.norm(coefficients[: -self.width], 2) ** 2
        self.drift, self.is_fresh = (self.drift + EPSILON) * max(growth, 1.25), False

    def _add_energies(self, blocks: list[Float64s]) -> None:
        image = self._new_block() if self.operator.is_dense else self.spare[0]
        self.operator.apply(blocks[-1], image)
        self.energies = _bordered(self.energies, self._gram(blocks, image))
        if self.operator.is_dense:
            self.images.append(image)

    def _orthonormaliser(self, overlaps: Float64s) -> Float64s:
        """Return orthonormal combinations that avoid `null` and start with X's span."""
        n_null = self.null.shape[1]
        basis = np.eye(len(overlaps))[:, :n_null]
        for end in range(n_null + self.width, len(overlaps) + 1, self.width):
            columns, sines = _complement(overlaps[:end, :end], basis[:end], self.width)
            kept = np.zeros((len(overlaps), np.count_nonzero(sines >= INDEPENDENT)))
            kept[:end] = columns[:, sines >= INDEPENDENT]
            basis = np.hstack([basis, kept])
        return basis[:, n_null:]

    def _rotate(self, blocks: list[Float64s], basis: Float64s) -> Float64s:
        """Rayleigh-Ritz. P spans what the old X has beyond the new one, padded with zeros."""
        width, n_null = self.width, self.null.shape[1]
        energies = basis.T @ self.energies @ basis
        penalties = LEAST_GAIN * (np.arange(len(energies)) >= width)
        rotation = np.linalg.eigh(energies + np.diag(penalties))[1]
        moves = np.zeros((len(energies) - width, width))
        moves[:, : min(moves.shape)] = np.linalg.qr(rotation[:width, width:].T)[0]
        rotation = np.hstack([rotation[:, :width], rotation[:, width:] @ moves])
        coefficients, energies = basis @ rotation, rotation.T @ energies @ rotation
        self.values = np.diag(energies)[:width]
        self.overlaps = _block_diagonal(np.eye(n_null), rotation.T @ rotation)
        self.energies = _block_diagonal(SHIFT * np.eye(n_null), energies)
        outs = [self.spare[0], self.spare[2]]
        self.backend.block_update(blocks, self._upload(coefficients), outs)
        self.spare[0] = self.vectors
        self.spare[2] = self._new_block() if self.moves is None else self.moves
        self.vectors, self.moves = outs
        if self.images:
            images = [self.null * SHIFT, *self.images]
            self.images = [self._new_block(), self._new_block()]
            self.backend.block_update(images, self._upload(coefficients), self.images)
        return coefficients

    def _blocks(self) -> list[Float64s]:
        return [self.null, self.vectors] + ([] if self.moves is None else [self.moves])

    def _new_block(self) -> Float64s:
        return self.backend.block_memory(len(self.null), self.width)

    def _gram(self, lefts: list[Float64s], right: Float64s) -> Float64s:
        return self.backend.to_host(self.backend.block_gram(lefts, right))

    def _upload(self, matrix: Float64s) -> Float64s:
        return self.backend.to_device(np.ascontiguousarray(matrix))


def _bordered(matrix: Float64s, columns: Float64s) -> Float64s:
    """Return a symmetric matrix extended by `columns`, and by their transpose as rows."""
    size, out = len(matrix), np.empty((len(columns), len(columns)))
    out[:size, :size], out[:, size:], out[size:, :size] = matrix, columns, columns[:size].T
    return out


def _block_diagonal(first: Float64s, second: Float64s) -> Float64s:
    return _bordered(first, np.vstack([np.zeros((len(first), len(second))), second]))


def _complement(overlaps: Float64s, basis: Float64s, width: int) -> tuple[Float64s, Float64s]:
    """Make the last `width` vectors orthonormal, and orthogonal to the combinations in `basis`.

    Returns the combinations that do so, and the squared share of each that lay outside `basis`.
    """
    squares = np.diag(overlaps)[-width:]
    scales = 1 / np.sqrt(np.where(squares > 0, squares, 1))
    columns = -basis @ (basis.T @ (overlaps[:, -width:] * scales))
    columns[-width:] += np.diag(scales)
    sines, rotation = np.linalg.eigh(columns.T @ overlaps @ columns)
    return columns @ (rotation / np.sqrt(np.maximum(sines, EPSILON))), sines
