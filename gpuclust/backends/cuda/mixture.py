"""The mixture kernels on a card. `backends.families.mixture` defines their arithmetic."""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from gpuclust.backends.cuda.compiler import KernelFile
from gpuclust.backends.cuda.launch import THREADS, Gpu
from gpuclust.backends.cuda.sums import Sums
from gpuclust.backends.families.mixture import (
    BLOCK,
    COLUMNS,
    COST_LIMIT,
    PAD_COMPONENTS,
    Form,
    MomentPlan,
    MomentTables,
    PackedComponents,
    Products,
    SoftLabels,
)
from gpuclust.backends.records import Array, Points

__all__ = ["soft_labels", "soft_moments"]

MIXTURE = KernelFile("mixture")
QUAD, WARP_ROWS, SIDE = 4, 128, 32  #: as in ``mixture.cu``
#: A batch's copies of its rows, and its table. Sums run in row order within a block, so it takes
#: hundreds of blocks to fill a card.
WORKSPACE_BYTES = 2**28


class Batch(NamedTuple):
    """The struct of ``mixture.cu``."""

    by_feature: Array
    by_row: Array | None
    table: Array
    masks: Array | None
    multipliers: Array | None
    count_: int
    step: int
    n_features: int
    n_components: int
    width: int


def soft_labels(
    gpu: Gpu, points: Points, components: PackedComponents, memberships: bool
) -> SoftLabels:
    n, k, dtype = len(points), len(components.constants), points.dtype
    out = SoftLabels(
        gpu.xp.empty(n, np.int32),
        gpu.xp.empty(n, dtype),
        gpu.xp.empty(n, dtype),
        gpu.xp.empty((n, k), dtype) if memberships else None,
    )
    for rows, batch in _costed_batches(gpu, points, components, False):
        part = SoftLabels(*(None if array is None else array[rows] for array in out))
        _find_shares(gpu, batch, components, None, 1.0, part)
    return out


def soft_moments(
    gpu: Gpu, points: Points, weights: Array | None, components: PackedComponents, plan: MomentPlan
) -> tuple[MomentTables, Array]:
    k, d = len(components.constants), points.n_features
    tables, scores = plan.empty_tables(gpu.xp, k, d), gpu.xp.empty(len(points), points.dtype)
    sums = [Sums.over(table, None, plan.grid) for table in tables]
    name, tiles = "square_moments", math.ceil(d / QUAD)
    if plan.products != Products.SQUARES:
        name, tiles = "pair_moments", tiles * (tiles + 1) // 2
    for rows, batch in _costed_batches(gpu, points, components, True):
        out = SoftLabels(None, scores[rows], None, None)
        part = None if weights is None else weights[rows]
        _find_shares(gpu, batch, components, part, plan.weight_scale, out)
        blocks = math.ceil(math.ceil(batch.count_ / BLOCK) * k * tiles / THREADS)
        arguments = batch, plan.origins, *sums, len(tables.products)
        gpu.launch(MIXTURE.variant(scores.itemsize), name, blocks, *arguments)
    return tables, scores


def _costed_batches(
    gpu: Gpu, points: Points, components: PackedComponents, summing: bool
) -> Iterator[tuple[slice, Batch]]:
    """Each batch of whole blocks, with the costs in its table."""
    k, d, dtype = len(components.constants), points.n_features, points.dtype
    variant, padded = MIXTURE.variant(dtype.itemsize), COLUMNS * math.ceil(d / COLUMNS)
    whitened = components.form == Form.WHITENED
    row_bytes = dtype.itemsize * (k + padded * (1 + summing + whitened))
    room = WORKSPACE_BYTES
    if len(points) * row_bytes > room // 16:  # asking the driver takes time
        room = min(room, gpu.driver.free_memory() // 2)
    size = BLOCK * max(1, room // (BLOCK * row_bytes))
    step = THREADS * math.ceil(min(size, len(points)) / THREADS)
    batch = Batch(
        gpu.xp.empty((padded, step), dtype),
        gpu.xp.empty((step, padded), dtype) if summing else None,
        gpu.xp.empty((k, step), dtype),
        gpu.xp.empty((k, step // 32), np.uint32) if summing else None,
        gpu.xp.empty(step, dtype) if summing else None,
        *(0, step, d, k, components.vectors.shape[2]),
    )
    columns = gpu.xp.empty((padded, step), dtype) if whitened else batch.by_feature
    vectors, factors = components.vectors, components.factors

    def launch_warps(name: str, per_tile: int, *arguments: Array) -> None:
        warps = math.ceil(batch.count_ / WARP_ROWS) * per_tile
        gpu.launch(variant, name, math.ceil(32 * warps / THREADS), batch, *arguments)

    for start in range(0, len(points), size):
        rows = slice(start, start + size)
        batch = batch._replace(count_=min(size, len(points) - start))
        squares = math.ceil(batch.count_ / WARP_ROWS) * math.ceil(padded / SIDE)
        gpu.launch(variant, "stage_rows", squares, batch, points[rows])
        if components.form == Form.TRIANGULAR:
            launch_warps("triangular_squares", k, vectors, factors, len(factors))
        else:
            if whitened:
                launch_warps("whiten", padded // COLUMNS, vectors[-1], factors, columns)
            launch_warps("diagonal_squares", math.ceil(k / PAD_COMPONENTS), vectors, columns)
        yield rows, batch


def _find_shares(
    gpu: Gpu,
    batch: Batch,
    components: PackedComponents,
    weights: Array | None,
    weight_scale: float,
    out: SoftLabels,
) -> None:
    size = batch.table.itemsize
    rule = components.rule, components.fuzziness, components.cutoff, COST_LIMIT[size]
    arguments = batch, components.constants, *rule, weights, weight_scale, out
    gpu.launch(MIXTURE.variant(size), "shares", math.ceil(batch.count_ / THREADS), *arguments)
