"""The mutual information that two labellings with given cluster sizes share by chance."""

from fractions import Fraction

import numpy as np

from gpuclust.backends import cpu_backend
from gpuclust.host.jit import kernel
from gpuclust.host.threads import parallel_for
from gpuclust.host.types import Float64s, Int64s

#: Of the likeliest overlap's probability. The tails beyond fall faster than a geometric series.
NEGLIGIBLE = 2.0**-70


def expected_mutual_info(first_sizes: Int64s, second_sizes: Int64s) -> Fraction:
    """Return the mean mutual information, in nats, over all shuffles of one labelling.

    A cell's term depends only on the sizes of its two clusters. Among n rows there are fewer than
    sqrt(2n) distinct sizes, so the time is at most about linear in the rows.
    """
    host, n = cpu_backend(), int(first_sizes.sum())
    (a, a_repeats), (b, b_repeats) = (
        np.unique(sizes, return_counts=True) for sizes in (first_sizes, second_sizes)
    )
    smaller, larger = np.minimum.outer(a, b).ravel(), np.maximum.outer(a, b).ravel()
    log_counts = host.elementary("log", np.maximum(np.arange(smaller.max() + 1.0), 1))
    log_means, terms = host.elementary("log", smaller / n * larger), np.empty(len(smaller))
    parallel_for(_cell_terms, len(terms), 2000, smaller, larger, n, log_counts, log_means, terms)
    return host.exact_total(terms, np.outer(a_repeats, b_repeats).ravel().astype(np.float64)) / n


@kernel
def _cell_terms(
    start: int,
    stop: int,
    smaller: Int64s,
    larger: Int64s,
    n: int,
    log_counts: Float64s,
    log_means: Float64s,
    out: Float64s,
) -> None:
    """For clusters of a and b rows, write the mean of ``c · log(c n / a b)`` over their overlap c.

    The overlap is hypergeometric. Its probabilities come from their ratios, outward from the mode,
    which keeps the digits that differences of log-factorials would lose.
    """
    for cell in range(start, stop):
        a, b = float(smaller[cell]), float(larger[cell])
        mode = min(max(int((a + 1) * (b + 1) / (n + 2)), int(a + b - n)), int(a))
        mass, total = 1.0, mode * (log_counts[mode] - log_means[cell])
        for step in 1, -1:
            c, weight = mode, 1.0
            while True:
                if step > 0:
                    weight *= (a - c) * (b - c) / ((c + 1) * (n - a - b + c + 1))
                else:
                    weight *= c * (n - a - b + c) / ((a - c + 1) * (b - c + 1))
                if weight < NEGLIGIBLE:  # it is zero past either end of the possible overlaps
                    break
                c += step
                mass, total = mass + weight, total + weight * c * (log_counts[c] - log_means[cell])
        out[cell] = total / mass
