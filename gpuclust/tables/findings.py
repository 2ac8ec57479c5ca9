"""What was found, in the words that the terminal, the report and a notebook share."""

import math
from typing import NamedTuple

import numpy as np

from gpuclust.host.text import numbers, percent
from gpuclust.host.types import Float64s
from gpuclust.selection.cluster_stability import RELIABLE
from gpuclust.tables.fit_options import ONE_CLOUD
from gpuclust.tables.profiles import FEW_OBSERVED, Trait
from gpuclust.tables.result import Clustering
from gpuclust.tables.wording import listed

#: Of more clusters than this, the refits would take longer than the fit.
MOST_REFITTED = 100
#: A method without k would find other clusters in a small sample, so its refits grow with the rows.
MOST_REFITTED_ROWS = 20_000
#: The usual reading of compact clusters' mean silhouette, from the lowest score that earns it.
SEPARATIONS = (
    (0.7, "are well separated"),
    (0.5, "are fairly well separated"),
    (0.25, "touch or overlap, so rows near a border could belong to either side"),
    (-1.0, "overlap much, so many rows could as well belong to another"),
)


class Comparison(NamedTuple):
    """A trait as text: "high spend: 512 (overall 190)"."""

    is_high: bool
    side: str
    column: str
    value: str
    overall: str
    remark: str  #: empty, or how few values lie behind it


def compare(trait: Trait, size: int) -> Comparison:
    """By means, unless outliers pull those against most of the `size` members."""
    is_high = trait.lead > 0
    side = ("less", "more")[is_high] if trait.is_share else ("low", "high")[is_high]
    if trait.is_share:
        value, overall = percent(trait.mean), percent(trait.overall)
    elif trait.deviations * trait.lead > 0:
        gap = abs(trait.mean - trait.overall)
        value, overall = numbers([trait.mean, trait.overall], min(gap, gap / abs(trait.deviations)))
    else:
        medians = trait.median, trait.overall_median
        value, overall = numbers(medians, abs(medians[0] - medians[1]))
        value = f"median {value}"
    is_few = trait.observed < FEW_OBSERVED * size
    remark = f"known for only {trait.observed:,} of {size:,} rows" if is_few else ""
    return Comparison(is_high, side, trait.column, value, overall, remark)


def reach(result: Clustering, cluster: int) -> str:
    """How far a cluster of places spreads; empty for any other."""
    if not result.preparation.is_spherical:
        return ""
    distances = result.distances[result.labels == cluster]
    half, whole = numbers([float(np.median(distances)), float(distances.max())])
    return f"half of the rows lie within {half} km of the centre, and all within {whole} km"


def stabilities(result: Clustering, most: int = MOST_REFITTED) -> Float64s:
    """`Clustering.stability`, or NaN for one cluster, more than `most`, or too many rows."""
    if result.n_clusters > 1 and not _limit_passed(result, most):
        return result.stability
    return np.full(result.n_clusters, math.nan)


def _limit_passed(result: Clustering, most: int) -> str:
    if result.n_clusters > most:
        return f"{most} clusters"
    is_long = not result.options.method.needs_k and result.n_rows > MOST_REFITTED_ROWS
    return f"{MOST_REFITTED_ROWS:,} rows" * is_long


def is_unreliable(stability: float) -> bool:
    """By the figure as it is shown."""
    return round(stability, 2) < RELIABLE


def verdict(result: Clustering, has_groups: bool | None, most: int = MOST_REFITTED) -> list[str]:
    """How real the clusters are: whether they are natural, separate and stable."""
    if result.n_clusters <= 1:
        return []
    sentences = []
    if has_groups is False:
        sentences.append(ONE_CLOUD)
    elif result.silhouette is not None and not result.follows_shapes:
        words = next(words for least, words in SEPARATIONS if result.silhouette.score >= least)
        opening = "The rows are more than one continuous cloud. " if has_groups else ""
        sentences.append(f"{opening}The clusters {words}.")
    if limit := _limit_passed(result, most):
        return [*sentences, f"Stability is not measured here for more than {limit}."]
    return sentences + _stability_verdict(result.stability)


def _stability_verdict(stability: Float64s) -> list[str]:
    weak = [number for number, value in enumerate(stability) if is_unreliable(value)]
    unknown, refit = np.flatnonzero(np.isnan(stability)), "refitted to part of the rows"
    sentences = []
    if len(weak) == len(stability):
        sentences.append(f"Do not rely on any one of them: all change when {refit}.")
    elif weak:
        verb = "it changes" if len(weak) == 1 else "they change"
        sentences.append(f"Do not rely on {_clusters(weak)}: {verb} when {refit}.")
    elif len(unknown) < len(stability):
        sentences.append(f"Each cluster{' measured' * bool(len(unknown))} comes back when {refit}.")
    if len(unknown):
        sentences.append(f"Too small to measure stability: {_clusters(unknown.tolist())}.")
    return sentences


def _clusters(clusters: list[int]) -> str:
    return f"cluster{'s' * (len(clusters) > 1)} {listed(clusters)}"
