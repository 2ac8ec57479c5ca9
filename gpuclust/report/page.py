"""What the page says, gathered for its template."""

from collections import defaultdict
from typing import NamedTuple

import jinja2
import numpy as np

import gpuclust
from gpuclust.methods import METHODS
from gpuclust.plot.features import telling_features
from gpuclust.plot.palette import color, text_color
from gpuclust.plot.text import number, shorten
from gpuclust.report import members
from gpuclust.report.pictures import pictures
from gpuclust.tables.result import Clustering
from gpuclust.tables.wording import counted

#: Nobody reads more clusters or features than these. The page says what it leaves out.
MOST_CLUSTERS, MOST_FEATURES = 24, 40
#: A cluster up to this size lists all its members.
MOST_LISTED = 40
#: An id may be a whole paragraph.
NAME_LETTERS = 160
#: A cell of the profile table has its full shade this many standard deviations from the mean.
FULL_SHADE = 2

#: The usual reading of compact clusters' mean silhouette, from the lowest score that earns it.
VERDICTS = (
    (0.7, "well separated"),
    (0.5, "fairly well separated"),
    (0.25, "some overlap"),
    (-1.0, "much overlap"),
)


class Trait(NamedTuple):
    column: str
    higher: bool
    mean: str
    overall: str


class Card(NamedTuple):
    """One cluster."""

    number: int
    size: int
    silhouette: float | None
    traits: list[Trait]
    typical: list[str]
    borderline: list[tuple[str, int]]  #: a name, and the cluster that it nearly joined
    members: list[str]  #: all of them, or none


class Cell(NamedTuple):
    text: str
    shade: float  #: from -1, far below the mean of all rows, to 1


class ProfileRow(NamedTuple):
    column: str
    cells: list[Cell]
    overall: str


def render(result: Clustering) -> str:
    """The report on what `tables.cluster` returned: one HTML page, to be saved as UTF-8.

    The page holds its own styles and pictures, runs no script and fetches nothing.
    """
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("gpuclust.report", "templates"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters.update(
        color=color, text_color=text_color, number=number, counted=counted, share=_share
    )
    sections = defaultdict(list)
    for picture in pictures(result):
        sections[picture.section].append(picture)
    doubt, shown = members.doubt(result), range(min(result.n_clusters, MOST_CLUSTERS))
    return environment.get_template("report.html").render(
        result=result,
        n_rows=int(result.full_sizes.sum()),
        n_features=result.values.shape[1],
        method=METHODS[result.method].title,
        verdict=_verdict(result),
        cards=[_card(result, doubt, cluster) for cluster in shown],
        doubt=doubt,
        profile=_profile(result, len(shown)),
        pictures=sections,
        version=gpuclust.__version__,
    )


def _share(part: float) -> str:
    if 0 < part < 0.001:
        return "under 0.1%"
    return f"{part:.0%}" if 0.1 <= part <= 0.99 or part == 1 else f"{min(part, 0.999):.1%}"


def _verdict(result: Clustering) -> str:
    if result.silhouette is None or members.follows_shapes(result):
        return ""
    return next(words for least, words in VERDICTS if result.silhouette.score >= least)


def _card(result: Clustering, doubt: members.Doubt | None, cluster: int) -> Card:
    def names(rows: np.ndarray) -> list[str]:
        return [shorten(name, NAME_LETTERS) or "(no id)" for name in result.names(rows)]

    found, size = members.examples(result, doubt, cluster), int(result.full_sizes[cluster])
    is_listed = 1 < size <= MOST_LISTED and size == result.sizes[cluster]
    traits = []
    for trait in result.traits(cluster):
        spread = abs((trait.mean - trait.overall) / trait.deviations)
        texts = number(trait.mean, spread), number(trait.overall, spread)
        traits.append(Trait(trait.column, trait.deviations > 0, *texts))
    return Card(
        cluster,
        size,
        result.silhouette_of(cluster),
        traits,
        names(found.typical),
        list(zip(names(found.borderline), found.rivals.tolist(), strict=True)),
        names(np.flatnonzero(result.labels == cluster)) if is_listed else [],
    )


def _profile(result: Clustering, n_shown: int) -> list[ProfileRow]:
    means, (overall, spreads) = result.profiles.to_numpy(), result.overall.to_numpy()
    rows = []
    for j in telling_features(means, result.sizes, spreads, MOST_FEATURES):
        shades = (means[:n_shown, j] - overall[j]) / (FULL_SHADE * spreads[j] or np.inf)
        cells = [
            Cell(number(mean, spreads[j]), float(shade))
            for mean, shade in zip(means[:n_shown, j], shades.clip(-1, 1), strict=True)
        ]
        rows.append(ProfileRow(result.values.columns[j], cells, number(overall[j], spreads[j])))
    return rows
