"""First centres for a soft fit, from k-means or from its seeding."""

from collections.abc import Callable

import numpy as np

from gpuclust.kmeans import lloyd
from gpuclust.kmeans.fit import Settings, fit_kmeans
from gpuclust.kmeans.sample import draw_sample
from gpuclust.kmeans.seeding import kmeans_plus_plus, random_rows, trial_count
from gpuclust.rows.base import Rows
from gpuclust.rows.checkpoint import Checkpoint

#: On public benchmark sets, searching for the best k-means solution gave more likely mixtures with
#: many components, and was no better than a single run with fewer than this.
LEAST_TO_SEARCH = 8


def first_centres(
    rows: Rows,
    k: int,
    method: str,
    run: int,
    rng: np.random.Generator,
    progress: Callable[[str, float, float], None],
    checkpoint: Checkpoint,
) -> np.ndarray:
    """Float64 centres on the host, by "kmeans", "k-means++", or else as random rows.

    Only the first run's k-means searches for its best solution, since the search would lead every
    run to the same start.
    """
    if method == "kmeans":
        settings = Settings(k, n_init="auto" if run == 0 and k >= LEAST_TO_SEARCH else 1)
        centres = fit_kmeans(rows, settings, rng, checkpoint.part(f"run {run}")).centres
        lloyd.release(rows)
    elif method == "k-means++":
        centres = kmeans_plus_plus(draw_sample(rows, k, rng), k, rng, trial_count(k))
    else:
        centres = random_rows(draw_sample(rows, k, rng), k, rng)
    return rows.backend.to_host(centres).astype(np.float64)
