"""A Lloyd iteration on sparse rows. No GPU peer takes them, so there is no target."""

from scipy import sparse

from bench import data
from bench.model import Row, Stages, Work, count_on_emulator
from gpuclust import KMeans

LIMBS = 2
LAUNCHES, WAITS = 12, 2  # of one iteration, CuPy's included; the emulator confirms them
MOVING = 0.1  # the share of the rows that change their cluster, in the mean over a fit
TERMS_PER_PAIR = 4.5  # an entry and a centre take nine float64 instructions, one of them an FMA
#: Assumed: the card's cache holds the commonest features' lines, which half of the entries read.
MISSES = 0.5
CHAIN_SECONDS = 2e-8  # for each value that a warp adds in order, or 128 that it passes over


def iteration(n_rows: int, n_features: int, n_entries: int, k: int) -> Stages:
    """Count an iteration in float64 in which every cluster changes."""
    cells, pairs = k * n_features, n_entries * k
    chain = CHAIN_SECONDS * (min(n_features, n_entries / 4) + n_features / 4)  # the fullest centre
    return {
        "pack": Work(memory_bytes=3 * 8 * cells, host_seconds=chain),
        "assign": Work(
            float64_terms=TERMS_PER_PAIR * pairs,
            memory_bytes=12 * n_entries + 28 * n_rows + 8 * MISSES * pairs,
        ),
        "move": Work(memory_bytes=2 * 32 * LIMBS * MOVING * n_entries, launches=LAUNCHES),
        "means": Work(memory_bytes=8 * (LIMBS + 4) * cells, waits=WAITS, host_seconds=2 * chain),
    }


def emulated_iteration(X: sparse.csr_array, k: int) -> Work:
    def fit(n_iterations: int) -> Work:
        model = KMeans(k, init=X[:k], max_iter=n_iterations, tol=0, device="cuda")
        return count_on_emulator(lambda _: model.fit(X))

    return fit(2) - fit(1)


def _glosses() -> Stages:
    X = data.glosses()
    return iteration(*X.shape, X.nnz, 100)


def rows() -> list[Row]:
    note = (
        "one iteration, counted from the shape. The card keeps no bounds. The sums that one warp "
        "makes in order leave the rest of the card idle, so they stand under host seconds"
    )
    million = lambda: iteration(10**6, 10**5, 5 * 10**7, 100)  # noqa: E731
    return [
        Row("Sparse Lloyd, glosses, k=100", _glosses, note=note),
        Row("Sparse Lloyd, 1M x 100,000, 50 terms a row, k=100", million, note="as for glosses"),
    ]
