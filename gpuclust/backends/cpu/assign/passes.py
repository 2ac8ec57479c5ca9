"""What every assigner shares: a pass over the rows that relabels them, and moves their sums."""

from abc import ABC, abstractmethod
from typing import Generic, TypeVar

import numpy as np

from gpuclust.backends.cpu.sums import Summation
from gpuclust.backends.families.assign import Problem
from gpuclust.host import workspace
from gpuclust.host.threads import Chunks, is_shared, parallel, round_up
from gpuclust.host.types import Floats, Indices

Buffers = TypeVar("Buffers")


class PassRunner(ABC, Generic[Buffers]):
    stretch = 32_768  #: rows whose state stays in cache from the bounds test to the sums

    def __init__(self, problem: Problem) -> None:
        points, weights, n_clusters, grid = problem
        self.points, n = points, len(points)
        self.labels = workspace.zeros(round_up(n, 16), np.int32)[:n]  # in whole vectors
        self._summation = Summation(points, weights, n_clusters, grid, running=True)
        self.sums = self._summation.table
        self._spare: list[tuple[Buffers, tuple[Floats, Indices]]] = []

    @abstractmethod
    def assign(self, centres: Floats) -> None:
        """Take note of the centres, and `run_pass`."""

    @abstractmethod
    def buffers(self) -> Buffers:
        """One thread's scratch."""

    @abstractmethod
    def relabel(self, start: int, stop: int, buffers: Buffers) -> None:
        """At most `stretch` rows. Threads may relabel others at once."""

    def run_pass(self, cost: float) -> None:
        """Bring `labels` and `sums` up to date, at about `cost` cycles a row."""
        self._alone = not is_shared(len(self.labels), cost)
        parallel(self._work, len(self.labels), cost)
        if workspace.current().is_limited:  # every shard would hold scratch for every thread
            self._spare.clear()

    def _work(self, chunks: Chunks) -> None:
        try:
            buffers = self._spare.pop()
        except IndexError:
            buffers = self.buffers(), self._summation.buffers()
        for start, stop in chunks:
            for first in range(start, stop, self.stretch):
                last = min(first + self.stretch, stop)
                self.relabel(first, last, buffers[0])
                self._summation.add(first, last, self.labels, buffers[1], self._alone)
        self._spare.append(buffers)
