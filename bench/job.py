"""What a benchmark is made of."""

from collections.abc import Callable
from typing import Any, NamedTuple

OURS = "gpuclust"

#: Takes the job's data and returns the call to time. Imports and uploads belong outside that call.
Contestant = Callable[[Any], Callable[[], Any]]


class Job(NamedTuple):
    name: str
    data: Callable[[], Any]
    contestants: dict[str, Contestant]  #: `OURS` and its peers; mark inexact ones in their names
    #: One number from the data and a result, such as the inertia, computed without gpuclust.
    quality: Callable[[Any, Any], float]
    target: float | None = None  #: the fastest peer's time over ours
    #: Whether our quality is acceptable beside a peer's.
    agrees: Callable[[float, float], bool] = lambda ours, peer: abs(ours - peer) <= 1e-3 * abs(peer)
    memory_target: float | None = None  #: our process's peak, in GB
    seconds_target: float | None = None
    growth_target: float | None = None  #: our time over the peer's, where that is a smaller run
    #: The peak in GB, from a result, where the work is done in another process than the caller's.
    peak_gb: Callable[[Any], float] | None = None
