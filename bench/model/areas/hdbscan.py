"""HDBSCAN with few features. The card searches its tree, and the forest is on the host."""

import collections
import contextlib
import time
from collections.abc import Callable
from unittest import mock

from bench import data
from bench.model import Published, Row, Stages, Work, count_on_emulator
from bench.model.areas.trees import SORT_BYTES, WALK_TERMS
from bench.parts.hdbscan import SAMPLES, SIZE
from gpuclust import HDBSCAN
from gpuclust.backends.cuda.tree import LEAF
from gpuclust.host.types import Float32s

N_FEATURES = 8
POOL_SPEED_UP = 8  # of the host's parallel passes, on 16 cores
SEARCH = Work(launches=18, waits=3)  # the queries' order and tiles, the summary, the walk
SET_UP = Work(launches=30, waits=12)
#: The RTX 3080 that cuhc reports 8.9 s on has 1.5·10¹³ FMAs a second, and an H100 has 3.35·10¹³.
CUHC = Published(8.9 * 1.5 / 3.35, "float32_terms")


def host_counts(X: Float32s) -> collections.defaultdict[str, float]:
    """Fit on one thread, and count the searches, the leaves that they scan, and the seconds."""
    counts = collections.defaultdict[str, float](float)

    def spy(name: str, note: Callable[..., dict[str, float]]) -> None:
        patch = mock.patch(f"gpuclust.{name}", lambda *given, **named: noted(*given, **named))
        real, _ = patch.get_original()

        def noted(*given: object, **named: object) -> object:
            start, result = time.thread_time(), real(*given, **named)
            for key, value in note(time.thread_time() - start, result).items():
                counts[key] += value
            return result

        stack.enter_context(patch)

    model = HDBSCAN(SIZE, SAMPLES, n_jobs=1, device="cpu")
    model.fit(X[:140_000])  # compiles
    with contextlib.ExitStack() as stack:
        spy("backends.cpu.search.walk.Walk._work", lambda _, visits: {"leaves": visits})
        spy(
            "backends.cpu.search.CpuIndex.search",
            lambda seconds, out: {"searching": seconds, "searches": 1, "answers": out[0].size},
        )
        pooled = "graphs.boruvka.parallel_for", "density.z_order.parallel_for"
        for name in *pooled, "graphs.boruvka.gather", "graphs.merges.gather":
            spy(name, lambda seconds, _: {"pool": seconds})
        start = time.thread_time()
        model.fit(X)
    counts["serial"] = time.thread_time() - start - counts["searching"] - counts["pool"]
    return counts


def emulated(X: Float32s) -> Work:
    return count_on_emulator(lambda gpu: HDBSCAN(SIZE, SAMPLES).fit(gpu.to_device(X)))


def stages(n_rows: int, n_emulated: int) -> Stages:
    few, counts = data.blobs(n_emulated, N_FEATURES), host_counts(data.blobs(n_rows, N_FEATURES))
    fmas = emulated(few).float32_terms / host_counts(few)["leaves"] * counts["leaves"]
    levels, searches = ((n_rows - 1) // LEAF).bit_length(), counts["searches"]
    return {
        "tree": SET_UP
        + Work(
            memory_bytes=n_rows * (levels * (SORT_BYTES + 100) + 100),
            launches=4 * levels,
            waits=levels,
        ),
        "walks": SEARCH * searches
        + Work(float32_terms=fmas * WALK_TERMS, memory_bytes=n_rows * 200 * searches),
        "transfers": Work(
            bus_bytes=n_rows * (4 * N_FEATURES + 4 * searches + 70) + 12 * counts["answers"]
        ),
        "host": Work(host_seconds=counts["serial"] + counts["pool"] / POOL_SPEED_UP),
    }


def rows() -> list[Row]:
    return [
        Row(
            "HDBSCAN, 1M x 8",
            lambda: stages(1_000_000, 2**14),
            "cuhc",
            CUHC,
            ratio=10,
            note="overlapping blobs. The leaves that the CPU scans at full size are turned into "
            "the card's FMAs at their ratio on 16,384 emulated rows (it is 2% higher on 65,536). "
            "The host's seconds are timed "
            f"on this machine, with its parallel passes divided by {POOL_SPEED_UP}. cuhc's time on "
            "an RTX 3080 is scaled by the cards' float32 peaks.",
        )
    ]
