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
from gpuclust.backends.records import Array
from gpuclust.rows.random import row_uniforms
from gpuclust.spectral.operators import SHIFT, Operator

MOST_STEPS = 2000
STRICT_STEPS = 500  # for which the search aims beyond the tolerance, where eigenvalues crowd
MOST_DRIFT = 1e-9  # the error that the carried inner products may have before a refresh
INDEPENDENT = 1e-5  # the least squared sine between new directions and the rest
EPSILON = np.finfo(np.float64).eps
#: New directions must gain this much energy to replace X. Where more eigenvalues are equal to
#: rounding than the block holds, X would otherwise wander among their vectors for ever.
INERTIA = 16 * EPSILON
PATIENCE = 8  # steps without a gain after which rounding is taken to be the limit

#: Called with the step, the Ritz values, their residuals, and two spare blocks. It leaves the new
#: directions in the first of those, and may overwrite all three.
Preconditioner = Callable[[int, np.ndarray, Array, list[Array]], None]


class Solution(NamedTuple):
    values: np.ndarray
    vectors: Array  #: the first ``len(values)`` columns count
    residuals: np.ndarray
    following: float  #: an upper bound on the next eigenvalue


class Tolerance(NamedTuple):
    share: float  #: of an eigenvalue
    mean: float  #: of the spectrum beside the null vectors
    floor: float  #: what rounding leaves of a residual

    @classmethod
    def of(cls, operator: Operator, n_null: int, share: float) -> "Tolerance":
        mean = math.fsum(operator.diagonal) / (len(operator.diagonal) - n_null)
        return cls(share, mean, EPSILON * max(128, 4 * math.sqrt(operator.n_terms)))

    def allowed(self, values: np.ndarray, strict: bool = True) -> np.ndarray:
        """Residuals. Any vector is nearly an eigenvector if the spectrum crowds round its mean."""
        scales = np.minimum(values, abs(self.mean - values)) if strict else values
        return np.maximum(self.share * scales, self.floor)


def block_width(count: int) -> int:
    """Room for guard vectors too, without which the last pair converges as slowly as its gap."""
    return padded_width(count + max(2, count // 5))


def lobpcg(
    operator: Operator,
    precondition: Preconditioner,
    null: Array,
    count: int,
    tolerance: float,
    seed: int,
    progress: Callable[[str, float, float], None],
) -> Solution:
    """The `count` smallest eigenpairs that are orthogonal to the orthonormal block `null`."""
    search = _Search(operator, null, block_width(count), seed)
    limits = Tolerance.of(operator, null.shape[1], tolerance)
    history = collections.deque[tuple[np.ndarray, np.ndarray]](maxlen=PATIENCE)
    stalled = np.zeros(count, bool)
    for step in range(MOST_STEPS):
        norms, values = search.residuals()[:count], search.values[:count]
        allowed = limits.allowed(values, strict=step < STRICT_STEPS)
        if len(history) == PATIENCE:
            # An error e adds e to the residual but only e² to the energy, which guides the search.
            # Among eigenvalues that are equal to rounding, it is lost once e² is.
            old_values, old_norms = history[0]
            stalled = (abs(old_values - values) <= limits.floor) & (
                stalled | (norms > old_norms / 2)
            )
            allowed[stalled] = np.maximum(allowed[stalled], math.sqrt(EPSILON))
        history.append((values, norms))
        converged = norms <= allowed
        progress("eigenvectors", int(converged.sum()), count)
        if converged.all() and search.is_fresh:
            return Solution(values, search.vectors, norms, search.values[count])
        if converged.all() or search.drift > MOST_DRIFT:
            search.refresh()
        else:
            precondition(step, search.values, search.spare[0], search.spare[1:])
            search.extend()
    worst = int(np.argmax(norms / allowed))
    raise RuntimeError(
        f"the eigensolver did not converge in {MOST_STEPS} steps: a residual is "
        f"{norms[worst] / allowed[worst]:.3g} times its limit; "
        "raise eigen_tol, or use a better connected graph"
    )


class _Search:
    """The blocks, and their inner products: `overlaps` plain, `energies` under the operator."""

    def __init__(self, operator: Operator, null: Array, width: int, seed: int) -> None:
        self.operator, self.backend, self.null, self.width = operator, operator.backend, null, width
        self.vectors, *self.spare = (self._new_block() for _ in range(4))
        self.moves: Array | None = None
        self.images: list[Array] = []  # of X and P, if the operator is too costly to apply twice
        flat, chunk = self.vectors.reshape(-1), 2**18
        for start in range(0, flat.size, chunk):
            stop = min(start + chunk, flat.size)
            flat[start:stop] = row_uniforms(self.backend.xp, seed, start, stop) - 0.5
        self.refresh()

    def residuals(self) -> np.ndarray:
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

    def _add_energies(self, blocks: list[Array]) -> None:
        image = self._new_block() if self.operator.costly else self.spare[0]
        self.operator.apply(blocks[-1], image)
        self.energies = _bordered(self.energies, self._gram(blocks, image))
        if self.operator.costly:
            self.images.append(image)

    def _orthonormaliser(self, overlaps: np.ndarray) -> np.ndarray:
        """Combinations that are orthonormal, orthogonal to `null`, and start with X's span."""
        n_null = self.null.shape[1]
        basis = np.eye(len(overlaps))[:, :n_null]
        for end in range(n_null + self.width, len(overlaps) + 1, self.width):
            columns, sines = _complement(overlaps[:end, :end], basis[:end], self.width)
            kept = np.zeros((len(overlaps), np.count_nonzero(sines >= INDEPENDENT)))
            kept[:end] = columns[:, sines >= INDEPENDENT]
            basis = np.hstack([basis, kept])
        return basis[:, n_null:]

    def _rotate(self, blocks: list[Array], basis: np.ndarray) -> np.ndarray:
        """Rayleigh-Ritz. P spans what the old X has beyond the new one, padded with zeros."""
        width, n_null = self.width, self.null.shape[1]
        energies = basis.T @ self.energies @ basis
        penalties = INERTIA * (np.arange(len(energies)) >= width)
        rotation = np.linalg.eigh(energies + np.diag(penalties))[1]
        moves = np.zeros((len(energies) - width, width))
        moves[:, : min(moves.shape)] = np.linalg.qr(rotation[:width, width:].T)[0]
        rotation = np.hstack([rotation[:, :width], rotation[:, width:] @ moves])
        coefficients, energies = basis @ rotation, rotation.T @ energies @ rotation
        self.values = np.diag(energies)[:width]
        self.overlaps = _beside(np.eye(n_null), rotation.T @ rotation)
        self.energies = _beside(SHIFT * np.eye(n_null), energies)
        outs = [self.spare[0], self.spare[2]]
        self.backend.block_update(blocks, self._upload(coefficients), outs)
        self.spare[0] = self.vectors
        self.spare[2] = self._new_block() if self.moves is None else self.moves
        self.vectors, self.moves = outs
        if self.images:
            images, self.images = (
                [self.null * SHIFT, *self.images],
                [self._new_block(), self._new_block()],
            )
            self.backend.block_update(images, self._upload(coefficients), self.images)
        return coefficients

    def _blocks(self) -> list[Array]:
        return [self.null, self.vectors] + ([] if self.moves is None else [self.moves])

    def _new_block(self) -> Array:
        return self.backend.block_memory(len(self.null) * self.width).reshape(-1, self.width)

    def _gram(self, lefts: list[Array], right: Array) -> np.ndarray:
        return self.backend.to_host(self.backend.block_gram(lefts, right))

    def _upload(self, matrix: np.ndarray) -> Array:
        return self.backend.to_device(np.ascontiguousarray(matrix))


def _bordered(matrix: np.ndarray, columns: np.ndarray) -> np.ndarray:
    """A symmetric matrix with more columns, and with the same as rows."""
    size, out = len(matrix), np.empty((len(columns), len(columns)))
    out[:size, :size], out[:, size:], out[size:, :size] = matrix, columns, columns[:size].T
    return out


def _beside(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    return _bordered(first, np.vstack([np.zeros((len(first), len(second))), second]))


def _complement(
    overlaps: np.ndarray, basis: np.ndarray, width: int
) -> tuple[np.ndarray, np.ndarray]:
    """Make the last `width` vectors orthonormal, and orthogonal to the combinations in `basis`.

    Returns the combinations that do so, and the squared share of each that lay outside `basis`.
    """
    squares = np.diag(overlaps)[-width:]
    scales = 1 / np.sqrt(np.where(squares > 0, squares, 1))
    columns = -basis @ (basis.T @ (overlaps[:, -width:] * scales))
    columns[-width:] += np.diag(scales)
    sines, rotation = np.linalg.eigh(columns.T @ overlaps @ columns)
    return columns @ (rotation / np.sqrt(np.maximum(sines, EPSILON))), sines
