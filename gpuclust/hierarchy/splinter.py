"""DIANA's split: a splinter group grows, a row at a time, out of the cluster of largest diameter.

The row that is farthest from the others on average starts the group. Then the row that most prefers
the group moves over, for as long as any is nearer to it, on average, than to the rest.

One move needs one row of distances, which is too little work for a pass over the data. So moves are
planned ahead among the likeliest rows, and one pass checks how far no other row upsets the plan.
The moves, and every sum's order, are those of the plain method, which takes twice as long.
"""

import numpy as np

from gpuclust.backends.families.linkage import linkage_kernels
from gpuclust.hierarchy.pairs import Pairs
from gpuclust.hierarchy.topdown import Part
from gpuclust.host.jit import kernel
from gpuclust.host.progress import report
from gpuclust.host.types import Float64s, Floats, Indices, Mask

TABLE_SIZE = 2**21  # distances held at once, which are read again from the cache
LEAST_STEPS = 64  # rows in a table, however wide, so that they share the reading of the columns
POOL = 512  # rows among which moves are planned


def measure(pairs: Pairs, rows: Indices) -> Part:
    """Return a cluster with its diameter, and each row's total distance to the others."""
    if len(rows) == 1:
        return Part(rows, 0.0, 0.0)
    backend, members, m = pairs.backend, pairs.among(rows), len(rows)
    totals, farthest, step = backend.xp.zeros(m), backend.xp.zeros(m), _steps_per_table(m)
    for start in range(0, m, step):
        report(f"measuring {m:,} rows", start, m)
        table = members.table(slice(start, start + step), slice(m))
        linkage_kernels(backend).fold_rows(table, totals, farthest)
    diameter = float(farthest.max())
    return Part(rows, diameter, diameter, totals=backend.to_host(totals))


def split(pairs: Pairs, part: Part) -> tuple[Part, Part]:
    rows = part.rows
    if part.totals is None or part.height == 0:  # copies of one row: halves are quickest
        first, second = np.array_split(rows, 2)
        return Part(first, 0.0, 0.0), Part(second, 0.0, 0.0)
    moved = _splinter_group(pairs.among(rows), part.totals.copy())
    return measure(pairs, rows[~moved]), measure(pairs, rows[moved])


def _steps_per_table(n_columns: int) -> int:
    return max(LEAST_STEPS, TABLE_SIZE // n_columns)


def _splinter_group(members: Pairs, totals: Float64s) -> Mask:
    """Return which rows end up in the group. A row that has moved has a total of minus infinity."""
    backend, kernels, m = members.backend, linkage_kernels(members.backend), members.n_rows
    sums, unused = backend.xp.zeros(m), backend.xp.zeros(m)  # each row's distances to the group
    n_moved, n_steps = 0, LEAST_STEPS if m > POOL else m
    while True:
        report(f"splitting {m:,} rows", n_moved, m)
        known = backend.to_host(sums)
        gains = (totals - known) * max(n_moved, 1) - known * (m - n_moved - 1)
        if n_moved and (n_moved == m - 1 or gains.max() <= 0):
            return totals == -np.inf
        pool = _likeliest(gains)
        plan, among = np.empty((n_steps, 4)), backend.to_host(members.table(pool, pool))
        plan = plan[: _plan_moves(among, known[pool], totals[pool], n_moved, m, plan)]
        moves = plan[:, 3] = pool[plan[:, 3].astype(np.int64)]
        if m <= POOL:
            return np.isin(pool, moves)
        table, outsiders = members.table(moves, slice(m)), totals.copy()
        outsiders[pool] = -np.inf
        held = kernels.first_upset(table, sums, *map(backend.to_device, (outsiders, plan)))
        kernels.fold_rows(table[:held], sums, unused)
        totals[moves[:held]] = -np.inf
        n_moved, n_steps = n_moved + held, min(2 * held, POOL // 2, _steps_per_table(m))


def _likeliest(gains: Float64s) -> Indices:
    """Return the `POOL` rows of most gain, rising. Ties go to the lower row, as moves do."""
    if len(gains) <= POOL:
        return np.arange(len(gains))
    least = np.partition(gains, -POOL)[-POOL]
    above = np.flatnonzero(gains > least)
    return np.sort(np.append(above, np.flatnonzero(gains == least)[: POOL - len(above)]))


@kernel
def _plan_moves(
    table: Floats, sums: Float64s, totals: Float64s, n_moved: int, m: int, plan: Float64s
) -> int:
    """Fill `plan` for `first_upset` as if only these rows could move; return its length.

    A gain is the mean distance to the rest less that to the group, times both their sizes.
    """
    for step in range(len(plan)):
        in_group = n_moved + step
        a, b = np.float64(max(in_group, 1)), np.float64(m - in_group - 1)
        best, most = 0, -np.inf
        for i in range(len(sums)):
            gain = (totals[i] - sums[i]) * a - sums[i] * b
            if gain > most:
                best, most = i, gain
        if in_group and (b == 0 or most <= 0):
            return step
        plan[step, 0], plan[step, 1], plan[step, 2], plan[step, 3] = a, b, most, best
        totals[best] = -np.inf
        for i in range(len(sums)):
            sums[i] += table[best, i]
    return len(plan)
