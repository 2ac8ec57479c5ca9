"""The mixture kernels on a card. `backends.families.mixture` defines their arithmetic.

A pass is one launch if a thread block can hold the sums of all components. Otherwise `soft_labels`
first finds each row's least cost and total, and then each block sums one group of components.
"""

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
    Form,
    MomentPlan,
    PackedComponents,
    Products,
    SoftLabels,
)
from gpuclust.backends.records import Points
from gpuclust.host.types import Float64s, Floats, Int64s

__all__ = ["soft_labels", "soft_moments"]

MIXTURE = KernelFile("mixture", WIDE=(0, 1))
SHARED_BYTES = 48 * 1024  #: what every card gives a block
TABLE_BYTES = 33 * 1024  #: of that, the most for the table of rows by components
STAGED_BYTES = 2**28  #: for a batch of rows that are too wide for shared memory


class Layout(NamedTuple):
    """How a thread block cuts its work. The struct of ``mixture.cuh`` has all but the last two."""

    stretch: int  #: rows at a time
    group: int  #: components at a time
    stride: int  #: between staged rows: an odd number of 16 bytes, which spreads them over banks
    shared_bytes: int
    is_wide: bool  #: whether rows are staged in global memory

    @classmethod
    def fitting(cls, model: PackedComponents, group: int, stretches: list[int]) -> "Layout":
        """Take the first of `stretches` whose table and rows fit in shared memory, if one does."""
        size = model.vectors.itemsize
        stride = model.vectors.shape[2] + 16 // size
        row_bytes = size * stride * (1 + (model.form == Form.WHITENED))
        layouts = [
            cls(n, group, stride, size * group * (n + 1) + n * row_bytes * (not is_wide), is_wide)
            for is_wide in (False, True)
            for n in stretches
        ]
        return next(layout for layout in layouts if layout.shared_bytes <= SHARED_BYTES)


def soft_labels(gpu: Gpu, points: Points, model: PackedComponents, memberships: bool) -> SoftLabels:
    n, k, dtype = len(points), len(model.constants), points.dtype
    labels, scores, confidences = (gpu.xp.empty(n, each) for each in (np.int32, dtype, dtype))
    out = SoftLabels(labels, scores, confidences, gpu.xp.empty((n * memberships, k), dtype))
    _label(gpu, points, model, (*out[:3], out.memberships if memberships else None, None, None))
    return out


def soft_moments(
    gpu: Gpu, points: Points, weights: Float64s | None, model: PackedComponents, plan: MomentPlan
) -> tuple[Int64s, Floats]:
    n, k, dtype = len(points), plan.n_components, points.dtype
    sums, scores = gpu.xp.zeros(plan.size, np.int64), gpu.xp.empty(n, dtype)
    tables = [Sums.over(table, None, plan.grid) for table in plan.split(sums)]
    kernel, n_tiles, layout = moment_layout(model, plan)
    known: tuple[np.ndarray | None, ...] = (None, scores, None, None, None, None)
    if layout.group < k:
        labels, least, totals = (gpu.xp.empty(n, each) for each in (np.int32, dtype, dtype))
        _label(gpu, points, model, known := (labels, scores, None, None, least, totals))
    for rows, common in _launches(gpu, points, model, layout, plan.products != Products.SQUARES):
        blocks = math.ceil((rows.stop - rows.start) / BLOCK) * math.ceil(k / layout.group)
        own = plan.origins, *_cut((weights,), rows), n_tiles, len(tables[1].table)
        arguments = *common, _cut(known, rows), own, plan.weight_scale, *tables
        variant = MIXTURE.variant(dtype.itemsize, int(layout.is_wide))
        gpu.launch(variant, kernel, blocks, *arguments, shared=layout.shared_bytes)
    return sums, scores


def moment_layout(model: PackedComponents, plan: MomentPlan) -> tuple[str, int, Layout]:
    """Return the kernel, the threads that it gives each component, and its layout.

    Small tiles keep more threads busy, so they serve if one block then holds all components.
    """
    k, d, size = plan.n_components, plan.n_features, model.vectors.itemsize
    kernel, n_tiles = "small_pair_moments", _pair_tiles(d, 32 // size)
    if plan.products == Products.SQUARES:
        kernel, n_tiles = "square_moments", math.ceil(d / COLUMNS)
    elif k * n_tiles > THREADS and n_tiles > 1:
        kernel, n_tiles = "large_pair_moments", _pair_tiles(d, 64 // size)
    # Sums stay in registers from one stretch to the next only if each has a thread of its own.
    in_registers = min(k, THREADS // n_tiles, TABLE_BYTES // (size * 33))
    in_rounds = min(k, TABLE_BYTES // (size * (BLOCK + 1)))
    stretches = [BLOCK >> halvings for halvings in range(6 if in_registers >= in_rounds else 1)]
    return kernel, n_tiles, Layout.fitting(model, max(in_registers, in_rounds), stretches)


def label_layout(model: PackedComponents) -> Layout:
    group = min(len(model.constants), TABLE_BYTES // (model.vectors.itemsize * 17))
    return Layout.fitting(model, group, [64, 32, 16])


def _pair_tiles(d: int, side: int) -> int:
    """Count the triangles and rectangles of ``PairTile``."""
    n = math.ceil(d / side)
    return n * n if side > 4 else n * (n + 1) // 2


def _label(
    gpu: Gpu, points: Points, model: PackedComponents, out: tuple[np.ndarray | None, ...]
) -> None:
    """Fill `out`, which is the struct ``RowResults``."""
    layout = label_layout(model)
    variant = MIXTURE.variant(points.dtype.itemsize, int(layout.is_wide))
    for rows, common in _launches(gpu, points, model, layout, False):
        blocks = math.ceil((rows.stop - rows.start) / layout.stretch)
        arguments = *common, _cut(out, rows)
        gpu.launch(variant, "soft_labels", blocks, *arguments, shared=layout.shared_bytes)


def _cut(arrays: tuple[np.ndarray | None, ...], rows: slice) -> tuple[np.ndarray | None, ...]:
    return tuple(None if array is None else array[rows] for array in arrays)


def _launches(
    gpu: Gpu, points: Points, model: PackedComponents, layout: Layout, pairs: bool
) -> Iterator[tuple[slice, tuple[object, ...]]]:
    """Yield each launch's rows and first five arguments. Wide rows are staged on the way."""
    k, d, size = len(model.constants), points.n_features, points.dtype.itemsize
    terms = 2 * k * d * (d if pairs or model.form == Form.TRIANGULAR else 3) + d * d * (
        model.form == Form.WHITENED
    )
    step = gpu.spans(max(len(points), 1), terms, size, BLOCK)[0].stop
    buffers = [None]
    if layout.is_wide:
        copies = 1 + (model.form == Form.WHITENED)
        room = min(STAGED_BYTES, gpu.driver.free_memory() // 2) // (copies * layout.stride * size)
        step = BLOCK * max(1, min(math.ceil(step / BLOCK), room // BLOCK))
        buffers = [gpu.xp.empty((step, layout.stride), points.dtype) for _ in range(copies)]
    sizes = k, d, model.vectors.shape[2], len(model.vectors), len(model.factors)
    components = model.constants, model.vectors, model.factors, model.rule, model.form, *sizes
    for start in range(0, len(points), step):
        rows = slice(start, min(start + step, len(points)))
        structs = points[rows], components, (buffers[0], buffers[-1], *layout[:3])
        if layout.is_wide:
            blocks = math.ceil((rows.stop - start) / layout.stretch)
            gpu.launch(MIXTURE.variant(size, 1), "stage_rows", blocks, *structs)
        yield rows, (*structs, model.fuzziness, model.cutoff)
