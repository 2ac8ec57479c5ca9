"""Fuzzy c-means: move each centre to the mean of all rows, weighed by membership to the power m.

With many features or weak clusters, the best centres at m = 2 all lie near the mean of the data.
So unless the user states m, the fit starts again with half of ``m - 1`` whenever centres merge.
"""

import itertools
import math
from typing import NamedTuple

import numpy as np

from gpuclust.backends import cpu_backend
from gpuclust.backends.families.mixture import Products, Rule
from gpuclust.backends.records import FLOAT64, Points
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
#: The values of m that the default tries in turn.
FUZZINESSES = tuple(1 + 2.0**-halved for halved in range(11))
#: Two centres have merged if their distance is below this share of that between their rows' means.
MERGED = 0.5
CHECKED_AFTER = (4, 16, 64)  #: iterations, besides the last; each check costs a pass


class Settings(NamedTuple):
    n_clusters: int
    m: float | None = None  #: None stands for "auto"
    init: Float64s | str = "kmeans"  #: or "k-means++", "random", or float64 centres on the host
    n_init: int = 1
    max_iter: int = 300
    tol: float = 1e-6  #: relative to the features' mean variance


class Fit(NamedTuple):
    centres: Float64s
    m: float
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

    def run(number: int, m: float, may_give_up: bool) -> Fit | None:
        first = checkpoint.remember(f"start {number}", lambda: start(number))
        stage = f"c-means {number} at {m}"
        state = checkpoint.latest(stage) or first
        centres, n_iter, shift = state["centres"], int(state["n_iter"]), float(state["shift"])
        while True:
            is_done = n_iter >= settings.max_iter or shift <= settings.tol
            if (
                may_give_up
                and (is_done or n_iter in CHECKED_AFTER)
                and _have_merged(e_step, centres)
            ):
                return None
            if is_done:
                objective = predict.total_score(rows, components(centres, m))
                return Fit(centres, m, float(objective), n_iter, shift <= settings.tol)
            report("iterating", n_iter, settings.max_iter)
            moments = _step(e_step, centres, m)
            # An outlier would make up the variance, but it has a centre and adds no objective.
            scale = min(variance, float(moments.score / e_step.total_weight) / rows.n_features)
            moved, centres = float(np.square(moments.means - centres).sum()), moments.means
            n_iter, shift = n_iter + 1, moved / scale if scale else 0.0
            checkpoint.keep(stage, centres=centres, n_iter=n_iter, shift=shift)

    n_runs = settings.n_init if isinstance(init, str) else 1
    tried = FUZZINESSES if settings.m is None else (settings.m,)
    for m in tried:
        may_give_up = m != tried[-1] and settings.n_clusters > 1
        runs = (run(number, m, may_give_up) for number in range(n_runs))
        fits = list(itertools.takewhile(bool, runs))
        if len(fits) == n_runs:
            break
    return min(filter(None, fits), key=lambda fit: fit.objective)


def _have_merged(e_step: EStep, centres: Float64s) -> bool:
    """Whether a centre is much nearer to another than the mean of its own rows is to theirs."""
    nearest = Components(Rule.NEAREST, centres, precision_for(centres))
    hard = e_step.moments(nearest, centres, Products.SQUARES, e_step.precision(nearest))
    actual, expected = (
        cpu_backend().nearest_two(Points.of(each), each).second for each in (centres, hard.means)
    )
    # Of two centres that coincide, one has no rows, and so no mean to compare with.
    negligible = 1e-9 * float(hard.score / e_step.total_weight)
    return bool((actual < np.maximum(MERGED**2 * expected, negligible)).any())


def _step(e_step: EStep, centres: Float64s, m: float) -> Moments:
    model = components(centres, m)
    moments = e_step.moments(model, centres, Products.SQUARES, e_step.precision(model))
    if moments.counts.min() < FAINT_COUNT * 2.0 ** -math.ceil(halvings(len(centres), m)):
        moments = e_step.moments(model, centres, Products.SQUARES, FLOAT64, FAINT_DEPTH)
    return moments
