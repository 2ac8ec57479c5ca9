"""First centres for a soft fit: from k-means, in a metric that suits the data, or its seeding."""

from collections.abc import Iterator

import numpy as np
from scipy.linalg import lapack

from gpuclust.backends.lapack import one_blas_thread
from gpuclust.backends.records import FLOAT32, FLOAT64
from gpuclust.host.types import Float64s
from gpuclust.kmeans import lloyd
from gpuclust.kmeans.fit import Settings, fit_kmeans
from gpuclust.kmeans.sample import draw_sample
from gpuclust.kmeans.seeding import seed_centres
from gpuclust.mixture import m_step
from gpuclust.mixture.components import Components, nearest_of
from gpuclust.mixture.sample import Sample
from gpuclust.rows.base import Rows
from gpuclust.rows.checkpoint import Checkpoint

#: On public benchmark sets, searching for the best k-means solution gave more likely mixtures with
#: many components, and was no better than a single run with fewer than this.
LEAST_TO_SEARCH = 8
#: With more features than this, which pairs of rows are close says little about their groups.
MOST_FEATURES = 16
MOST_PAIRS = 2**15  #: of rows, for the estimate of the covariance within groups
#: Round by round, the pairs that count as close, as a share of those that lie within a group. The
#: closest few find the groups' thin directions, and the later rounds their long ones.
CLOSE_SHARES = (0.03, 0.03, 0.04, 0.05, 0.06, 0.08, 0.1, 0.12, 0.15, 0.2, 0.25, 0.3, 0.4, 0.5, 0.65)
#: In spreads. A row beyond it is moved there, so that its square stays finite.
FARTHEST = {FLOAT32: 1e15, FLOAT64: 1e140}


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


def candidate_partitions(
    sample: Sample, spreads: Float64s, k: int, kind: str, run: int, rng: np.random.Generator
) -> Iterator[Components]:
    """Yield k-means partitions of a sample, as components that take the rows nearest to them.

    The first measures each column in its spread. That cuts long parallel groups across, so the
    second measures by the covariance within groups, which makes them round, and easy to find
    without a search.
    """
    d, origin = len(spreads), np.median(sample.X, axis=0)
    if kind == "spherical":  # the model itself gives all columns one unit
        spreads = np.full(d, spreads.max())
    reach = FARTHEST[sample.dtype] * spreads
    Z = np.clip(sample.X - origin, -reach, reach) / spreads

    def centres_of(scaled: Float64s, run: int) -> Float64s:
        return first_centres(sample._replace(X=scaled).rows(), k, "kmeans", run, Checkpoint(rng))

    yield nearest_of(origin + centres_of(Z, run) * spreads, 1 / spreads)
    if kind == "spherical" or not 1 < d <= MOST_FEATURES or len(Z) < 4 * k * d:
        return
    factor = _within_groups(Z, k, m_step.is_dense(kind), rng)
    if m_step.is_dense(kind):
        with one_blas_thread():
            centres = origin + centres_of(Z @ factor, run + 1) @ lapack.dtrtri(factor)[0] * spreads
        yield nearest_of(centres, factors=factor / spreads[:, None])
    else:
        scales = factor / spreads
        yield nearest_of(origin + centres_of(Z * factor, run + 1) / scales, scales)


def _within_groups(Z: Float64s, k: int, is_dense: bool, rng: np.random.Generator) -> Float64s:
    """Return the factor of the precision within groups, up to a constant, without knowing them.

    This is the method of Art, Gnanadesikan and Kettenring. One pair of rows in k shares a group,
    and the closest pairs are taken to do so. Their differences give a covariance, and that gives a
    better idea of which pairs are closest.
    """
    d = Z.shape[1]
    first, second = rng.integers(len(Z), size=(2, min(256 * k * max(d, 4), MOST_PAIRS)))
    whitened = differences = (Z.take(first, 0) - Z.take(second, 0))[first != second].T.copy()
    with one_blas_thread():
        for share in CLOSE_SHARES:
            squares = np.square(whitened).sum(axis=0)
            n_close = max(int(share * len(squares) / k), 8 * d)
            close = differences.compress(squares <= np.partition(squares, n_close)[n_close], axis=1)
            # The ridge keeps a column whose close pairs are all equal from outweighing the others.
            variances = np.square(close).mean(axis=1)
            ridge = 1e-6 * variances.max() or 1.0
            if is_dense:
                covariance = close @ close.T / close.shape[1] + ridge * np.eye(d)
                factor = m_step.factor_covariances(covariance[None])[0]
                whitened = factor.T @ differences
            else:
                factor = 1 / np.sqrt(variances + ridge)
                whitened = factor[:, None] * differences
    return factor / np.abs(factor).max()
