"""Random numbers that depend only on a seed and a row's number, not on shard or back end."""

from collections.abc import Callable
from types import ModuleType

import numpy as np
from sklearn.utils import check_random_state

from gpuclust.backends.fallback import rewindable
from gpuclust.host.threads import by_rows
from gpuclust.host.types import Float64s, Indices, Seed
from gpuclust.rows.base import Shard

STRETCH = 2**16  # rows for each round of array operations, so that temporaries stay small
Drawn = tuple[Indices, Float64s]  #: the numbers of some rows, and their weights in the sample


def generator(random_state: Seed) -> np.random.Generator:
    """The host's generator for a scikit-learn ``random_state``, or for a NumPy `Generator`."""
    if isinstance(random_state, np.random.Generator):
        return rewindable(random_state)
    if not isinstance(random_state, int | np.integer):
        legacy = rewindable(check_random_state(random_state))
        return generator(int(legacy.randint(2**63 - 1, dtype=np.int64)))
    return np.random.Generator(np.random.PCG64(random_state))


def draw_seed(rng: np.random.Generator) -> int:
    return int(rng.random() * 2**53)


def row_uniforms(xp: ModuleType, seed: int, start: int, stop: int) -> Float64s:
    """A float64 in (0, 1) for each of rows `start` to `stop`: SplitMix64 of its number."""
    state = xp.arange(start, stop, dtype=np.uint64)
    state *= np.uint64(0x9E3779B97F4A7C15)
    state += np.uint64(seed)
    for shift, factor in (30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB):
        state ^= state >> np.uint64(shift)
        state *= np.uint64(factor)
    state >>= np.uint64(11)
    state |= np.uint64(1)
    return state.view(np.int64) * 2.0**-53


def draw_rows(shard: Shard, seed: int, chances: Callable[[slice | Indices], Float64s]) -> Drawn:
    """Draw each row by its own chance, and weigh it by the inverse. The results are on the host."""
    backend, xp, first = shard.backend, shard.backend.xp, shard.first_row
    is_drawn = xp.empty(len(shard.points), bool)
    stretch = max(STRETCH, len(is_drawn) // 64)

    def draw(rows: slice) -> None:
        for start in range(rows.start, rows.stop, stretch):
            stop = min(start + stretch, rows.stop)
            uniforms = row_uniforms(xp, seed, first + start, first + stop)
            is_drawn[start:stop] = uniforms < chances(slice(start, stop))

    by_rows(draw, is_drawn, 20)
    drawn = xp.flatnonzero(is_drawn)
    own_weights = 1.0 if shard.weights is None else shard.weights[drawn]
    weights = own_weights / xp.minimum(chances(drawn), 1.0)
    return first + backend.to_host(drawn), backend.to_host(weights)
