"""Counted work, the rates of two cards, and the estimate that follows from both."""

import dataclasses
from collections.abc import Callable
from typing import NamedTuple


@dataclasses.dataclass(frozen=True)
class Work:
    """What one stage of a job asks of a card. Records add up, and scale by a number."""

    int8_products: float = 0  #: multiply-adds on tensor cores, padding included
    half_products: float = 0  #: the same in 16 bits; a TF32 product counts as two
    float32_terms: float = 0  #: one feature of one pair by the defining kernel, or any other FMA
    float64_terms: float = 0
    memory_bytes: float = 0  #: read from or written to the card's memory, past its caches
    launches: float = 0  #: of our kernels and of CuPy's, and uploads
    waits: float = 0  #: the times that the host stands still until the card has caught up
    bus_bytes: float = 0
    host_seconds: float = 0  #: of work on the host, during which the card idles

    def __add__(self, other: "Work") -> "Work":
        return Work(*(value + getattr(other, name) for name, value in vars(self).items()))

    def __sub__(self, other: "Work") -> "Work":
        return self + other * -1

    def __mul__(self, factor: float) -> "Work":
        return Work(*(value * factor for value in vars(self).values()))


#: A job's stages by name. They run one after another, and each has its own bottleneck.
Stages = dict[str, Work]


def total(stages: Stages) -> Work:
    return sum(stages.values(), Work())


class Rates(NamedTuple):
    """What a card sustains in a second, under the names of `Work`."""

    name: str
    int8_products: float
    half_products: float
    float32_terms: float
    float64_terms: float
    memory_bytes: float
    bus_bytes: float
    launches: float = 1e5  #: Python takes about 10 µs to pack and issue one
    waits: float = 5e4  #: 20 µs to drain the card, fetch a few bytes and start it again

    def seconds(self, stages: Stages) -> float:
        """Within a stage, arithmetic, memory and launching overlap, and nothing else does."""
        return sum(map(self._stage_seconds, stages.values()))

    def _stage_seconds(self, work: Work) -> float:
        def time(*names: str) -> float:
            return sum(getattr(work, name) / getattr(self, name) for name in names)

        arithmetic = time("int8_products", "half_products", "float32_terms", "float64_terms")
        busy = max(arithmetic, time("memory_bytes"), time("launches"))
        return busy + time("waits", "bus_bytes") + work.host_seconds


# None of these is measured. Memory runs at 80% of its peak, and the bus at 80% of PCIe 4.0 x16,
# since staging in pinned memory is no faster. A term takes two instructions, at half their peak.
#: The SXM card. 16-bit products run at 280 TFLOP/s, which is 28% of the peak that needs ``wgmma``;
#: int8 has twice that peak. Its 3.35·10¹³ float32 FMAs a second are halved in float64.
H100 = Rates("H100", 2.8e14, 1.4e14, 8e12, 4e12, 2.7e12, 2.5e10)
#: ``mma.sync`` is this card's fastest instruction, so products run at 60% of the peaks of 660 TOP/s
#: and 165 TFLOP/s. Its 4.1·10¹³ float32 FMAs a second are 6.4·10¹¹ in float64, all used.
RTX_4090 = Rates("RTX 4090", 2e14, 5e13, 1e13, 3.2e11, 8e11, 2.5e10)


class Published(NamedTuple):
    """A peer's published or estimated time on an H100, and the rate that it is bound by."""

    seconds: float
    bound_by: str = "half_products"

    def on(self, card: Rates) -> float:
        return self.seconds * getattr(H100, self.bound_by) / getattr(card, self.bound_by)


class Row(NamedTuple):
    """One job. Its target is for an H100: a `ratio` to the peer, or `seconds`."""

    name: str
    count: Callable[[], Stages]
    peer: str = ""
    peer_cost: Published | Stages | None = None
    ratio: float | None = None
    seconds: float | None = None
    note: str = ""  #: what was run, and how its counts were scaled

    def peer_seconds(self, card: Rates) -> float | None:
        if isinstance(self.peer_cost, Published):
            return self.peer_cost.on(card)
        return card.seconds(self.peer_cost) if self.peer_cost else None

    def allowed_seconds(self) -> float | None:
        theirs = self.peer_seconds(H100)
        return theirs / self.ratio if theirs and self.ratio else self.seconds
