"""First centres for a soft fit, from k-means or from its seeding."""

import numpy as np

from gpuclust.host.types import Float64s
from gpuclust.kmeans import lloyd
from gpuclust.kmeans.fit import Settings, fit_kmeans
from gpuclust.kmeans.sample import draw_sample
from gpuclust.kmeans.seeding import seed_centres
from gpuclust.rows.base import Rows
from gpuclust.rows.checkpoint import Checkpoint

#: On public benchmark sets, searching for the best k-means solution gave more likely mixtures with
#: many components, and was no better than a single run with fewer than this.
LEAST_TO_SEARCH = 8


def first_centres(rows: Rows, k: int, method: str, run: int, checkpoint: Checkpoint) -> Float64s:
    """Return centres on the host, by "kmeans", "k-means++", or else as random rows.

    Only the first run's k-means searches for its best solution, since the search would lead every
    run to the same start.
    """
    rng = checkpoint.rng
    if method == "kmeans":
        settings = Settings(k, n_init="auto" if run == 0 and k >= LEAST_TO_SEARCH else 1)
        centres = fit_kmeans(rows, settings, rng, checkpoint.part(f"run {run}")).centres
        lloyd.release(rows)
    else:
        centres = seed_centres(draw_sample(rows, k, rng), k, method.split("_")[0], rng)
    return rows.backend.to_host(centres).astype(np.float64)
