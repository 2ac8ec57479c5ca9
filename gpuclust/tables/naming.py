"""Short names for clusters, from their traits: "high spend, high visits"."""

from collections import Counter
from collections.abc import Sequence

from gpuclust.host.text import shorten
from gpuclust.host.types import Integers
from gpuclust.tables.profiles import FEW_OBSERVED, Trait

#: A name has the first of these many traits that tells it from the other names.
NAME_LENGTHS = (2, 3, 4)
#: It starts with one trait only if two would pass this length. A column's name is cut at twice it.
NAME_LETTERS = 60
#: A category or a flag gives a name if it holds for this share of the members.
MOST_MEMBERS = 2 / 3
#: A mean this many standard deviations from the overall mean is "very" high or low.
VERY_DEVIATIONS = 2


def name_clusters(traits: Sequence[list[Trait]], sizes: Integers) -> list[str]:
    """Distinct names, from each cluster's traits, strongest first."""
    if len(traits) == 1:
        return ["all rows"]
    phrases = [
        [phrase for t in own if t.observed >= FEW_OBSERVED * size and (phrase := _phrase(t))]
        for own, size in zip(traits, sizes, strict=True)
    ]
    lengths = [2 if len(", ".join(own[:2])) <= NAME_LETTERS else 1 for own in phrases]
    for longer in NAME_LENGTHS:
        keys = [frozenset(own[:length]) for own, length in zip(phrases, lengths, strict=True)]
        uses = Counter(keys)
        lengths = [longer if uses[key] > 1 else n for key, n in zip(keys, lengths, strict=True)]
    names, seen = [], Counter[str]()
    for found, own, length in zip(traits, phrases, lengths, strict=True):
        name = ", ".join(own[:length]) or ("mixed" if found else "near average")
        seen[name] += 1
        names.append(name if seen[name] == 1 else f"{name} ({seen[name]})")
    return names


def _phrase(trait: Trait) -> str | None:
    """None for a share that is unusual, but is not true of most members."""
    column, is_high = shorten(trait.column, 2 * NAME_LETTERS), trait.lead > 0
    if trait.is_share:
        if (trait.mean if is_high else 1 - trait.mean) < MOST_MEMBERS:
            return None
        return column if is_high else f"not {column}"
    if trait.mean == 0 and trait.median == 0 and not is_high:
        return f"no {column}"
    is_very = trait.deviations * (1 if is_high else -1) >= VERY_DEVIATIONS
    return f"{'very ' * is_very}{'high' if is_high else 'low'} {column}"
