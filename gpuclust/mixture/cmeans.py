"""Fuzzy c-means: move each centre to the mean of all rows, weighed by membership to the power m."""

import math
from typing import NamedTuple

import numpy as np

from gpuclust.backends.families.mixture import Products, Rule
from gpuclust.backends.records import FLOAT64
from gpuclust.host.progress import report
from gpuclust.host.types import Float64s
from gpuclust.kmeans.fit import mean_variance
from gpuclust.mixture import predict
from gpuclust.mixture.components import Components, precision_for
from gpuclust.mixture.e_step import EStep, Moments
from gpuclust.mixture.starts import first_centres
from gpuclust.rows.base import Rows
from gpuclust.rows.checkpoint import Checkpoint, State

#: A row's responsibilities may all be as low as k^-m. Each precision has room for so many
#: halvings.
FLOAT32_HALVINGS, MOST_HALVINGS = 24, 512
FLOAT32_FUZZINESS = 1.01  # nearer to 1, the power 1 / (m - 1) magnifies rounding a hundredfold
#: A centre far from every row still moves, by shares that an ordinary pass leaves out.
FAINT_COUNT, FAINT_DEPTH = 2.0**-20, 1000


class Settings(NamedTuple):
    n_clusters: int
    m: float = 2.0
    init: Float64s | str = "kmeans"  #: or "k-means++", "random", or float64 centres on the host
    n_init: int = 1
    max_iter: int = 300
    tol: float = 1e-6  #: relative to the features' mean variance


class Fit(NamedTuple):
    centres: Float64s
    objective: float
    n_iter: int
    converged: bool


def components(centres: Float64s, m: float) -> Components:
    narrow = m >= FLOAT32_FUZZINESS and halvings(len(centres), m) <= FLOAT32_HALVINGS
    least = precision_for(centres) if narrow else FLOAT64
    return Components(Rule.FUZZY, centres, least, fuzziness=float(m))


def halvings(n_clusters: int, m: float) -> float:
    """About log2(k^m)."""
    return m * n_clusters.bit_length()


def fit_cmeans(rows: Rows, settings: Settings, checkpoint: Checkpoint) -> Fit:
    """Return the run with the lowest objective. Random numbers come from `checkpoint.rng`."""
    e_step, init = EStep(rows), settings.init
    variance = mean_variance(rows)

    def start(number: int) -> State:
        k = settings.n_clusters
        centres = (
            first_centres(rows, k, init, number, checkpoint) if isinstance(init, str) else init
        )
        return {"centres": centres, "n_iter": 0, "shift": math.inf}

    def run(number: int) -> Fit:
        first = checkpoint.remember(f"start {number}", lambda: start(number))
        stage = f"c-means {number}"
        state = checkpoint.latest(stage) or first
        centres, n_iter, shift = state["centres"], int(state["n_iter"]), float(state["shift"])
        while n_iter < settings.max_iter and shift > settings.tol:
            report("iterating", n_iter, settings.max_iter)
            moments = _step(e_step, centres, settings.m)
            # An outlier would make up the variance, but it has a centre and adds no objective.
            scale = min(variance, float(moments.score / e_step.total_weight) / rows.n_features)
            moved, centres = float(np.square(moments.means - centres).sum()), moments.means
            n_iter, shift = n_iter + 1, moved / scale if scale else 0.0
            checkpoint.keep(stage, centres=centres, n_iter=n_iter, shift=shift)
        objective = predict.total_score(rows, components(centres, settings.m))
        return Fit(centres, float(objective), n_iter, shift <= settings.tol)

    n_runs = settings.n_init if isinstance(init, str) else 1
    return min(map(run, range(n_runs)), key=lambda fit: fit.objective)


def _step(e_step: EStep, centres: Float64s, m: float) -> Moments:
    model = components(centres, m)
    moments = e_step.moments(model, centres, Products.SQUARES, e_step.precision(model))
    if moments.counts.min() < FAINT_COUNT * 2.0 ** -math.ceil(halvings(len(centres), m)):
        moments = e_step.moments(model, centres, Products.SQUARES, FLOAT64, FAINT_DEPTH)
    return moments
