"""The estimates by which ``device="auto"`` chooses.

The rates are derived, not measured. ``make gpu-report`` measures where the two really cross.
"""

from typing import NamedTuple

from gpuclust.backends.device import Device
from gpuclust.host.threads import thread_count

#: Float32 terms of the dense count that a CPU thread gets through in a second: 4·10¹⁰ by the
#: defining kernel, times four for what screens and bounds skip. Float64 halves it.
THREAD_TERMS = 1.6e11
#: The same for one of a card's processors, whose defining kernel does 6·10¹⁰.
PROCESSOR_TERMS = 2.4e11
BUS_BYTES = 1e10  # a second, from pageable memory
START_SECONDS = 0.5  # importing CuPy and making a context, once in a process
JOB_SECONDS = 0.01  # the launches and waits of even a small job
STREAMED_PASSES = 30  # rows that do not fit on the card cross the bus on each
ROW_BYTES = 48  # labels, bounds and the like


def cpu_terms_per_second(itemsize: int) -> float:
    return THREAD_TERMS * thread_count() * 4 / itemsize


def card_terms_per_second(processors: int, itemsize: int, float64_slowdown: int) -> float:
    return PROCESSOR_TERMS * processors / (float64_slowdown if itemsize == 8 else 1)


class Demand(NamedTuple):
    """What a job on host data asks of a back end."""

    terms: float
    itemsize: int  #: of the working precision
    n_rows: int
    n_bytes: int  #: of the rows
    extra_bytes: int
    streams: bool  #: whether the job can pass rows through a card that cannot hold them

    def cpu_seconds(self) -> float:
        return self.terms / cpu_terms_per_second(self.itemsize)

    def overhead_seconds(self, started: bool) -> float:
        """What any card costs, however fast. It is known without touching CUDA."""
        return START_SECONDS * (not started) + JOB_SECONDS + self.n_bytes / BUS_BYTES

    def card_seconds(self, card: Device) -> float:
        """On a card that has been started. Infinite if the job does not fit."""
        seconds = self.overhead_seconds(True) + self.terms / card.terms_per_second(self.itemsize)
        # The rows, a packed copy, and what each row needs besides.
        if 2 * self.n_bytes + ROW_BYTES * self.n_rows + self.extra_bytes < card.free_memory():
            return seconds
        return (
            seconds + STREAMED_PASSES * self.n_bytes / BUS_BYTES if self.streams else float("inf")
        )
