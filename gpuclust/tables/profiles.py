"""Each cluster's figures in each column, and the traits that set it apart. Gaps do not count."""

import functools
import math
import re
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy import sparse

from gpuclust.host.types import NOISE, Float64s, Indices, Labels, Numbers
from gpuclust.tables.features import blocks
from gpuclust.tables.table import distinct_names

#: A mean this many standard deviations from the overall mean is a trait. So is this lead in rank,
#: which shows what a mean hides in a skewed column: members exceed other rows two times in three.
TRAIT_DEVIATIONS, TRAIT_LEAD = 0.5, 1 / 3
#: A column that was not clustered may differ by chance. Its lead must pass this (a share's, half of
#: it), and this multiple of sqrt(1/n + 1/m) for n members and m others: three standard errors.
LEAST_LEAD, CHANCE_LEAD = 0.2, 1.5
#: Ranks come from about this many rows, shared among the clusters, but this many of each at least.
RANKED_ROWS, LEAST_RANKED = 8000, 200
#: Of a wide table, a cluster's columns with the most unusual means are ranked.
RANKED_COLUMNS = 12
#: A figure that rests on less than this share of a cluster's rows is marked, and gives no name.
FEW_OBSERVED = 0.5
#: Columns with such a word in their name have no total that means anything.
NO_AMOUNT = re.compile(
    r"%|(?<![a-z])(pct|percent(age)?|rate|ratio|share|per|mean|average|avg|median|score|rating|rank"
    r"|age|lat|latitude|lon|lng|longitude)(?![a-z])",
    re.IGNORECASE,
)
#: Categories get about this many figures, one for each cluster, but this many are kept at least.
MOST_CELLS, LEAST_CATEGORIES = 4_000_000, 200
#: A spread below this share of the mean is the rounding error of a constant column's sum.
ROUNDING = 1e-12


class Trait(NamedTuple):
    """A column in which a cluster differs from the other rows, in its original units."""

    column: str
    mean: float
    overall: float
    deviations: float  #: (mean - overall) / the column's standard deviation
    lead: float  #: the chance that a member exceeds another row, less that of the reverse
    median: float
    overall_median: float
    observed: int  #: how many members have a value
    is_share: bool  #: the column holds only 0 and 1, so its means are shares

    @property
    def strengths(self) -> tuple[float, float]:
        """The lead and the mean, over their thresholds. A mean against the lead counts as 0."""
        deviations = abs(self.deviations) if self.deviations * self.lead > 0 else 0
        return abs(self.lead) / TRAIT_LEAD, deviations / TRAIT_DEVIATIONS


class Figures(NamedTuple):
    """A row for each cluster, and a column for each column or category."""

    counts: Float64s  #: of observed values
    weights: Float64s  #: of observed values
    sums: Float64s


class Profiles:
    """Figures of the columns of `frame`. A categorical column stands for one share a category.

    `levels` gives, for each column of 0 and 1 that is a category already, the column it came from.
    Noise counts among the other rows, and has the last row of figures, so that -1 finds it.
    """

    def __init__(
        self,
        frame: pd.DataFrame,
        labels: Labels,
        weights: Float64s | None = None,
        levels: Mapping[str, str] | None = None,
    ) -> None:
        self.has_noise, labels = bool(labels.min() == NOISE), noise_last(labels)
        self._labels, self._weights, self.sizes = labels, weights, np.bincount(labels)
        categories = frame.select_dtypes("category")
        numbers = frame.drop(columns=categories.columns) if categories.shape[1] else frame
        self._matrix, names = numbers.to_numpy(), list(numbers.columns)
        parts = [column_figures(self._matrix, labels, weights)]
        parents = [(levels or {}).get(name) for name in names]
        for name, column in categories.items():
            column = _commonest(column, max(MOST_CELLS // len(self.sizes), LEAST_CATEGORIES))
            names += [f"{name}={level}" for level in column.cat.categories]
            parents += [name] * len(column.cat.categories)
            parts.append(self._category_figures(column))
        self.names = pd.Index(names)
        self.is_level = np.array([parent is not None for parent in parents], bool)
        self.columns: dict[str, list[int]] = {}  #: the places in `names` of each original column
        for place, (name, parent) in enumerate(zip(names, parents, strict=True)):
            self.columns.setdefault(parent or name, []).append(place)
        self.counts, self._totals, self._sums = map(np.hstack, zip(*parts, strict=True))
        self.means = _ratio(self._sums, self._totals)
        self._grand_totals = self._totals.sum(axis=0)
        self.overall = _ratio(self._sums.sum(axis=0), self._grand_totals)
        self._ranked = functools.cache(self._rank)

    def frame(self, figures: Numbers) -> pd.DataFrame:
        index = [*range(len(figures) - 1), NOISE] if self.has_noise else None
        return pd.DataFrame(figures, index, self.names).rename_axis("cluster")

    def _category_figures(self, column: pd.Series) -> Figures:
        shape = len(self.sizes), len(column.cat.categories) + 1  # a gap's code is -1
        cells = self._labels.astype(np.int64) * shape[1] + column.cat.codes.to_numpy() + 1
        counts, sums = (
            np.bincount(cells, weights, math.prod(shape)).reshape(shape)[:, 1:]
            for weights in (None, self._weights)
        )
        each = np.ones(shape[1] - 1)
        return Figures(
            np.outer(counts.sum(axis=1), each), np.outer(sums.sum(axis=1), each), sums.astype(float)
        )

    @functools.cached_property
    def spreads(self) -> Float64s:
        """Each column's standard deviation."""
        n_numbers = self._matrix.shape[1]
        squares, shares = np.zeros(n_numbers), self.overall[n_numbers:]
        has_gaps = (self.counts[:, :n_numbers] < self.sizes[:, None]).any()
        for rows, block in blocks(self._matrix):
            block = block - self.overall[:n_numbers]
            block = np.nan_to_num(block, copy=False) if has_gaps else block
            weighted = block if self._weights is None else block * self._weights[rows, None]
            squares += np.einsum("ij,ij->j", weighted, block)
        variances = _ratio(squares, self._grand_totals[:n_numbers])
        spreads = np.sqrt(np.r_[variances, shares * (1 - shares)])
        return np.where(spreads > ROUNDING * abs(self.overall), spreads, 0)

    def is_share(self, column: int) -> bool:
        """Whether a column holds only 0 and 1. Its first rows usually settle that."""
        if self.is_level[column]:
            return True
        parts = self._matrix[:RANKED_ROWS, column], self._matrix[RANKED_ROWS:, column]
        return all(((part == 0) | (part == 1) | np.isnan(part)).all() for part in parts)

    @functools.cached_property
    def shares_of_total(self) -> pd.DataFrame:
        """Each cluster's share of the total of each amount: no rate, and never negative."""
        lowest = np.fmin.reduce(self._matrix, axis=0)
        amounts = [
            j
            for j in np.flatnonzero(lowest >= 0).tolist()
            if not (self.is_share(j) or NO_AMOUNT.search(self.names[j]))
        ]
        return (
            self.frame(_ratio(self._sums, self._sums.sum(axis=0))).iloc[:, amounts].dropna(axis=1)
        )

    def traits(self, cluster: int) -> list[Trait]:
        """The clustered columns that set a cluster apart, strongest first."""
        return [trait for _, trait in self._candidates(cluster) if max(trait.strengths) >= 1]

    def leanings(self, cluster: int) -> list[Trait]:
        """As `traits`, for columns that were not clustered: weaker ones, but beyond chance."""
        found = []
        for place, trait in self._candidates(cluster):
            n_others = self.counts[:, place].sum() - trait.observed
            chance = CHANCE_LEAD * math.sqrt(1 / trait.observed + 1 / n_others)
            if abs(trait.lead) >= max(LEAST_LEAD / (2 if trait.is_share else 1), chance):
                found.append(trait)
        return sorted(found, key=lambda trait: -abs(trait.lead))

    def _candidates(self, cluster: int) -> list[tuple[int, Trait]]:
        """Each with its place in `names`. A category counts only where it is commoner."""
        offsets = self.means[cluster] - self.overall
        deviations = offsets / np.where(self.spreads > 0, self.spreads, np.inf)
        own = self._totals[cluster]
        is_compared = (own > 0) & (own < self._grand_totals)
        is_telling = is_compared & (self.spreads > 0) & ((offsets > 0) | ~self.is_level)
        columns = np.flatnonzero(is_telling)
        columns = columns[np.argsort(-abs(deviations[columns]), kind="stable")[:RANKED_COLUMNS]]
        traits = []
        for j in columns:
            leads, medians, is_share = self._ranked(j)
            trait = Trait(
                self.names[j],
                mean=float(self.means[cluster, j]),
                overall=float(self.overall[j]),
                deviations=float(deviations[j]),
                lead=float(leads[cluster]),
                median=float(medians[cluster]),
                overall_median=float(medians[-1]),
                observed=int(self.counts[cluster, j]),
                is_share=is_share,
            )
            traits.append((int(j), trait))
        return sorted(traits, key=lambda pair: -sum(pair[1].strengths))

    @functools.cached_property
    def _sample(self) -> tuple[Indices, Float64s]:
        """Rows to rank, and the weight of the rows that each stands for."""
        most = max(RANKED_ROWS // len(self.sizes), LEAST_RANKED)
        rows, weights = np.arange(len(self._labels)), np.ones(len(self._labels))
        if len(rows) > RANKED_ROWS:
            chances = np.minimum(most / self.sizes, 1)
            draws = np.random.default_rng(0).random(len(self._labels), np.float32)
            rows = np.flatnonzero(draws < chances.astype(np.float32)[self._labels])
            weights = 1 / chances[self._labels[rows]]
        return rows, weights if self._weights is None else weights * self._weights[rows]

    def _rank(self, column: int) -> tuple[Float64s, Float64s, bool]:
        """Each cluster's lead; their medians, and last that of all rows; and `is_share`."""
        k = len(self.sizes)
        if self.is_share(column):
            means, totals = np.append(self.means[:, column], self.overall[column]), self._totals
            others = 1 - totals[:, column] / totals[:, column].sum()
            return _ratio(means[:k] - means[k], others), means.round(), True
        rows, weights = self._sample
        values = self._matrix[rows, column]
        order = np.argsort(values)[: np.count_nonzero(~np.isnan(values))]
        values, labels, weights = values[order], self._labels[rows[order]], weights[order]
        if not weights.sum():
            return np.zeros(k), np.full(k + 1, np.nan), False
        below = np.r_[0, np.cumsum(weights)] / weights.sum()
        ranks = sum(below[np.searchsorted(values, values, side)] for side in ("left", "right"))
        totals = np.bincount(labels, weights, k)
        mean_ranks = _ratio(np.bincount(labels, weights * ranks, k), totals)  # from 0 to 2
        leads = np.nan_to_num(_ratio(mean_ranks - 1, 1 - totals / totals.sum()))
        grouped = np.argsort(labels.astype(np.min_scalar_type(k)), kind="stable")
        middles = np.searchsorted(np.cumsum(weights[grouped]), np.cumsum(totals) - totals / 2)
        medians = np.where(totals > 0, values[grouped].take(middles, mode="clip"), np.nan)
        return leads.clip(-1, 1), np.append(medians, values[np.searchsorted(below[1:], 0.5)]), False


def noise_last(labels: Labels) -> Labels:
    """The labels with noise as one more group, after the clusters."""
    return np.where(labels == NOISE, labels.max() + 1, labels) if labels.min() == NOISE else labels


def _commonest(column: pd.Series, most: int) -> pd.Series:
    """The column with all but its `most` commonest categories as one."""
    if len(levels := column.cat.categories) <= most:
        return column
    codes = column.cat.codes.to_numpy()
    counts = np.bincount(codes + 1, minlength=len(levels) + 1)[1:]
    kept = np.sort(np.argsort(-counts, kind="stable")[:most])
    places = np.r_[np.full(len(levels), most), -1]
    places[kept] = np.arange(most)
    names = distinct_names([*levels[kept], "(a rare one)"])
    return pd.Series(pd.Categorical.from_codes(places[codes], names))


def column_figures(matrix: Numbers, labels: Labels, weights: Float64s | None = None) -> Figures:
    """The figures of the values that are not NaN."""
    k, width = labels.max() + 1, matrix.shape[1]
    counts = np.bincount(labels)[:, None] + np.zeros(width)
    totals, sums = np.bincount(labels, weights)[:, None] + np.zeros(width), np.zeros((k, width))
    for rows, block in blocks(matrix, k):
        shares = np.ones(len(block)) if weights is None else weights[rows]
        starts = np.arange(len(block) + 1, dtype=labels.dtype)
        members = sparse.csc_array((shares, labels[rows], starts), (k, len(block)))
        part = members @ block
        if np.isnan(part).any():
            gaps = np.isnan(block)
            np.subtract.at(counts, labels[rows], gaps)
            totals -= members @ gaps
            part = members @ np.where(gaps, 0, block)
        sums += part
    return Figures(counts, np.where(counts > 0, totals, 0), sums)


def _ratio(top: Numbers, bottom: Numbers) -> Float64s:
    """NaN where there is nothing to divide by."""
    return np.divide(top, np.where(bottom > 0, bottom, np.nan))
