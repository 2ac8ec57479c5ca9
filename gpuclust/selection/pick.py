"""From a sweep's scores to its pick, and to what the reader should know about it."""

import numpy as np

from gpuclust.selection.gap import TOLERANCE, log_inertias
from gpuclust.selection.result import Sweep


def conclude(
    method: str,
    criterion: str,
    counts: list[int],
    scores: dict[str, np.ndarray],
    has_clusters: bool,
    sizes: tuple[int, int, int],
) -> Sweep:
    """`sizes` counts the rows given, clustered and scored."""
    ks = np.array(counts)
    elbow = _elbow(ks, scores["inertia"]) if "inertia" in scores else None
    above_one = _best_above_one(criterion, ks, scores, elbow)
    best = 1 if above_one is None or (counts[0] == 1 and not has_clusters) else above_one
    notes = _sampling_notes(*sizes)
    if not has_clusters and above_one is not None:
        notes.append(f"No clusters stand out from noise; the best k above 1 is {above_one}.")
    elif best == counts[-1] and len(counts) > 1:
        notes.append(f"{best} is the largest k tried, so a larger one may be better.")
    return Sweep(method, criterion, ks, scores, best, above_one, elbow, *sizes, tuple(notes))


def _best_above_one(
    criterion: str, ks: np.ndarray, scores: dict[str, np.ndarray], elbow: int | None
) -> int | None:
    """Ties, and scores that are undefined throughout, go to the smallest k."""
    if ks[-1] == 1:
        return None
    if criterion == "elbow":
        return elbow or int(ks[ks > 1][0])
    merits = -scores["bic"] if criterion == "bic" else scores[criterion]
    merits = np.where(np.isnan(merits) | (ks == 1), -np.inf, merits)
    slack = max(TOLERANCE, scores["gap_error"][merits.argmax()]) if criterion == "gap" else 0
    return int(ks[(merits >= merits.max() - slack) & (ks > 1)][0])


def _elbow(ks: np.ndarray, inertias: np.ndarray) -> int | None:
    """The k farthest below the chord of the log inertia, where small clusters count as well."""
    if len(ks) < 3:
        return None
    logs = log_inertias(inertias)
    depths = (logs[0] + (logs[-1] - logs[0]) * (ks - ks[0]) / (ks[-1] - ks[0]) - logs)[1:-1]
    return int(ks[1 + depths.argmax()]) if depths.max() > 0 else None


def _sampling_notes(n_rows: int, n_fitted: int, n_scored: int) -> list[str]:
    notes = []
    if n_fitted < n_rows:
        notes.append(f"Clustered a seeded sample of {n_fitted:,} of the {n_rows:,} rows.")
    if n_scored < n_fitted:
        notes.append(
            f"The silhouette and the gap come from a seeded sample of {n_scored:,} of the "
            f"{n_rows:,} rows."
        )
    return notes
