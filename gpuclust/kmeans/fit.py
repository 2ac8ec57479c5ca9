"""A whole k-means fit: start, iterate, and keep the best run."""

import operator
from fractions import Fraction
from typing import Literal, NamedTuple

import numpy as np

from gpuclust.backends.families.kmeans import kmeans_kernels
from gpuclust.backends.records import SumGrid
from gpuclust.host.progress import report
from gpuclust.host.types import Floats, Int64s
from gpuclust.kmeans import lloyd
from gpuclust.kmeans.columns import narrowed
from gpuclust.kmeans.sample import as_rows, draw_sample, sample_size, total_weight
from gpuclust.kmeans.search import improve_centres, trial_budget
from gpuclust.kmeans.seeding import Sample, seed_centres
from gpuclust.kmeans.two_level import coarse_count, two_level_centres
from gpuclust.rows.base import Rows, Shard
from gpuclust.rows.checkpoint import Checkpoint, State


class Settings(NamedTuple):
    n_clusters: int
    init: Floats | str = "k-means++"  #: or "random", "two-level", or centres, as kernels read them
    n_init: int | Literal["auto"] = "auto"
    max_iter: int = 300
    tol: float = 1e-4  #: relative to the features' mean variance
    unit: bool = False  #: keep the centres at unit length
    history: bool = False

    @property
    def n_starts(self) -> int:
        return 1 if self.n_init == "auto" else self.n_init


class Fit(NamedTuple):
    centres: Floats
    inertia: float
    n_iter: int
    n_empty: int  #: clusters that have no weight
    history: list[float]  #: if asked for, the inertia at the start and after each iteration


def fit_kmeans(
    rows: Rows, settings: Settings, rng: np.random.Generator, checkpoint: Checkpoint | None = None
) -> Fit:
    """Return the best run. `lloyd.labels` then gives its labels, and `lloyd.release` cleans up."""
    checkpoint = checkpoint or Checkpoint(rng)
    starts = checkpoint.remember("k-means starts", lambda: _starts(rows, settings, rng))
    runs = (
        _run(rows, start, starts["shift"], settings, checkpoint, f"k-means run {number}")
        for number, start in enumerate(starts["centres"])
    )
    return min(runs, key=lambda run: run.inertia)


def _starts(rows: Rows, settings: Settings, rng: np.random.Generator) -> State:
    """Return each run's first ``centres``, and the ``shift`` below which a run stops."""
    k, init, n_init, max_iter, tol, unit, _ = settings
    if not isinstance(init, str):
        return {"centres": init[None], "shift": tol and tol * mean_variance(rows)}
    is_two_level = init == "two-level"
    n_rough = coarse_count(k) if is_two_level else k
    sample = draw_sample(rows, n_rough, rng, sample_size(rows.n_rows, 2 * k if is_two_level else k))
    sampled, columns = narrowed(as_rows(sample, rows.magnitudes))
    if columns.kept is not None:
        sample = Sample(sample.backend, sampled.points, sample.weights)
    shift = max_iter and tol and tol * mean_variance(sampled) * columns.share
    starts = [
        two_level_centres(rows, sample, k, unit, rng)
        if is_two_level
        else seed_centres(sample, k, init, rng)
        for _ in range(settings.n_starts)
    ]
    if n_init == "auto" and not is_two_level:
        # A limit relative to the variance alone stops at once where outliers or far-apart groups
        # make up that variance. An iteration gains about the mean weight of a cluster times the
        # squared moves, so this one stops when it gains a tenth of `tol` of the inertia.
        mean_square = lloyd.inertia(sampled, starts[0]) / sampled.reduce(total_weight, operator.add)
        shift = min(shift, tol / 10 * k * float(mean_square))
        stopping = lloyd.Stopping(max_iter, shift)
        budget = trial_budget(rows.n_rows, sample.points, k)
        starts = [improve_centres(sample, sampled, starts[0], stopping, unit, budget, rng)]
    return {"centres": rows.backend.xp.stack([*map(columns.restore, starts)]), "shift": shift}


def _run(
    rows: Rows, start: Floats, shift: float, settings: Settings, checkpoint: Checkpoint, name: str
) -> Fit:
    """Iterate from `start`, which is on the host, or from where `checkpoint` left the run."""
    saved = checkpoint.latest(name) or {"centres": start, "n_iter": 0, "history": []}
    centres, history = rows.backend.to_device(saved["centres"]), list(saved["history"])
    if "inertia" in saved:
        return Fit(**saved)._replace(centres=centres)
    stopping = lloyd.Stopping(settings.max_iter - saved["n_iter"], shift)
    for now in lloyd.iterates(rows, centres, stopping, settings.unit):
        n_iter = saved["n_iter"] + now.n_iter
        if not now.is_last:
            checkpoint.keep(name, centres=now.centres, n_iter=n_iter, history=history.copy())
        report("iterating", n_iter, settings.max_iter)
        if settings.history:
            history.append(float(lloyd.inertia(rows, now.centres)))
    fit = Fit(now.centres, float(lloyd.inertia(rows, now.centres)), n_iter, now.n_empty, history)
    checkpoint.keep(name, **fit._asdict())
    return fit


def mean_variance(rows: Rows) -> float:
    """The weighted variance of each feature, averaged over features."""
    sums = rows.reduce(_sum_of_rows, operator.add, rows.grid)
    origin = rows.backend.xp.zeros((1, rows.n_features), rows.dtype)
    mean, _ = kmeans_kernels(rows.backend).exact_means(sums, rows.grid, origin, False)
    squares = rows.reduce(_squares_about, operator.add, mean)
    return float(squares / rows.reduce(total_weight, operator.add) / rows.n_features)


def _sum_of_rows(shard: Shard, grid: SumGrid) -> Int64s:
    labels = shard.backend.xp.zeros(len(shard.points), np.int32)
    return shard.backend.exact_sums(shard.points, shard.weights, labels, 1, grid)


def _squares_about(shard: Shard, mean: Floats) -> Fraction:
    labels = shard.backend.xp.zeros(len(shard.points), np.int32)
    return shard.backend.exact_total(
        shard.backend.own_distances(shard.points, mean, labels), shard.weights
    )
