"""The options that shape a table, and the ids, features and weights that they choose."""

import math
from collections.abc import Callable, Mapping
from typing import NamedTuple

import numpy as np

from gpuclust.estimator import check_integer, check_option
from gpuclust.host.types import Float64s
from gpuclust.tables import columns, reshape
from gpuclust.tables.features import Feature, learn_feature
from gpuclust.tables.missing import MISSING_POLICIES
from gpuclust.tables.plan import Preparation
from gpuclust.tables.problems import TableError, as_list, each, flag_of
from gpuclust.tables.scaling import SCALES
from gpuclust.tables.table import Names, Table, plain_name
from gpuclust.tables.wording import listed

#: A longer vector is an embedding even where no text stands beside it.
MOST_TELLING_PLACES = 32


class Choices(NamedTuple):
    """The options that shape a table, as the user gave them."""

    id: Names = None
    columns: Names = None
    exclude: Names = None
    where: object = None
    pivot: Names = None
    max_missing: int | None = None
    missing: str = "error"
    scale: str | None = None
    include: Names = None
    categories: Names = None
    column_weights: Mapping[str, float] | Names = None
    row_weights: str | None = None
    text: str | None = None

    def check(self) -> None:
        check_option("--missing", self.policy, (*MISSING_POLICIES, "category"))
        check_option("--scale", self.scale or "none", SCALES)
        if self.max_missing is not None:
            check_integer("--max-missing", self.max_missing, 0)
        self.weights_by_name()

    @property
    def policy(self) -> str:
        """`missing` without the word ``category``, which may be joined to any of the others."""
        return ",".join(w for w in str(self.missing).split(",") if w != "category") or "error"

    @property
    def spells(self) -> Callable[[str], bool]:
        """Whether a column's spelling matters, as that of an id, a key or a category does."""
        given = [*as_list(self.id), *as_list(self.pivot), *as_list(self.categories)]
        given += as_list(self.text)
        given += [condition.column for condition in reshape.parse_conditions(self.where)]
        parts = {plain_name(part) for item in map(str, given) for part in (item, *item.split(","))}
        return lambda name: columns.has_id_name(name) or (bool(parts) and plain_name(name) in parts)

    def weights_by_name(self) -> dict[str, float]:
        """`column_weights`, from a dict, ``"spend=2,age=0.5"`` or a list of such."""
        if isinstance(given := self.column_weights, Mapping):
            pairs = [f"{name}={weight}" for name, weight in given.items()]
        else:
            items = map(str, as_list(given))
            pairs = [p for x in items for p in (x.split(",") if x.count("=") > 1 else [x])]
        weights = {}
        for pair in pairs:
            name, _, weight = pair.rpartition("=")
            try:
                weights[name] = float(weight)
            except ValueError:
                weights[name] = math.nan
            if not (name and 0 < weights[name] < math.inf):
                raise ValueError(f"--column-weights takes COLUMN=WEIGHT, above 0, not {pair!r}")
        return weights


def choose_columns(table: Table, choices: Choices, plan: Preparation) -> None:
    """Fill in the plan's `ids`, `features`, `text` and `embeddings`."""
    options = ["id", "columns", "exclude", "include", "categories", "row_weights"]
    ids, chosen, excluded, included, categories, weights = each(
        lambda option: table.columns(getattr(choices, option), flag_of(option)), options
    )
    left_out = {*excluded, *weights}
    kinds = columns.kinds_of(table, [name for name in table.names if name not in left_out])
    for name in columns.earlier_results(table.names):
        if kinds.get(name) == columns.NUMBER:
            kinds[name] = columns.RESULT
    kinds |= {name: columns.TEXT for name in categories if name in kinds}
    text = _text_column(table, choices)
    if text in kinds:
        kinds[text] = columns.WORDS
    names = [name for name in chosen + included + categories if name in kinds]
    if both := [name for name in ids if name in names]:
        raise TableError(
            f"{listed(both)} cannot be both the --id and a feature",
            setting={"id": [name for name in ids if name not in both]},
        )
    if not chosen:
        # A column that --where fixed is constant, so it says nothing.
        fixed = [c.column for c in reshape.parse_conditions(choices.where) if c.relation == "="]
        fixed = [table.find(name) or "" for name in fixed if fixed.count(name) == 1]
        names = columns.default_features(table, kinds, [*ids, *table.ids, *fixed]) + names
    described = text or _prose_beside_vectors(table, names, kinds)
    if not (used := dict.fromkeys(names)):
        raise ValueError(
            "--exclude leaves none of --columns"
            if chosen
            else f"{table.source} has no column of measurements, only "
            f"{columns.describe(kinds, list(kinds))}; choose some with --columns or --text, or "
            "check --separator and --header-row"
        )
    found = ids or columns.choose_ids(table, kinds, used)
    unused = [
        name
        for name, kind in kinds.items()
        if kind not in (columns.NUMBER, columns.VECTORS)
        if name not in used and name not in found and name != described
        if kind != columns.EMPTY or not name.startswith("column ")
    ]
    if unused and not chosen:
        table.notes.append(f"Left out {columns.describe(kinds, unused)}; --include adds them.")
    if found and not ids and not table.ids:
        numbered = " It repeats, so they are numbered too." * (columns.ROW_NUMBER in found)
        table.notes.append(f"Rows are named by {found[-1]}, which is not clustered.{numbered}")
    keeps_blanks = "category" in choices.missing.split(",")
    features = each(lambda name: learn_feature(table, name, kinds[name], keeps_blanks), used)
    if described and described not in used:
        table.notes.append(
            f"The texts in {described} describe the clusters, and are not clustered."
        )
    plan.embeddings = [
        name
        for name, parts in table.lists.items()
        if used.keys() & parts and (described or len(parts) > MOST_TELLING_PLACES)
    ]
    plan.ids, plan.features, plan.text = found, features, described


def _text_column(table: Table, choices: Choices) -> str | None:
    if choices.text is None:
        return None
    name = table.column(choices.text, "--text")
    if name in table.lists or table.type_letter(name) != "O":
        raise ValueError(f"--text: column {name!r} holds no text")
    return name


def _prose_beside_vectors(table: Table, names: list[str], kinds: dict[str, str]) -> str | None:
    """An embedding is stored beside the text that it was made of."""
    if not any({*names}.intersection(parts) for parts in table.lists.values()):
        return None
    texts = (name for name in kinds if kinds[name] == columns.TEXT and name not in names)
    return columns.find_prose(table, texts)


def column_weights(table: Table, choices: Choices, features: list[Feature]) -> dict[str, float]:
    """The weight of each feature that has one. A vector's applies to each of its places."""
    given, used = choices.weights_by_name(), {feature.column for feature in features}
    weights: dict[str, float] = {}
    for name, weight in given.items():
        if not used.issuperset(parts := table.columns(name, "--column-weights")):
            raise TableError(
                f"--column-weights: {name!r} is not among the features", adding={"include": [name]}
            )
        weights |= dict.fromkeys(parts, weight)
    if given:
        table.notes.append(f"Weighted {listed(f'{n} by {w:g}' for n, w in given.items())}.")
    return weights


def row_weights(table: Table, choices: Choices) -> Float64s | None:
    if choices.row_weights is None:
        return None
    weights = table.numbers(name := table.column(choices.row_weights, "--row-weights"))
    if len(bad := np.flatnonzero(~(weights >= 0))):
        where = [*map(str, reshape.parse_conditions(choices.where)), f"{name}>=0"]
        raise TableError(
            f"{table.row_name(bad[0])}, column {name!r} has no weight of 0 or more",
            setting={"where": list(dict.fromkeys(where))},
        )
    if not weights.any():
        raise ValueError(f"--row-weights: {name!r} is 0 in every row")
    table.notes.append(f"Weighted each row by its {name}.")
    return weights
