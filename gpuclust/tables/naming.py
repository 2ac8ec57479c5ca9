"""Short names for clusters, such as "high spend, high visits" or "refund, card, charge"."""

from collections import Counter
from collections.abc import Sequence
from typing import TYPE_CHECKING

from gpuclust.host.text import numbers, percent, shorten
from gpuclust.host.types import Integers
from gpuclust.tables.centres import members_of
from gpuclust.tables.choices import MOST_TELLING_PLACES
from gpuclust.tables.places import place_name
from gpuclust.tables.profiles import FEW_OBSERVED, Trait
from gpuclust.tables.topics import topic_name

if TYPE_CHECKING:
    from gpuclust.tables.result import Clustering

#: A name has one trait if two would pass this length. A column's name is cut at twice it.
NAME_LETTERS = 60
#: A category or a flag gives a name if it holds for this share of the members.
MOST_MEMBERS = 2 / 3
#: A mean this many standard deviations from the overall mean is "very" high or low.
VERY_DEVIATIONS = 2


def cluster_names(result: "Clustering") -> list[str]:
    """Distinct names, from whatever says most about the features that were clustered."""
    plan, clusters = result.preparation, range(result.n_clusters)
    if result.sizes.tolist() == [len(result.labels)] and result.metric != "precomputed":
        return ["all rows"]
    if plan.is_spherical and result.centres is not None:
        return _told_apart(
            [f"around {place_name(centre)}" for centre in result.centres[: len(clusters)]]
        )
    is_wide = plan.has_words or plan.embeddings or plan.width > MOST_TELLING_PLACES
    if result.has_words and (is_wide or plan.matrix_width):
        return _told_apart([topic_name(result.words(n)) or "no particular words" for n in clusters])
    if plan.embeddings or not len(result.clustered.names):
        middles = [rows[result.distances[rows].argmin()] for rows in members_of(result.labels)]
        return _told_apart([f"around {shorten(name)}" for name in result.names(middles)])
    return name_clusters([result.clustered.traits(n) for n in clusters], result.sizes)


def name_clusters(traits: Sequence[list[Trait]], sizes: Integers) -> list[str]:
    """Distinct names, from each cluster's traits, strongest first."""
    usable = [
        [trait for trait in own if trait.observed >= FEW_OBSERVED * size and _phrase(trait)]
        for own, size in zip(traits, sizes, strict=True)
    ]
    choices = [
        _choices(own) if own else ["mixed" if found else "near average"]
        for found, own in zip(traits, usable, strict=True)
    ]
    names = [own[0] for own in choices]
    for step in 1, 2:
        uses = Counter(frozenset(name.split(", ")) for name in names)
        names = [
            own[min(step, len(own) - 1)] if uses[frozenset(name.split(", "))] > 1 else name
            for name, own in zip(names, choices, strict=True)
        ]
    return _told_apart(names)


def _told_apart(names: list[str]) -> list[str]:
    """Number the repeats among `names`, in place."""
    seen = Counter[str]()
    for number, name in enumerate(list(names)):
        seen[name] += 1
        names[number] += f" ({seen[name]})" if seen[name] > 1 else ""
    return names


def _choices(traits: list[Trait]) -> list[str]:
    """The plain name; then, should another cluster share it, a longer one and one with a figure."""
    phrases, first = [_phrase(trait) for trait in traits[:3]], traits[0]
    length = 2 if len(", ".join(phrases[:2])) <= NAME_LETTERS else 1
    figure = percent(first.mean) if first.is_share else numbers([first.median])[0]
    with_figure = [f"{phrases[0]} (about {figure})", *phrases[1:length]]
    return [", ".join(parts) for parts in (phrases[:length], phrases[: length + 1], with_figure)]


def _phrase(trait: Trait) -> str:
    """Empty for a share that is unusual, but is not true of most members."""
    column, is_high = shorten(trait.column, 2 * NAME_LETTERS), trait.lead > 0
    if trait.is_share:
        if (trait.mean if is_high else 1 - trait.mean) < MOST_MEMBERS:
            return ""
        return column if is_high else f"not {column}"
    if trait.mean == 0 and trait.median == 0 and not is_high:
        return f"no {column}"
    is_very = trait.deviations * (1 if is_high else -1) >= VERY_DEVIATIONS
    return f"{'very ' * is_very}{'high' if is_high else 'low'} {column}"
