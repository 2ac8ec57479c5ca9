"""Short names for clusters, from their traits: "high spend, high visits"."""

from collections import Counter
from collections.abc import Sequence

from gpuclust.host.text import numbers, percent, shorten
from gpuclust.host.types import Integers
from gpuclust.tables.profiles import FEW_OBSERVED, Trait

#: A name has one trait if two would pass this length. A column's name is cut at twice it.
NAME_LETTERS = 60
#: A category or a flag gives a name if it holds for this share of the members.
MOST_MEMBERS = 2 / 3
#: A mean this many standard deviations from the overall mean is "very" high or low.
VERY_DEVIATIONS = 2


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
    return told_apart(names)


def told_apart(names: list[str]) -> list[str]:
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
