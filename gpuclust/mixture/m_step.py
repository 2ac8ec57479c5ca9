"""The parameters of a Gaussian mixture, and their estimate from moments: the M-step."""

from typing import NamedTuple

import numpy as np
import numpy.typing as npt
from scipy.linalg import lapack

from gpuclust.backends import cpu_backend
from gpuclust.backends.families.mixture import Products, Rule
from gpuclust.backends.lapack import one_blas_thread
from gpuclust.backends.records import FLOAT32, FLOAT64
from gpuclust.host.types import Float64s, FloatType, Labels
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


class Regulariser(NamedTuple):
    """What keeps covariances from collapsing."""

    added: Float64s | float  #: to each feature's variance
    #: Of each feature's values. Rounding to a step adds a variance of step² / 12, and no covariance
    #: may be narrower than that in any direction.
    steps: Float64s | None
    smallest: float  #: the data's least magnitude above zero


class Gaussians(NamedTuple):
    """Float64 arrays on the host, in scikit-learn's shapes."""

    kind: str
    weights: Float64s
    means: Float64s
    covariances: Float64s
    factors: Float64s  #: upper triangular P with P Pᵀ the precision, or inverse deviations

    @property
    def n_parameters(self) -> int:
        k, d = self.means.shape
        shapes = (
            self.covariances.size // d * (d + 1) // 2 if is_dense(self.kind) else self.factors.size
        )
        return shapes + k * d + k - 1

    @property
    def precisions(self) -> Float64s:
        if not is_dense(self.kind):
            return self.factors * self.factors
        with one_blas_thread():
            return self.factors @ self.factors.swapaxes(-1, -2)

    def by_feature(self, values: Float64s) -> Float64s:
        """The diagonals of `covariances` or `factors`, in a shape that broadcasts to (k, d)."""
        if is_dense(self.kind):
            return values.diagonal(0, -2, -1)
        return values.reshape(len(self.weights), -1)

    def components(self, least: FloatType = FLOAT32) -> Components:
        """Return the model as a pass takes it.

        A row's cost is -2 log(weight · density), less a shift that keeps the constants small.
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
            1.0 if is_dense(self.kind) else scales,
            self.factors if is_dense(self.kind) else None,
            np.where(self.weights > 0, 2 * (shift - logs), np.inf),
            score_shift=float(shift - d * LOG_TWO_PI / 2),
        )

    def _precision(self, scales: Float64s) -> FloatType:
        narrow = (
            np.abs(self.means).max() <= LONGEST
            and scales.min() >= 1 / LONGEST
            and scales.max() <= 1 / SHORTEST
            and not (
                is_dense(self.kind)
                and _inflations(self.covariances, self.factors).max() > FLOAT32_INFLATION
            )
        )
        return FLOAT32 if narrow else FLOAT64


def is_dense(kind: str) -> bool:
    return KINDS[kind] != Products.SQUARES


def triangular(model: Gaussians) -> Gaussians:
    """The same model with upper triangular factors, since any factor may be set by hand."""
    if is_dense(model.kind) and np.tril(model.factors, -1).any():
        return model._replace(factors=from_precisions(model.kind, model.precisions)[1])
    return model


def log(values: npt.ArrayLike) -> Float64s:
    return cpu_backend().elementary("log", np.asarray(values, FLOAT64))


def estimate(moments: Moments, kind: str, regulariser: Regulariser) -> Gaussians:
    """Return the most likely parameters.

    A component that is responsible for no row gets weight zero, and the average covariance.
    """
    weights, covariances = moments.counts / moments.counts.sum(), moments.covariances
    floors = np.full(moments.means.shape, LEAST_DEVIATION**2)
    if not np.any(regulariser.added):  # the spacing of float64 at the mean holds up a deviation
        sizes = np.maximum(np.abs(moments.means), min(regulariser.smallest, 1.0))
        floors = np.maximum(np.square(EPSILON * sizes), floors)
    if kind == "tied":
        floors = floors.min(axis=0)
    elif not weights.all():
        covariances[weights == 0] = (weights * covariances.T).T.sum(axis=0)
    variances = np.einsum("kff->kf", covariances) if is_dense(kind) else covariances  # a view
    variances[:] = np.maximum(np.maximum(variances, 0) + regulariser.added, floors)
    if kind in ("tied", "spherical"):
        covariances = covariances[0] if kind == "tied" else covariances.mean(axis=1)
    return _with_factors(kind, weights, moments.means, covariances, regulariser.steps)


def extrapolate(new: Gaussians, old: Gaussians, regulariser: Regulariser) -> Gaussians | None:
    """Return ``new + (new - old)``, or None if that halves a weight or a variance."""
    pairs = zip(new[1:4], old[1:4], strict=True)
    weights, means, covariances = (now + (now - then) for now, then in pairs)
    variances = new.by_feature(covariances), new.by_feature(new.covariances)
    if (2 * weights < new.weights).any() or (2 * variances[0] < variances[1]).any():
        return None
    model = _with_factors(new.kind, weights, means, covariances, regulariser.steps)
    growth = new.by_feature(model.factors) / new.by_feature(new.factors)
    return model if growth.min() > 0.5 and growth.max() < 1.5 else None


def rounding_excess(model: Gaussians, steps: Float64s) -> float:
    """Return about how much a row's log density overstates its probability, if values are rounded.

    Over a grid of step h, a Gaussian's density times h adds up to at most
    ``1 + 2 Σ exp(-2π² n² σ² / h²)`` over n >= 1, by Poisson's summation formula. That is 1 to eight
    digits once σ reaches h, and 1.39 for a component that has collapsed as far as it may.
    """
    widths = np.maximum(steps * model.by_feature(model.factors), 1e-3)  # h / σ
    first = cpu_backend().elementary("exp", np.ascontiguousarray(-2 * np.pi**2 / np.square(widths)))
    excesses = log(1 + 2 * (first + np.square(np.square(first)))).sum(axis=-1)
    return float((model.weights * excesses).sum())


def _with_factors(
    kind: str, weights: Float64s, means: Float64s, covariances: Float64s, steps: Float64s | None
) -> Gaussians:
    """Return the model, with `covariances` widened in place where `steps` requires it."""
    floors = np.zeros(1) if steps is None else np.square(steps) / 12
    if not is_dense(kind):
        variances = np.maximum(covariances, floors.mean() if kind == "spherical" else floors)
        return Gaussians(kind, weights, means, variances, 1 / np.sqrt(variances))
    matrices = covariances.reshape(-1, *covariances.shape[-2:])
    factors = factor_covariances(matrices)
    if steps is not None:
        # With B = √floors · P, the covariance is too narrow along each eigenvector of BᵀB whose
        # eigenvalue is above 1. Their sum is a quick test. Widening just those is most likely.
        roots = np.sqrt(floors)[:, None] * factors
        for j in np.flatnonzero(np.einsum("kfg,kfg->k", roots, roots) > 1).tolist():
            with one_blas_thread():
                values, vectors = np.linalg.eigh(roots[j].T @ roots[j])
                mend = (vectors * np.sqrt(np.maximum(values - 1, 0))).T @ lapack.dtrtri(factors[j])[
                    0
                ]
                matrices[j] += mend.T @ mend
            factors[j] = factor_covariances(matrices[j : j + 1])[0]
    return Gaussians(kind, weights, means, covariances, factors.reshape(covariances.shape))


def factor_covariances(covariances: Float64s) -> Float64s:
    """Return the precisions' factors. A matrix that is singular to rounding gets a ridge, in place.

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


def _inflations(covariances: Float64s, factors: Float64s) -> Float64s:
    return covariances.diagonal(0, -2, -1) * np.einsum("...fj,...fj->...f", factors, factors)


def from_precisions(kind: str, precisions: Float64s) -> tuple[Float64s, Float64s]:
    """Covariances and factors. Raises `np.linalg.LinAlgError` unless positive definite."""
    if not is_dense(kind):
        return 1 / precisions, np.sqrt(precisions)
    with one_blas_thread():
        # With rows and columns reversed, a lower triangular factor is an upper one.
        factors = np.linalg.cholesky(precisions[..., ::-1, ::-1])[..., ::-1, ::-1].copy()
        roots = np.linalg.inv(factors)
        return roots.swapaxes(-1, -2) @ roots, factors.astype(FLOAT64)


def draw(model: Gaussians, n_samples: int, rng: np.random.Generator) -> tuple[Float64s, Labels]:
    """Random rows, grouped by component, and the component of each."""
    k, d = model.means.shape
    counts = rng.multinomial(n_samples, model.weights / model.weights.sum())
    X = rng.standard_normal((n_samples, d))
    with one_blas_thread():
        for j, part in enumerate(np.split(X, np.cumsum(counts)[:-1])):
            factor = model.factors if model.kind == "tied" else model.factors[j]
            if is_dense(model.kind):  # (x - mean) P is standard normal
                part[:] = part @ lapack.dtrtri(factor)[0]
            else:
                part /= factor
            part += model.means[j]
    return X, np.repeat(np.arange(k, dtype=np.int32), counts)
