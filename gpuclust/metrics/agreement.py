"""How far two labellings agree: by the pairs of rows they share, or by their information.

Counts and sums are exact, and each score is rounded once at the end. So renaming labels never
changes a score, and labellings that agree score exactly 1. Every score leaves out the rows whose
predicted label is `ignore_label`, such as -1 for noise.
"""

import math
from collections.abc import Callable, Hashable
from fractions import Fraction
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from gpuclust.backends import cpu_backend
from gpuclust.estimator import check_number, check_option
from gpuclust.graphs.sparse import Matrix
from gpuclust.host.types import Int64s
from gpuclust.metrics.chance import expected_mutual_info
from gpuclust.metrics.contingency import Contingency, Side, count_labels, given_contingency


class _Pairs(NamedTuple):
    """Ordered pairs of distinct rows, by which labellings put the two together."""

    neither: int
    pred_only: int
    true_only: int
    both: int


def _pairs(
    labels_true: ArrayLike, labels_pred: ArrayLike, device: str, ignore_label: Hashable
) -> _Pairs:
    table = count_labels(labels_true, labels_pred, device, ignore_label)
    n = table.n_rows

    def together(sizes: Int64s) -> int:
        sizes = sizes if n * n < 2**63 else sizes.astype(object)
        return int(np.dot(sizes, sizes)) - n

    both, true, pred = map(together, (table.counts, table.true.sizes, table.pred.sizes))
    return _Pairs(n * (n - 1) - true - pred + both, pred - both, true - both, both)


def pair_confusion_matrix(
    labels_true: ArrayLike,
    labels_pred: ArrayLike,
    *,
    ignore_label: Hashable = None,
    device: str = "auto",
) -> Int64s:
    """Ordered pairs of rows: apart or together in the truth (down) and the prediction (across).

    >>> pair_confusion_matrix([0, 0, 1, 1], [0, 0, 1, 2])
    array([[8, 0],
           [2, 2]])
    """
    return np.array(_pairs(labels_true, labels_pred, device, ignore_label), np.int64).reshape(2, 2)


def rand_score(
    labels_true: ArrayLike,
    labels_pred: ArrayLike,
    *,
    ignore_label: Hashable = None,
    device: str = "auto",
) -> float:
    """The share of pairs of rows on which two labellings agree, from 0 to 1.

    >>> rand_score([0, 0, 1, 1], ["a", "a", "b", "c"])
    0.8333333333333334
    """
    pairs = _pairs(labels_true, labels_pred, device, ignore_label)
    return (pairs.neither + pairs.both) / sum(pairs) if sum(pairs) else 1.0


def adjusted_rand_score(
    labels_true: ArrayLike,
    labels_pred: ArrayLike,
    *,
    ignore_label: Hashable = None,
    device: str = "auto",
) -> float:
    """Hubert and Arabie's index: 1 for equal partitions, about 0 by chance, and at least -0.5.

    >>> adjusted_rand_score([0, 0, 1, 1], [0, 1, 0, 1])
    -0.5
    """
    neither, pred, true, both = _pairs(labels_true, labels_pred, device, ignore_label)
    if pred == true == 0:
        return 1.0
    spread = (both + true) * (true + neither) + (both + pred) * (pred + neither)
    return 2 * (both * neither - true * pred) / spread


def fowlkes_mallows_score(
    labels_true: ArrayLike,
    labels_pred: ArrayLike,
    *,
    ignore_label: Hashable = None,
    device: str = "auto",
) -> float:
    """The geometric mean of precision and recall, over the pairs of rows that share a label.

    As in scikit-learn, it is 0 if no pair shares a label in both labellings.

    >>> fowlkes_mallows_score([0, 0, 0, 0], [0, 0, 0, 1])
    0.7071067811865476
    """
    _, pred, true, both = _pairs(labels_true, labels_pred, device, ignore_label)
    return math.sqrt(both * both / ((both + pred) * (both + true))) if both else 0.0


class _Entropies(NamedTuple):
    """In nats."""

    true: Fraction
    pred: Fraction
    true_given_pred: Fraction
    pred_given_true: Fraction

    @property
    def shared(self) -> Fraction:
        """The mutual information. Its two forms differ by rounding; their mean is symmetric."""
        both = self.true - self.true_given_pred + self.pred - self.pred_given_true
        return min(max(both / 2, Fraction(0)), self.true, self.pred)


def _entropies(table: Contingency) -> _Entropies:
    host, n = cpu_backend(), table.n_rows
    if not n:
        return _Entropies(*[Fraction(0)] * 4)

    def entropy(counts: Int64s, out_of: Int64s | int) -> Fraction:
        weights = counts.astype(np.float64)
        return host.exact_total(host.elementary("log", out_of / weights), weights) / n

    def given(side: Side) -> Fraction:
        return entropy(table.counts, side.sizes[side.cells])

    true, pred = table.true, table.pred
    return _Entropies(entropy(true.sizes, n), entropy(pred.sizes, n), given(pred), given(true))


def _explained(left: Fraction, whole: Fraction) -> Fraction:
    return 1 - min(left, whole) / whole if whole else Fraction(1)


def homogeneity_completeness_v_measure(
    labels_true: ArrayLike,
    labels_pred: ArrayLike,
    *,
    beta: float = 1.0,
    ignore_label: Hashable = None,
    device: str = "auto",
) -> tuple[float, float, float]:
    """The three scores from one count. A `beta` above 1 gives completeness more weight.

    >>> homogeneity_completeness_v_measure([0, 0, 1, 1], [0, 0, 0, 0])
    (0.0, 1.0, 0.0)
    """
    weight = Fraction(check_number("beta", beta))
    found = _entropies(count_labels(labels_true, labels_pred, device, ignore_label))
    homogeneity = _explained(found.true_given_pred, found.true)
    completeness = _explained(found.pred_given_true, found.pred)
    total = weight * homogeneity + completeness
    v_measure = (1 + weight) * homogeneity * completeness / total if total else 0
    return float(homogeneity), float(completeness), float(v_measure)


def homogeneity_score(
    labels_true: ArrayLike,
    labels_pred: ArrayLike,
    *,
    ignore_label: Hashable = None,
    device: str = "auto",
) -> float:
    """``1 - H(class | cluster) / H(class)``: 1 if no cluster mixes classes."""
    return homogeneity_completeness_v_measure(
        labels_true, labels_pred, ignore_label=ignore_label, device=device
    )[0]


def completeness_score(
    labels_true: ArrayLike,
    labels_pred: ArrayLike,
    *,
    ignore_label: Hashable = None,
    device: str = "auto",
) -> float:
    """``1 - H(cluster | class) / H(cluster)``: 1 if no class is split."""
    return homogeneity_completeness_v_measure(
        labels_true, labels_pred, ignore_label=ignore_label, device=device
    )[1]


def v_measure_score(
    labels_true: ArrayLike,
    labels_pred: ArrayLike,
    *,
    beta: float = 1.0,
    ignore_label: Hashable = None,
    device: str = "auto",
) -> float:
    """The harmonic mean of homogeneity and completeness."""
    return homogeneity_completeness_v_measure(
        labels_true, labels_pred, beta=beta, ignore_label=ignore_label, device=device
    )[2]


def mutual_info_score(
    labels_true: ArrayLike | None,
    labels_pred: ArrayLike | None,
    *,
    contingency: Matrix | None = None,
    ignore_label: Hashable = None,
    device: str = "auto",
) -> float:
    """What one labelling tells of the other, in nats.

    If their `contingency_matrix` is given as `contingency`, the labels are not read.
    """
    if contingency is not None:
        if ignore_label is not None:
            raise ValueError("ignore_label needs the labels, which a contingency table lacks")
        return float(_entropies(given_contingency(contingency)).shared)
    if labels_true is None or labels_pred is None:
        raise ValueError("mutual_info_score needs two labellings, or their contingency table")
    return float(_entropies(count_labels(labels_true, labels_pred, device, ignore_label)).shared)


_AVERAGES: dict[str, Callable[[Fraction, Fraction], Fraction | float]] = {
    "min": min,
    "geometric": lambda a, b: a if a == b else math.sqrt(a * b),
    "arithmetic": lambda a, b: (a + b) / 2,
    "max": max,
}


def normalized_mutual_info_score(
    labels_true: ArrayLike,
    labels_pred: ArrayLike,
    *,
    average_method: str = "arithmetic",
    ignore_label: Hashable = None,
    device: str = "auto",
) -> float:
    """Mutual information over the min, geometric, arithmetic or max mean of the two entropies.

    >>> normalized_mutual_info_score([0, 0, 1, 1], ["b", "b", "a", "a"])
    1.0
    """
    average = _AVERAGES[check_option("average_method", average_method, _AVERAGES)]
    found = _entropies(count_labels(labels_true, labels_pred, device, ignore_label))
    if found.true == found.pred == 0:  # neither splits the rows, so they agree
        return 1.0
    return float(found.shared and found.shared / average(found.true, found.pred))


def adjusted_mutual_info_score(
    labels_true: ArrayLike,
    labels_pred: ArrayLike,
    *,
    average_method: str = "arithmetic",
    ignore_label: Hashable = None,
    device: str = "auto",
) -> float:
    """Normalised mutual information, less what chance gives: 1 if equal, about 0 if unrelated.

    >>> round(adjusted_mutual_info_score([0, 0, 1, 1], [0, 1, 0, 1]), 12)
    -0.5
    """
    average = _AVERAGES[check_option("average_method", average_method, _AVERAGES)]
    table = count_labels(labels_true, labels_pred, device, ignore_label)
    n_labels = len(table.true.sizes), len(table.pred.sizes)
    if min(n_labels) == len(table.counts):
        return 1.0
    if min(n_labels) == 1 or max(n_labels) == table.n_rows:  # every shuffle shares as much
        return 0.0
    found, chance = _entropies(table), expected_mutual_info(table.true.sizes, table.pred.sizes)
    return float((found.shared - chance) / (Fraction(average(found.true, found.pred)) - chance))
