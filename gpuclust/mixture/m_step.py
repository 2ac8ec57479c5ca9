"""The parameters of a Gaussian mixture, and their estimate from moments: the M-step."""

import functools
from typing import Any, NamedTuple

import numpy as np
from scipy.linalg import lapack

from gpuclust.backends import cpu_backend
from gpuclust.backends.families.mixture import Products, Rule
from gpuclust.backends.lapack import one_blas_thread
from gpuclust.backends.records import FLOAT32, FLOAT64
from gpuclust.mixture.components import LONGEST, SHORTEST, Components
from gpuclust.mixture.e_step import Moments

#: The covariance types, and the second moments that each needs.
KINDS = {
    "full": Products.PAIRS,
    "tied": Products.POOLED,
    "diag": Products.SQUARES,
    "spherical": Products.SQUARES,
}
LOG_TWO_PI = 1.8378770664093453
EPSILON = 2.0**-52

# A feature's *inflation* is its variance over what is left of that once the other features are
# known. Rounding in the moments grows by this factor in the precisions.
FLOAT32_INFLATION = 2.0**11  #: beyond this, passes run in float64
SINGULAR_INFLATION = 2.0**43  #: beyond this, float64 cannot tell the matrix from a singular one
FIRST_RIDGE = 2.0**-36  #: such a matrix has its diagonal raised by this share, or more if need be

LEAST_DEVIATION = 1e-150  #: keeps precisions finite
SMALL_MODEL = 2**14  #: numbers in the means and factors


class Gaussians(NamedTuple):
    """Float64 arrays on the host, in scikit-learn's shapes."""

    kind: str
    weights: np.ndarray
    means: np.ndarray
    covariances: np.ndarray
    factors: np.ndarray  #: upper triangular P with P Pᵀ the precision, or inverse deviations

    @property
    def is_dense(self) -> bool:
        return is_dense(self.kind)

    @property
    def n_parameters(self) -> int:
        k, d = self.means.shape
        shapes = self.covariances.size // d * (d + 1) // 2 if self.is_dense else self.factors.size
        return shapes + k * d + k - 1

    @property
    def precisions(self) -> np.ndarray:
        if not self.is_dense:
            return self.factors * self.factors
        with one_blas_thread():
            return self.factors @ self.factors.swapaxes(-1, -2)

    def by_feature(self, values: np.ndarray) -> np.ndarray:
        """The diagonals of `covariances` or `factors`, in a shape that broadcasts to (k, d)."""
        if self.is_dense:
            return values.diagonal(0, -2, -1)
        return values.reshape(len(self.weights), -1)

    def components(self, least: np.dtype[Any] = FLOAT32) -> Components:
        """A row's cost is -2 log(weight · density), less a shift that keeps the constants small.

        `least` is the rows' own precision, if that is known.
        """
        scales, (k, d) = self.by_feature(self.factors), self.means.shape
        logs = log(np.concatenate([self.weights, scales.ravel()]))
        logs = logs[:k] + logs[k:].reshape(scales.shape).sum(axis=-1) * (d // scales.shape[-1])
        shift = logs[self.weights.argmax()]
        return Components(
            Rule.GAUSSIAN,
            self.means,
            self._precision(scales) if least == FLOAT32 else least,
            1.0 if self.is_dense else scales,
            self.factors if self.is_dense else None,
            np.where(self.weights > 0, 2 * (shift - logs), np.inf),
            score_shift=float(shift - d * LOG_TWO_PI / 2),
        )

    def _precision(self, scales: np.ndarray) -> np.dtype[Any]:
        narrow = (
            np.abs(self.means).max() <= LONGEST
            and scales.min() >= 1 / LONGEST
            and scales.max() <= 1 / SHORTEST
            and not (
                self.is_dense
                and _inflations(self.covariances, self.factors).max() > FLOAT32_INFLATION
            )
        )
        return FLOAT32 if narrow else FLOAT64


def is_dense(kind: str) -> bool:
    return KINDS[kind] != Products.SQUARES


def triangular(model: Gaussians) -> Gaussians:
    """The same model with upper triangular factors, since any factor may be set by hand."""
    if model.is_dense and np.tril(model.factors, -1).any():
        return model._replace(factors=from_precisions(model.kind, model.precisions)[1])
    return model


def components_of(model: Gaussians) -> Components:
    """A small model's is remembered by its bytes: it takes as long as scoring a few rows does."""
    if model.means.size + model.factors.size > SMALL_MODEL:
        return triangular(model).components()
    return _remembered(model.kind, *[(array.shape, array.tobytes()) for array in model[1:]])


@functools.lru_cache(maxsize=8)
def _remembered(kind: str, *arrays: tuple[tuple[int, ...], bytes]) -> Components:
    model = Gaussians(kind, *(np.frombuffer(data).reshape(shape) for shape, data in arrays))
    return triangular(model).components()


def log(values: Any) -> np.ndarray:
    return cpu_backend().elementary("log", np.asarray(values, FLOAT64))


def estimate(moments: Moments, kind: str, reg_covar: float, smallest: float) -> Gaussians:
    """The most likely parameters. `smallest` is the data's least magnitude above zero.

    A component that no row pulls on gets weight zero, and the average covariance.
    """
    weights, spreads = moments.pulls / moments.pulls.sum(), moments.spreads
    floors = np.full(moments.means.shape, LEAST_DEVIATION**2)
    if not reg_covar:  # then the spacing of float64 at the mean holds up a collapsing deviation
        sizes = np.maximum(np.abs(moments.means), min(smallest, 1.0))
        floors = np.maximum(np.square(EPSILON * sizes), floors)
    if kind == "tied":
        floors = floors.min(axis=0)
    elif not weights.all():
        spreads[weights == 0] = (weights * spreads.T).T.sum(axis=0)
    if not is_dense(kind):
        variances = np.maximum(np.maximum(spreads, 0) + reg_covar, floors)
        variances = variances.mean(axis=1) if kind == "spherical" else variances
        return Gaussians(kind, weights, moments.means, variances, 1 / np.sqrt(variances))
    diagonals = np.einsum("kff->kf", spreads)  # a view that can be written
    diagonals[:] = np.maximum(np.maximum(diagonals, 0) + reg_covar, floors)
    factors = _factor_covariances(spreads)
    if kind == "tied":
        return Gaussians(kind, weights, moments.means, spreads[0], factors[0])
    return Gaussians(kind, weights, moments.means, spreads, factors)


def _factor_covariances(covariances: np.ndarray) -> np.ndarray:
    """The precisions' factors. A matrix that is singular to rounding gets a ridge, in place.

    Entries must be finite and diagonals positive: at worst a matrix then ends as its diagonal.
    """
    factors, ridge = np.empty_like(covariances), FIRST_RIDGE
    pending = np.arange(len(covariances))
    with one_blas_thread(), np.errstate(over="ignore", invalid="ignore"):
        while True:
            for j in pending.tolist():
                root, failed = lapack.dpotrf(covariances[j].T, lower=True)
                factors[j] = np.nan if failed else lapack.dtrtri(root, lower=True)[0].T
            sound = _inflations(covariances, factors).max(axis=1) <= SINGULAR_INFLATION
            if sound.all():
                return factors
            pending = np.flatnonzero(~sound)
            for j in pending.tolist():
                diagonal = covariances[j].diagonal() * (1 + ridge)
                if ridge > 1:  # the entries off the diagonal are nothing but rounding
                    covariances[j] = 0
                np.fill_diagonal(covariances[j], diagonal)
            ridge *= 2.0**8


def _inflations(covariances: np.ndarray, factors: np.ndarray) -> np.ndarray:
    return covariances.diagonal(0, -2, -1) * np.einsum("...fj,...fj->...f", factors, factors)


def from_precisions(kind: str, precisions: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Covariances and factors. Raises `np.linalg.LinAlgError` unless positive definite."""
    if not is_dense(kind):
        return 1 / precisions, np.sqrt(precisions)
    with one_blas_thread():
        # With rows and columns reversed, a lower triangular factor is an upper one.
        factors = np.linalg.cholesky(precisions[..., ::-1, ::-1])[..., ::-1, ::-1].copy()
        roots = np.linalg.inv(factors)
        return roots.swapaxes(-1, -2) @ roots, factors


def draw(model: Gaussians, n_samples: int, rng: np.random.Generator) -> tuple[np.ndarray, ...]:
    """Random rows, grouped by component, and the component of each."""
    k, d = model.means.shape
    counts = rng.multinomial(n_samples, model.weights / model.weights.sum())
    X = rng.standard_normal((n_samples, d))
    with one_blas_thread():
        for j, part in enumerate(np.split(X, np.cumsum(counts)[:-1])):
            factor = model.factors if model.kind == "tied" else model.factors[j]
            if model.is_dense:  # (x - mean) P is standard normal
                part[:] = part @ lapack.dtrtri(factor)[0]
            else:
                part /= factor
            part += model.means[j]
    return X, np.repeat(np.arange(k, dtype=np.int32), counts)
