"""Expectation-maximisation for Gaussian mixtures."""

import math
from typing import NamedTuple

import numpy as np

from gpuclust.backends.families.mixture import Rule
from gpuclust.backends.records import FLOAT32, FLOAT64
from gpuclust.host.progress import report
from gpuclust.host.types import Float64s
from gpuclust.mixture import m_step
from gpuclust.mixture.components import Components, precision_for
from gpuclust.mixture.e_step import EStep
from gpuclust.mixture.m_step import Gaussians
from gpuclust.mixture.starts import first_centres
from gpuclust.rows.base import Rows
from gpuclust.rows.checkpoint import Checkpoint, State

#: A variance is a difference of sums taken about the previous mean. If the mean moves by more than
#: the root of this many deviations, too many digits cancel, and the pass is made again about it.
MOST_SHIFT = {FLOAT32: 2.0**6, FLOAT64: 2.0**12}
#: Shares too faint to count beside the old variance may outweigh a much smaller new one. If a
#: deviation shrinks by more than this factor, the pass is made again, to a greater depth.
MOST_SHRINKAGE, GREATER_DEPTH = 2.0**12, 240
MOST_PASSES = 24  # each gains a mean at least 12 digits, so this spans the range of float64


class Settings(NamedTuple):
    n_components: int
    covariance_type: str = "full"
    tol: float = 1e-3
    reg_covar: float = 1e-6
    max_iter: int = 100
    n_init: int = 1
    init_params: str = "kmeans"
    # Whatever is given of the start, as in `Gaussians`. Covariances come with their factors.
    weights: Float64s | None = None
    means: Float64s | None = None
    covariances: Float64s | None = None
    factors: Float64s | None = None
    lower_bound: float = -math.inf  #: of the iteration before the first, in a warm start


class Fit(NamedTuple):
    model: Gaussians
    lower_bounds: list[float]  #: the mean log-likelihood that each iteration started from
    converged: bool

    @property
    def lower_bound(self) -> float:
        return self.lower_bounds[-1] if self.lower_bounds else -math.inf

    @property
    def n_iter(self) -> int:
        return len(self.lower_bounds)


class Criteria(NamedTuple):
    log_likelihood: float
    bic: float
    aic: float

    @classmethod
    def of(cls, model: Gaussians, log_likelihood: float, total_weight: float) -> "Criteria":
        count, misfit = model.n_parameters, -2 * log_likelihood
        bic = misfit + count * float(m_step.log([total_weight])[0])
        return cls(log_likelihood, bic, misfit + 2 * count)


def fit_mixture(rows: Rows, settings: Settings, checkpoint: Checkpoint) -> Fit:
    """Return the run with the highest lower bound. Random numbers come from `checkpoint.rng`."""
    e_step = EStep(rows)

    def run(number: int) -> Fit:
        name = f"{number} after {settings.lower_bound}"  # tells one warm start from another
        start = checkpoint.remember(
            f"start {name}", lambda: _arrays(_start(e_step, settings, number, checkpoint))
        )
        return _iterate(e_step, _model(settings, start), settings, checkpoint, f"em {name}")

    n_runs = settings.n_init if settings.means is None else 1
    return max(map(run, range(n_runs)), key=lambda fit: fit.lower_bound)


def _iterate(
    e_step: EStep, model: Gaussians, settings: Settings, checkpoint: Checkpoint, stage: str
) -> Fit:
    bounds: list[float] = []
    if saved := checkpoint.latest(stage):
        model, bounds = _model(settings, saved), [float(bound) for bound in saved["bounds"]]

    def converged() -> bool:
        previous = bounds[-2] if len(bounds) > 1 else settings.lower_bound
        return bool(bounds) and abs(bounds[-1] - previous) < settings.tol

    components = model.components(e_step.rows.dtype)
    while len(bounds) < settings.max_iter and not converged():
        report("iterating", len(bounds), settings.max_iter)
        model, components, bound = _step(e_step, components, settings)
        bounds = [*bounds, bound]
        checkpoint.keep(stage, bounds=bounds, **_arrays(model))
    return Fit(model, bounds, converged())


def _step(
    e_step: EStep, old: Components, settings: Settings
) -> tuple[Gaussians, Components, float]:
    """Make an EM step. Return the new model, its components, and the old one's mean score.

    It is nearly always one pass. Another follows if the result shows that the first lost digits.
    """
    kind, smallest = settings.covariance_type, e_step.rows.magnitudes.smallest
    origins, dtype, depth = old.centres, e_step.precision(old), 0
    for _ in range(MOST_PASSES):
        moments = e_step.moments(old, origins, m_step.KINDS[kind], dtype, depth)
        model = m_step.estimate(moments, kind, settings.reg_covar, smallest)
        new, origins = model.components(e_step.rows.dtype), model.means
        if not depth and _has_collapsed(old, new):
            dtype, depth = FLOAT64, GREATER_DEPTH
        elif dtype < new.least:
            dtype = new.least
        elif (moments.shifts**2 <= MOST_SHIFT[dtype] * model.by_feature(model.covariances)).all():
            break
    return model, new, float(moments.score / e_step.total_weight)


def _has_collapsed(old: Components, new: Components) -> bool:
    limits = MOST_SHRINKAGE * old.inverse_deviations
    return old.rule == Rule.GAUSSIAN and bool(np.count_nonzero(new.inverse_deviations > limits))


def _start(e_step: EStep, settings: Settings, run: int, checkpoint: Checkpoint) -> Gaussians:
    """Return the first model. What is not given comes from the rows nearest to each first centre."""
    given = {name: value for name, value in _arrays(settings).items() if value is not None}
    if len(given) == len(_ARRAYS):
        return _model(settings, given)
    if settings.means is not None:
        model = _from_nearest(e_step, settings.means, settings)
        weights = np.where(model.weights > 0, model.weights, 1 / len(model.weights))
        model = model._replace(weights=weights / weights.sum())  # so that every given mean counts
    elif settings.init_params == "random":
        model = _from_random_shares(e_step, settings, checkpoint.rng)
    else:
        k, method = settings.n_components, settings.init_params
        centres = first_centres(e_step.rows, k, method, run, checkpoint)
        model = _from_nearest(e_step, centres, settings)
    return model._replace(**given)


def _from_nearest(e_step: EStep, centres: Float64s, settings: Settings) -> Gaussians:
    return _step(e_step, Components(Rule.NEAREST, centres, precision_for(centres)), settings)[0]


def _from_random_shares(e_step: EStep, settings: Settings, rng: np.random.Generator) -> Gaussians:
    """Uniform random shares leave each component near the one Gaussian that fits all rows.

    Their means scatter about its mean with a third of that mean's sampling variance.
    """
    rows, k = e_step.rows, settings.n_components
    whole = _from_nearest(e_step, np.zeros((1, rows.n_features)), settings)
    scatter = m_step.draw(whole, k, rng)[0] - whole.means
    shapes = whole.covariances, whole.factors
    if whole.kind != "tied":
        shapes = whole.covariances.repeat(k, axis=0), whole.factors.repeat(k, axis=0)
    means = whole.means + scatter / math.sqrt(3 * rows.n_rows)
    return Gaussians(whole.kind, np.full(k, 1 / k), means, *shapes)


_ARRAYS = Gaussians._fields[1:]


def _arrays(source: Gaussians | Settings) -> State:
    return {name: getattr(source, name) for name in _ARRAYS}


def _model(settings: Settings, arrays: State) -> Gaussians:
    return Gaussians(settings.covariance_type, *(arrays[name] for name in _ARRAYS))
