"""A whole k-means fit: start, iterate, and keep the best run."""

import operator
from collections.abc import Callable, Iterator
from fractions import Fraction
from typing import Literal, NamedTuple

import numpy as np

from gpuclust.backends.families.kmeans import kmeans_kernels
from gpuclust.backends.records import Array, SumGrid
from gpuclust.host.progress import silent
from gpuclust.kmeans import lloyd
from gpuclust.kmeans.sample import as_rows, draw_sample, total_weight
from gpuclust.kmeans.seeding import kmeans_plus_plus, random_rows, trial_count
from gpuclust.kmeans.swaps import improve_by_swaps, swap_budget, tightened
from gpuclust.rows.base import Rows, Shard
from gpuclust.rows.checkpoint import Checkpoint, State


class Settings(NamedTuple):
    n_clusters: int
    init: Array | Literal["k-means++", "random"] = "k-means++"  #: or centres, as kernels read them
    n_init: int | Literal["auto"] = "auto"
    max_iter: int = 300
    tol: float = 1e-4  #: relative to the features' mean variance
    unit: bool = False  #: keep the centres at unit length
    history: bool = False


class Fit(NamedTuple):
    centres: Array
    inertia: float
    n_iter: int
    n_occupied: int  #: clusters that have any weight
    history: list[float]  #: if asked for, the inertia at the start and after each iteration


def fit_kmeans(
    rows: Rows,
    settings: Settings,
    rng: np.random.Generator,
    progress: Callable[[str, float, float], None] = silent,
    checkpoint: Checkpoint | None = None,
) -> Fit:
    """The best run. `lloyd.labels` then gives its labels, and `lloyd.release` frees its bounds."""
    checkpoint = checkpoint or Checkpoint(rng)

    def find_starts() -> State:
        starts, stoppings = zip(*_starts(rows, settings, rng, progress), strict=True)
        return {"centres": rows.backend.xp.stack(starts), "shift": stoppings[0].shift}

    found = checkpoint.remember("k-means starts", find_starts)
    stopping = lloyd.Stopping(settings.max_iter, found["shift"])
    runs = (
        _run(rows, start, stopping, settings, progress, checkpoint, f"k-means run {number}")
        for number, start in enumerate(found["centres"])
    )
    return min(runs, key=lambda run: run.inertia)


def _starts(
    rows: Rows,
    settings: Settings,
    rng: np.random.Generator,
    progress: Callable[[str, float, float], None],
) -> Iterator[tuple[Array, lloyd.Stopping]]:
    if not isinstance(settings.init, str):
        yield settings.init, _stopping(rows, settings)
        return
    k = settings.n_clusters
    sample = draw_sample(rows, k, rng)
    sampled = as_rows(sample, rows.magnitudes)
    stopping = _stopping(sampled, settings)
    for _ in range(1 if settings.n_init == "auto" else settings.n_init):
        if settings.init == "random":
            start = random_rows(sample, k, rng)
        else:
            start = kmeans_plus_plus(sample, k, rng, trial_count(k), progress)
        if settings.n_init == "auto":
            stopping = tightened(stopping, settings.tol, sample, start)
            budget = swap_budget(rows.n_rows, sampled.n_rows, rows.n_features, k)
            start = improve_by_swaps(
                sample, sampled, start, stopping, settings.unit, budget, rng, progress
            )
        yield start, stopping


def _run(
    rows: Rows,
    start: Array,
    stopping: lloyd.Stopping,
    settings: Settings,
    progress: Callable[[str, float, float], None],
    checkpoint: Checkpoint,
    name: str,
) -> Fit:
    """One run from `start`, which is on the host, or from where `checkpoint` left it."""
    saved = checkpoint.latest(name) or {"centres": start, "n_iter": 0, "history": []}
    centres, history = rows.backend.to_device(saved["centres"]), list(saved["history"])
    if "inertia" in saved:
        return Fit(**saved)._replace(centres=centres)

    def keep(n_iter: int, centres: Array) -> None:
        checkpoint.keep(name, centres=centres, n_iter=n_iter, history=history.copy())

    def watch(n_iter: int, centres: Array) -> None:
        progress("iterating", n_iter, stopping.max_iter)
        if settings.history:
            history.append(float(lloyd.inertia(rows, centres)))

    centres, n_iter, sums = lloyd.lloyd(
        rows, centres, stopping, settings.unit, watch, keep, saved["n_iter"]
    )
    cost = float(lloyd.inertia(rows, centres))
    fit = Fit(centres, cost, n_iter, lloyd.count_occupied(rows, sums), history)
    checkpoint.keep(name, **fit._asdict())
    return fit


def _stopping(rows: Rows, settings: Settings) -> lloyd.Stopping:
    shift = settings.tol and settings.tol * mean_variance(rows)
    return lloyd.Stopping(settings.max_iter, shift)


def mean_variance(rows: Rows) -> float:
    """The weighted variance of each feature, averaged over features."""
    sums = rows.reduce(_sum_of_rows, operator.add, rows.grid)
    origin = rows.backend.xp.zeros((1, rows.n_features), rows.dtype)
    mean, _ = kmeans_kernels(rows.backend).exact_means(sums, rows.grid, origin, False)
    squares = rows.reduce(_squares_about, operator.add, mean)
    return float(squares / rows.reduce(total_weight, operator.add) / rows.n_features)


def _sum_of_rows(shard: Shard, grid: SumGrid) -> Array:
    labels = shard.backend.xp.zeros(len(shard.points), np.int32)
    return shard.backend.exact_sums(shard.points, shard.weights, labels, 1, grid)


def _squares_about(shard: Shard, mean: Array) -> Fraction:
    labels = shard.backend.xp.zeros(len(shard.points), np.int32)
    return shard.backend.exact_total(
        shard.backend.own_distances(shard.points, mean, labels), shard.weights
    )
