"""The rows of the report's tables of profiles. A row's numbers share one format."""

from typing import NamedTuple

import numpy as np

from gpuclust.host.text import numbers, percent
from gpuclust.plot.features import telling_features
from gpuclust.tables.profiles import FEW_OBSERVED, Profiles

#: Nobody reads more columns, or categories of one column, than these.
MOST_COLUMNS, MOST_CATEGORIES = 40, 12
#: A cell has its full shade this many standard deviations from the mean.
FULL_SHADE = 2


class Cell(NamedTuple):
    text: str
    shade: float = 0  #: from -1, far below the mean of all rows, to 1
    few: str = ""  #: how few values lie behind it, if they are few


class Row(NamedTuple):
    kind: str  #: "column", "heading" of a categorical column, or "part" of the one above
    title: str
    remark: str
    cells: list[Cell]
    overall: str

    @property
    def has_few(self) -> bool:
        return any(cell.few for cell in self.cells)


def profile_rows(profiles: Profiles, shown: list[int], with_totals: bool = False) -> list[Row]:
    """For the clusters `shown`. `with_totals` adds each amount's share of its total."""
    columns, rows = profiles.columns, []
    means = np.where(np.isnan(profiles.means), profiles.overall, profiles.means)
    if len(columns) > MOST_COLUMNS:
        chosen = telling_features(means, profiles.sizes, profiles.spreads, MOST_COLUMNS)
        columns = {name: at for name, at in columns.items() if np.isin(at, chosen).any()}
    for name, places in columns.items():
        if profiles.is_level[places[0]]:
            rows += _category_rows(profiles, name, places, shown)
            continue
        rows.append(_row(profiles, "column", name, places[0], shown))
        if with_totals and name in profiles.shares_of_total:
            cells = [Cell(percent(share)) for share in profiles.shares_of_total[name].iloc[shown]]
            rows.append(Row("part", "share of the total", "", cells, "100%"))
    return rows


def _category_rows(profiles: Profiles, name: str, places: list[int], shown: list[int]) -> list[Row]:
    """A heading that says where the column is known, then the commonest categories' shares."""
    commonest = np.sort(np.argsort(-profiles.overall[places], kind="stable")[:MOST_CATEGORIES])
    counts, remarks = profiles.counts[:, places[0]], []
    cells, overall = [Cell("")] * len(shown), ""
    if len(places) > MOST_CATEGORIES:
        remarks.append(f"the {MOST_CATEGORIES} commonest of {len(places):,}")
    if counts.sum() < profiles.sizes.sum():
        remarks.append("rows with a value")
        texts = [f"{count:,.0f}" for count in counts[shown]]
        cells = [
            Cell(text, 0, few)
            for text, few in zip(texts, _few(profiles, places[0], shown), strict=True)
        ]
        overall = f"{counts.sum():,.0f}"
    rows = [Row("heading", name, "; ".join(remarks), cells, overall)]
    for place in np.array(places)[commonest]:
        level = profiles.names[place].removeprefix(f"{name}=")
        rows.append(_row(profiles, "part", level, place, shown))
    return rows


def _row(profiles: Profiles, kind: str, title: str, place: int, shown: list[int]) -> Row:
    means, spread = profiles.means[shown, place], profiles.spreads[place]
    figures = [*means, profiles.overall[place]]
    *texts, overall = (
        map(percent, figures) if profiles.is_share(place) else numbers(figures, spread)
    )
    shades = np.nan_to_num((means - figures[-1]) / (FULL_SHADE * spread or np.inf)).clip(-1, 1)
    few = (
        _few(profiles, place, shown) if kind == "column" else [""] * len(shown)
    )  # a heading has the counts
    return Row(kind, title, "", list(map(Cell, texts, shades.tolist(), few)), overall)


def _few(profiles: Profiles, place: int, shown: list[int]) -> list[str]:
    return [
        f"{count:,.0f} of {size:,} rows" if count < FEW_OBSERVED * size else ""
        for count, size in zip(profiles.counts[shown, place], profiles.sizes[shown], strict=True)
    ]
