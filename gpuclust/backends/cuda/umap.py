"""The card's `UmapKernels`."""

from gpuclust.backends.cuda.compiler import KernelFile
from gpuclust.backends.cuda.launch import Gpu
from gpuclust.backends.families.umap import GROUP, Epoch, Forces, Schedule
from gpuclust.backends.records import Graph
from gpuclust.host.types import Float32s, Int32s, Int64s

__all__ = ["fill_schedule", "run_epoch"]

HELD = 2, 5  #: the components of a map and of a reduction for clustering, which stay in registers
UMAP = KernelFile("umap", REAL=("float",), COMPONENTS=(0, *HELD))
_GENERAL = UMAP.variant(4, 0)


def fill_schedule(
    gpu: Gpu, graph: Graph, rows: Int32s, places: Int32s, counts: Int64s, out: Schedule
) -> None:
    arguments = len(rows), graph, rows, places, counts, *out, out.partners.shape[1]
    gpu.launch(_GENERAL, "fill_schedule", gpu.blocks(len(rows)), *arguments)


def run_epoch(
    gpu: Gpu, moving: Float32s, fixed: Float32s, out: Float32s, epoch: Epoch, forces: Forces
) -> None:
    n_components, n_places = out.shape
    is_held = n_components in HELD
    variant = UMAP.variant(4, n_components) if is_held else _GENERAL
    room = out if is_held else gpu.xp.empty_like(out)
    terms = epoch.partners.size / n_places * (1 + forces.n_negatives) * (30 + 10 * n_components)
    arguments = moving, out, room, *out.shape, fixed, fixed.shape[1], *epoch, *forces
    for span in gpu.spans(n_places, terms, multiple=GROUP):
        blocks = gpu.blocks(span.stop - span.start)
        gpu.launch(variant, "run_epoch", blocks, span.start, span.stop, *arguments)
