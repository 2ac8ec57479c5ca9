"""The primitives of one area of `Backend`."""

from typing import Protocol

from gpuclust.backends.records import Array, Metric, Points


class ExtraSeam(Protocol):
    def paired_distances(
        self, points: Points, first: Array, second: Array, metric: Metric
    ) -> Array:
        """The distance from row ``first[i]`` to row ``second[i]``, for int64 row numbers."""

    def fold_rows(self, table: Array, sums: Array, largest: Array) -> None:
        """Add the rows of `table` to float64 `sums` in order, and raise `largest` to each."""

    def first_upset(self, table: Array, sums: Array, totals: Array, plan: Array) -> int:
        """The first step of a plan at which some column beats the planned one, or ``len(table)``.

        Row t of the float64 `plan` is (a, b, gain, column). With s a column's entry in `sums` plus
        its first t entries in `table`, its own gain is ``(total - s) · a - s · b``. A tie goes to
        the lower column.
        """
