"""Expectation-maximisation for Gaussian mixtures.

Where components overlap, plain EM gains so little in each iteration that it seems to have converged
far from the optimum. So unless the user states `tol`, iterations carry momentum: each starts
from the last model plus the last step once more. The momentum is dropped whenever the likelihood
would fall, and iterations stop only once the gains are dying away.
"""

import functools
import itertools
import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from gpuclust.backends.families.mixture import Rule
from gpuclust.backends.records import FLOAT32, FLOAT64
from gpuclust.host.progress import report
from gpuclust.host.types import Float64s
from gpuclust.mixture import m_step
from gpuclust.mixture.components import Components, nearest_of
from gpuclust.mixture.e_step import EStep
from gpuclust.mixture.m_step import Gaussians, Regulariser
from gpuclust.mixture.sample import Columns, describe_columns, importance_sample
from gpuclust.mixture.starts import candidate_partitions, first_centres
from gpuclust.rows.base import Rows
from gpuclust.rows.checkpoint import Checkpoint, State
from gpuclust.rows.random import draw_seed

#: A variance is a difference of sums taken about the previous mean. If the mean moves by more than
#: the root of this many deviations, too many digits cancel, and the pass is made again about it.
MOST_SHIFT = {FLOAT32: 2.0**6, FLOAT64: 2.0**12}
#: Shares too faint to count beside the old variance may outweigh a much smaller new one. If a
#: deviation shrinks by more than this factor, the pass is made again, to a greater depth.
MOST_SHRINKAGE, GREATER_DEPTH = 2.0**12, 240
MOST_PASSES = 24  # each gains a mean at least 12 digits, so this spans the range of float64

#: The default fit stops after three shrinking gains in the mean log-likelihood below the first of
#: these, or after one below the second. On a slow climb, momentum makes the gains grow instead.
SMALL_GAIN, NO_GAIN = 1e-5, 1e-6
RELATIVE_REG_COVAR = 1e-6  #: the default `reg_covar`, as a share of a column's squared spread
#: The default start tries its candidates on a sample of at least so many rows, for so many steps.
TRIAL_ROWS, TRIAL_STEPS = 2048, 10


class Settings(NamedTuple):
    n_components: int
    covariance_type: str = "full"
    tol: float | None = None  #: None stands for "auto", as it does in `reg_covar`
    reg_covar: float | None = None
    max_iter: int = 300
    n_init: int = 1
    init_params: str = "auto"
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
    steps: Float64s | None  #: as in `Regulariser`

    @property
    def lower_bound(self) -> float:
        return self.lower_bounds[-1] if self.lower_bounds else -math.inf

    @property
    def n_iter(self) -> int:
        return len(self.lower_bounds)


def fit_mixture(rows: Rows, settings: Settings, checkpoint: Checkpoint) -> Fit:
    """Return the run with the highest lower bound. Random numbers come from `checkpoint.rng`."""
    e_step = EStep(rows)
    columns = functools.cache(lambda: describe_columns(e_step, settings.n_components))
    regulariser = Regulariser(settings.reg_covar or 0.0, None, rows.magnitudes.smallest)
    if settings.reg_covar is None:
        added = RELATIVE_REG_COVAR * np.square(columns().spreads)
        regulariser = regulariser._replace(added=added, steps=columns().steps)
    em = _Em(e_step, settings, regulariser)

    def run(number: int) -> Fit:
        name = f"{number} after {settings.lower_bound}"  # tells one warm start from another
        start = checkpoint.remember(
            f"start {name}", lambda: _arrays(_start(em, columns, number, checkpoint))
        )
        return _iterate(em, _model(settings, start), checkpoint, f"em {name}")

    n_runs = settings.n_init if settings.means is None else 1
    return max(map(run, range(n_runs)), key=lambda fit: fit.lower_bound)


class _Em(NamedTuple):
    """What the steps of one fit share."""

    e_step: EStep
    settings: Settings
    regulariser: Regulariser


def _iterate(em: _Em, model: Gaussians, checkpoint: Checkpoint, stage: str) -> Fit:
    """Run EM from `model`, or from where `checkpoint` left it."""
    settings, bounds, previous = em.settings, list[float](), model
    streak = 0  # steps since the momentum was last dropped
    if saved := checkpoint.latest(stage):
        model, previous = _model(settings, saved), _model(settings, saved, "previous ")
        bounds, streak = [float(bound) for bound in saved["bounds"]], int(saved["streak"])
    components = model.components(em.e_step.rows.dtype)
    while len(bounds) < settings.max_iter and not _has_converged(bounds, settings):
        report("iterating", len(bounds), settings.max_iter)
        ahead = None
        if settings.tol is None and streak > 1:
            ahead = m_step.extrapolate(model, previous, em.regulariser)
        new, new_components, bound = _step(
            em, components if ahead is None else ahead.components(em.e_step.rows.dtype)
        )
        if ahead is not None and bound < bounds[-1]:
            streak = 0
        else:
            previous, model, components = model, new, new_components
            bounds, streak = [*bounds, bound], streak + 1
        arrays = _arrays(model) | _arrays(previous, "previous ")
        checkpoint.keep(stage, bounds=bounds, streak=streak, **arrays)
    return Fit(model, bounds, _has_converged(bounds, settings), em.regulariser.steps)


def _has_converged(bounds: list[float], settings: Settings) -> bool:
    recent = [settings.lower_bound, *bounds[-4:]]
    gains = [
        math.inf,
        math.inf,
        math.inf,
        *(abs(now - then) for then, now in itertools.pairwise(recent)),
    ]
    if settings.tol is not None:
        return gains[-1] < settings.tol
    return gains[-1] <= min(gains[-2], NO_GAIN) or gains[-1] <= gains[-2] <= gains[-3] < SMALL_GAIN


def _step(em: _Em, old: Components) -> tuple[Gaussians, Components, float]:
    """Make an EM step. Return the new model, its components, and the old one's mean score.

    It is nearly always one pass. Another follows if the result shows that the first lost digits.
    """
    e_step, kind = em.e_step, em.settings.covariance_type
    origins, dtype, depth = old.centres, e_step.precision(old), 0
    for _ in range(MOST_PASSES):
        moments = e_step.moments(old, origins, m_step.KINDS[kind], dtype, depth)
        model = m_step.estimate(moments, kind, em.regulariser)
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


def _start(em: _Em, columns: Callable[[], Columns], run: int, checkpoint: Checkpoint) -> Gaussians:
    """Return the first model. What is not given comes from the rows nearest to first centres."""
    settings = em.settings
    given = {name: value for name, value in _arrays(settings).items() if value is not None}
    if len(given) == len(_ARRAYS):
        return _model(settings, given)
    if settings.means is not None:
        is_scaled = settings.init_params == "auto" and settings.covariance_type != "spherical"
        scales = 1 / columns().spreads if is_scaled else 1.0
        model = _from_nearest(em, settings.means, scales)
        weights = np.where(model.weights > 0, model.weights, 1 / len(model.weights))
        model = model._replace(weights=weights / weights.sum())  # so that every given mean counts
    elif settings.init_params == "auto":
        model = _from_trials(em, columns(), run, checkpoint.rng)
    elif settings.init_params == "random":
        model = _from_random_shares(em, checkpoint.rng)
    else:
        k, method = settings.n_components, settings.init_params
        centres = first_centres(em.e_step.rows, k, method, run, checkpoint)
        model = _from_nearest(em, centres)
    return model._replace(**given)


def _from_nearest(em: _Em, centres: Float64s, scales: Float64s | float = 1.0) -> Gaussians:
    return _step(em, nearest_of(centres, scales))[0]


def _from_trials(em: _Em, columns: Columns, run: int, rng: np.random.Generator) -> Gaussians:
    """Return the default start: the most likely of a few short runs on a sample."""
    rows, k, kind = em.e_step.rows, em.settings.n_components, em.settings.covariance_type
    if k == 1:
        return _from_nearest(em, columns.pilot.X[:1])
    needed = 4 * k * (rows.n_features if kind == "full" else 1)  # to estimate the covariances
    size = max(TRIAL_ROWS, 64 * k, min(4 * needed, rows.n_rows // 16))
    sample = importance_sample(em.e_step, columns, size, draw_seed(rng))
    partitions = list(candidate_partitions(sample, columns.spreads, k, kind, run, rng))
    if len(partitions) == 1 and (len(sample.X) < needed or 4 * size > rows.n_rows):
        return _step(em, partitions[0])[0]  # there is nothing to choose, and no time to save
    trial = _Em(EStep(sample.rows()), Settings(k, kind, max_iter=TRIAL_STEPS), em.regulariser)
    starts = [_step(trial, each)[0] for each in partitions]
    fits = [_iterate(trial, start, Checkpoint(rng), "") for start in starts]
    best = int(np.argmax([fit.lower_bound for fit in fits]))
    # A stated `tol` asks for plain EM, so it gets no head start.
    return fits[best].model if em.settings.tol is None else starts[best]


def _from_random_shares(em: _Em, rng: np.random.Generator) -> Gaussians:
    """Uniform random shares leave each component near the one Gaussian that fits all rows.

    Their means scatter about its mean with a third of that mean's sampling variance.
    """
    rows, k = em.e_step.rows, em.settings.n_components
    whole = _from_nearest(em, np.zeros((1, rows.n_features)))
    scatter = m_step.draw(whole, k, rng)[0] - whole.means
    shapes = whole.covariances, whole.factors
    if whole.kind != "tied":
        shapes = whole.covariances.repeat(k, axis=0), whole.factors.repeat(k, axis=0)
    means = whole.means + scatter / math.sqrt(3 * rows.n_rows)
    return Gaussians(whole.kind, np.full(k, 1 / k), means, *shapes)


_ARRAYS = Gaussians._fields[1:]


def _arrays(source: Gaussians | Settings, prefix: str = "") -> State:
    return {prefix + name: getattr(source, name) for name in _ARRAYS}


def _model(settings: Settings, arrays: State, prefix: str = "") -> Gaussians:
    return Gaussians(settings.covariance_type, *(arrays[prefix + name] for name in _ARRAYS))
