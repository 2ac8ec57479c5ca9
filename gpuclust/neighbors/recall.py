"""The share of true neighbours that a search must find, and the share that it found."""

from numbers import Real

from gpuclust.backends.neighbors import Neighbors

#: What ``recall="auto"`` asks for, and the number of rows up to which it is exact.
AUTO_RECALL, AUTO_EXACT_ROWS = 0.95, 20_000


class MeasuredNeighbors(Neighbors):
    """``distances, indices``, with the share of true neighbours among them as `recall`."""

    recall: float = 1.0

    @classmethod
    def of(cls, found: Neighbors, recall: float = 1.0) -> "MeasuredNeighbors":
        measured = cls(*found)
        measured.recall = recall
        return measured


def required_recall(recall: float | str | None, n_rows: int) -> float:
    """Check a user's `recall`, and return the share that it asks for. 1 is the exact search."""
    if recall is None:
        return 1.0
    if isinstance(recall, str) and recall == "auto":
        return 1.0 if n_rows <= AUTO_EXACT_ROWS else AUTO_RECALL
    if isinstance(recall, bool) or not (isinstance(recall, Real) and 0 < float(recall) <= 1):
        raise ValueError(f"recall must be above 0 and at most 1, None or 'auto', not {recall!r}")
    return float(recall)
