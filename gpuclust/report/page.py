"""What the page and its summary say, gathered for their templates."""

import functools
import re
from collections import defaultdict
from typing import NamedTuple

import jinja2
import numpy as np

import gpuclust
from gpuclust.host.text import opening, percent, shorten
from gpuclust.host.types import NOISE, Indices
from gpuclust.methods import METHODS
from gpuclust.plot.palette import color, text_color
from gpuclust.plot.text import number
from gpuclust.report import members
from gpuclust.report.pictures import pictures
from gpuclust.report.profile_rows import profile_rows
from gpuclust.tables import findings
from gpuclust.tables.drift import NOISE_NAME
from gpuclust.tables.findings import Comparison, compare
from gpuclust.tables.result import Clustering
from gpuclust.tables.separation import Dbcv, budgeted_dbcv
from gpuclust.tables.topics import Excerpt, Word
from gpuclust.tables.wording import counted, listed

#: Nobody reads more clusters than these. The page says what it leaves out.
MOST_CLUSTERS = 24
#: A table that opens on a click names this many in all.
MOST_NAMED_CLUSTERS = 1000
#: The summary has room for this many amounts' shares, and names this many columns.
MOST_AMOUNTS, MOST_NAMED_COLUMNS = 2, 8
#: A cluster up to this size lists all its members.
MOST_LISTED = 40
#: An id may be a whole paragraph.
NAME_LETTERS = 160
#: Of a typical text, and of that of any other member.
TEXT_LETTERS, MEMBER_LETTERS = 280, 60
DBCV_TERMS = 2e10  # about half a second
#: A note's last clause, if it names an option of the command line.
HINT = re.compile(r"; (?:[^;]*[ (])?(?:--[a-z]|-k )[^;]*$")


class Line(NamedTuple):
    """One cluster in the summary."""

    number: int
    name: str
    size: int
    shares: list[float]  #: of the amounts' totals
    stability: float


class Card(NamedTuple):
    """One cluster in detail."""

    traits: list[Comparison]
    other_traits: list[Comparison]
    typical: list[str]
    borderline: list[tuple[str, int]]  #: a name, and the cluster that it nearly joined
    members: list[str]  #: all of them, or none
    words: list[Word]
    texts: list[Excerpt]
    reach: str  #: of a cluster of places


def render(result: Clustering) -> str:
    """The report on what `tables.cluster` returned: one HTML page, to be saved as UTF-8.

    The page holds its own styles and pictures, runs no script and fetches nothing.
    """
    sections = defaultdict(list)
    for picture in pictures(result):
        sections[picture.section].append(picture)
    doubt, n_shown = members.doubt(result), min(result.n_clusters, MOST_CLUSTERS)
    shown = [*range(n_shown), *[NOISE] * bool(result.n_noise)] * bool(n_shown)
    rest = range(n_shown, min(result.n_clusters, MOST_NAMED_CLUSTERS))
    told = (findings.ONE_CLOUD, *result.cautions)  # by the summary
    return (
        _templates()
        .get_template("report.html")
        .render(
            **_summary_fields(result),
            n_features=0 if result.metric == "precomputed" else result.features.shape[1],
            rest=[(n, result.cluster_names[n], int(result.full_sizes[n])) for n in rest],
            method=METHODS[result.method].title,
            notes=[note for note in result.notes if note not in told],
            cards=[_card(result, doubt, cluster) for cluster in range(n_shown)],
            doubt=doubt,
            dbcv=_dbcv(result),
            profile=shown and profile_rows(result.clustered, shown),
            other_profile=shown and profile_rows(result.unclustered, shown, with_totals=True),
            pictures=sections,
            version=gpuclust.__version__,
        )
    )


def summary(result: Clustering) -> str:
    """The opening of the report as a fragment of HTML, which is what a notebook shows."""
    return _templates().get_template("summary.html").render(_summary_fields(result))


@functools.cache
def _templates() -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("gpuclust.report", "templates"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters.update(
        color=color,
        text_color=text_color,
        number=number,
        counted=counted,
        percent=percent,
        shorten=shorten,
        minus=lambda text: text.replace("-", "−"),
        without_hint=lambda note: HINT.sub(".", note),
    )
    environment.tests["unreliable"] = findings.is_unreliable
    return environment


def _summary_fields(result: Clustering) -> dict[str, object]:
    sizes, stability = result.full_sizes.tolist(), findings.stabilities(result)
    amounts = result.shares_of_total.iloc[:, :MOST_AMOUNTS]
    lines = [
        Line(n, result.cluster_names[n], sizes[n], amounts.iloc[n].tolist(), stability[n])
        for n in range(min(result.n_clusters, MOST_CLUSTERS))
    ]
    noise = []
    if result.n_noise:
        noise = [Line(NOISE, NOISE_NAME, result.n_noise, amounts.loc[NOISE].tolist(), np.nan)]
    plan = result.preparation
    grouped_by = listed(map(shorten, plan.titles[:MOST_NAMED_COLUMNS]))
    if plan.matrix_width or len(plan.titles) > MOST_NAMED_COLUMNS:
        grouped_by = counted(plan.matrix_width or len(plan.titles), "column")
    return {
        "result": result,
        "n_rows": result.n_rows,
        "noise": noise,
        "n_others": sum(sizes[MOST_CLUSTERS:]),
        "grouped_by": "their distances" if result.metric == "precomputed" else grouped_by,
        "verdict": findings.verdict(result, result.has_natural_groups),
        "lines": lines,
        "amounts": list(amounts),
        "has_stability": not np.isnan(stability).all(),
        "reliable": findings.RELIABLE,
    }


def _dbcv(result: Clustering) -> Dbcv | None:
    if not result.options.method.has_noise:
        return None
    return budgeted_dbcv(result.features, result.labels, DBCV_TERMS, result.options)


def _excerpt(name: str, text: str) -> Excerpt:
    """Without an id, where the text is its own."""
    return Excerpt("" if name == text else shorten(name), opening(text, TEXT_LETTERS))


def _member(name: str, text: str | None) -> str:
    if text is None or text == name:
        return shorten(name, NAME_LETTERS) or "(no id)"
    return f"{shorten(name)}: {opening(text, MEMBER_LETTERS)}"


def _card(result: Clustering, doubt: members.Doubt | None, cluster: int) -> Card:
    def names(rows: Indices) -> list[str]:
        ids = result.names(rows)
        texts = [None] * len(rows) if result.texts is None else result.texts.take(rows).to_pylist()
        return [_member(name, text) for name, text in zip(ids, texts, strict=True)]

    found, size = members.examples(result, doubt, cluster), int(result.sizes[cluster])
    is_listed = 1 < size <= MOST_LISTED and size == result.full_sizes[cluster]
    return Card(
        [compare(trait, size) for trait in result.traits(cluster)],
        [compare(trait, size) for trait in result.other_traits(cluster)],
        names(found.typical),
        list(zip(names(found.borderline), found.rivals.tolist(), strict=True)),
        names(np.flatnonzero(result.labels == cluster)) if is_listed else [],
        result.words(cluster),
        [_excerpt(*text) for text in result.typical_texts(cluster, members.MOST_EXAMPLES)],
        findings.reach(result, cluster),
    )
