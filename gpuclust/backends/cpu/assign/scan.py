"""Comparing rows with every centre, for their labels and bounds."""

from typing import NamedTuple

from gpuclust.backends.bounds import margins
from gpuclust.backends.cpu.nearest import row_cost, scan_centres, tile_buffer
from gpuclust.backends.cpu.read import source_of
from gpuclust.backends.records import Points
from gpuclust.host.types import Floats, Indices, Labels


class Labelling(NamedTuple):
    """By row. The bounds are empty where only labels are wanted."""

    labels: Labels
    upper: Floats  #: on the distance to the row's centre
    lower: Floats  #: on the distance to every other


class Scan:
    """By the defining kernel alone."""

    def __init__(self, points: Points, n_clusters: int) -> None:
        self.points, self.source = points, source_of(points)
        self.margins = margins(points.dtype, points.n_features)
        self.cost = self.row_cost(points, n_clusters)

    @staticmethod
    def row_cost(points: Points, n_clusters: int) -> float:
        """In cycles."""
        return row_cost(points, n_clusters)

    def set_centres(self, centres: Floats) -> None:
        self.centres = centres

    def buffer(self) -> Floats:
        """One thread's scratch."""
        return tile_buffer(self.points)

    def run(self, start: int, stop: int, listed: Indices, buffer: Floats, out: Labelling) -> None:
        """Label rows `start` to `stop`, or rows ``listed[start:stop]`` if there is a list."""
        scan_centres(start, stop, listed, self.source, self.centres, self.margins, buffer, *out)
