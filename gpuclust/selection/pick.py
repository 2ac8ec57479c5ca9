"""From a sweep's scores to its pick, and to the values of k that are worth trying next."""

import numpy as np

from gpuclust.host.types import Float64s, Int64s
from gpuclust.selection.gap import FEW, TOLERANCE, log_inertias

Scores = dict[str, Float64s]

#: A k is nearly as stable as the best if its adjusted Rand index is within the first of these, plus
#: the second over the number of rows: half of a few rows may miss a group by chance.
NEARLY_AS_STABLE, CHANCE_ROWS = 0.04, 2
MOST_TRIED_IN_FULL = 30  #: a longer list of k is searched coarsely, then finely
COARSE_RATIO = 1.25  #: between one k of the coarse search and the next


def best_above_one(criterion: str, ks: Int64s, scores: Scores, n_rows: int) -> int | None:
    """Return the pick among the k above 1. Ties, and undefined scores, go to the smallest k.

    Stable partitions are often nested, so the gap chooses among those that are nearly the best.
    """
    if ks[-1] == 1:
        return None
    if criterion == "elbow":
        return elbow(ks, scores) or int(ks[ks > 1][0])
    allowed = ks > 1
    if criterion == "stability":
        if not np.isnan(stability := scores["stability"]).all():
            allowed = stability >= np.nanmax(stability) - NEARLY_AS_STABLE - CHANCE_ROWS / n_rows
        criterion = "gap"
    merits = -scores["bic"] if criterion == "bic" else scores[criterion]
    merits = np.where(allowed & ~np.isnan(merits), merits, -np.inf)
    slack = max(TOLERANCE, scores["gap_error"][merits.argmax()]) if criterion == "gap" else 0
    return int(ks[allowed & (merits >= merits.max() - slack)][0])


def best_cut(ks: Int64s, scores: Scores, n_rows: int) -> int | None:
    """Return the pick for one cloud. Any many parts are about as stable, so only a few count."""
    few = ks <= max(FEW, ks[ks > 1][0])
    kept = {name: column[few] for name, column in scores.items()}
    return best_above_one("stability", ks[few], kept, n_rows)


def elbow(ks: Int64s, scores: Scores) -> int | None:
    """Return the k farthest below the chord of the log inertia, where small clusters count too."""
    if len(ks) < 3 or "inertia" not in scores:
        return None
    logs = log_inertias(scores["inertia"])
    depths = (logs[0] + (logs[-1] - logs[0]) * (ks - ks[0]) / (ks[-1] - ks[0]) - logs)[1:-1]
    return int(ks[1 + depths.argmax()]) if depths.max() > 0 else None


def coarse(counts: list[int]) -> list[int]:
    """Return the k to try first. The grid starts from below, so a higher limit only extends it."""
    if len(counts) <= MOST_TRIED_IN_FULL:
        return counts
    grid = counts[:1]
    for k in counts[1:]:
        if k <= FEW or k >= COARSE_RATIO * grid[-1] or k == counts[-1]:
            grid.append(k)
    return grid


def finer(counts: list[int], criterion: str, ks: Int64s, scores: Scores, n_rows: int) -> list[int]:
    """Return the middles of the untried stretches on either side of the pick.

    The peak of stability is narrow and may lie between tried values, so the gap's pick leads too.
    """
    criteria = [criterion, "gap"] if criterion == "stability" else [criterion]
    tried, found = [0, *ks.tolist(), counts[-1] + 1], set()
    for best in filter(None, (best_above_one(each, ks, scores, n_rows) for each in criteria)):
        at = tried.index(best)
        for low, high in (tried[at - 1], best), (best, tried[at + 1]):
            if between := [k for k in counts if low < k < high]:
                found.add(between[len(between) // 2])
    return sorted(found)
