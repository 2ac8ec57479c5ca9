"""DBSCAN with few features: a tree, and three kinds of walk."""

import functools

from bench import data
from bench.model import Row, Stages, Work, count_on_emulator
from bench.model.areas.trees import SORT_BYTES, WALK_TERMS
from gpuclust import DBSCAN
from gpuclust.backends.cuda.radius import LEVELS_A_ROUND
from gpuclust.backends.cuda.tree import LEAF

IN_REACH, MIN_SAMPLES = 9, 10  # so about half the rows are core, and every walk has work
LEVEL = Work(launches=3.2, waits=1)  # of the tree: a sort
ROUND = Work(launches=15)  # of linking: two summaries, a walk and the roots
ROUND_BYTES = 100  # for each row


@functools.cache
def emulated(n_rows: int) -> Work:
    """Count a fit of uniform noise, whose rows each have `IN_REACH` others within `eps`."""
    X = data.noise(n_rows, 3)
    eps = float(X.max() - X.min()) * (IN_REACH / n_rows / 4.19) ** (1 / 3)
    model = DBSCAN(eps, min_samples=MIN_SAMPLES)
    return count_on_emulator(lambda gpu: model.fit(gpu.to_device(X)))


def stages(n_rows: int, n_emulated: int) -> Stages:
    small, levels = emulated(n_emulated), ((n_rows - 1) // LEAF).bit_length()
    more_levels = levels - ((n_emulated - 1) // LEAF).bit_length()
    # A further level adds no more FMAs to a row than the mean of the last three did.
    growth = (small.float32_terms - 8 * emulated(n_emulated // 8).float32_terms) / 3
    fmas = (small.float32_terms + growth * more_levels) / n_emulated
    calls = LEVEL * more_levels + ROUND * -(-more_levels // LEVELS_A_ROUND)
    return {
        "tree": Work(memory_bytes=n_rows * (levels * (SORT_BYTES + 100) + 100)),
        "walks": Work(float32_terms=n_rows * fmas * WALK_TERMS),
        "summaries and labels": calls
        + Work(
            memory_bytes=n_rows * ROUND_BYTES * (levels / LEVELS_A_ROUND + 4),
            launches=small.launches,
            waits=small.waits,
        ),
    }


def rows() -> list[Row]:
    return [
        Row(
            f"DBSCAN, {n // 10**6}M x 3",
            functools.partial(stages, n, 2**15),
            note=f"uniform noise, {IN_REACH} rows in reach, min_samples={MIN_SAMPLES}. The FMAs "
            f"are scaled from 32,768 rows on the emulator, and each counts as {WALK_TERMS} terms.",
        )
        for n in (10**6, 10**7)
    ]
