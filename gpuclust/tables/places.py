"""Tables under ``--metric haversine``, which take degrees and give kilometres."""

import numpy as np

from gpuclust.host.places import LATITUDE, LONGITUDE
from gpuclust.host.types import Float64s, Numbers
from gpuclust.tables import columns
from gpuclust.tables.choices import Choices
from gpuclust.tables.missing import FILLING
from gpuclust.tables.problems import TableError, as_list, flag_of
from gpuclust.tables.table import Table
from gpuclust.tables.wording import listed


def with_coordinates(table: Table, choices: Choices) -> Choices:
    """Return `choices` with a latitude and a longitude as the features, in that order."""
    changing = ("include", "categories", "column_weights", "scale")
    if given := [name for name in changing if getattr(choices, name) not in (None, "none", [])]:
        problem = (
            f"--metric haversine takes places as they are, and no {listed(map(flag_of, given))}"
        )
        raise TableError(problem, setting=dict.fromkeys(given))
    if choices.policy in (*FILLING, "drop-columns"):
        problem = f"--missing {choices.policy} would invent places; drop the rows that have none"
        raise TableError(problem, setting={"missing": "drop-rows"})
    excluded = table.columns(choices.exclude, "--exclude")
    chosen = table.columns(choices.columns, "--columns")
    names = [name for name in chosen or table.names if name not in excluded]
    if not chosen:
        taken = {*table.columns(choices.id, "--id"), *as_list(choices.row_weights)}
        kinds = columns.kinds_of(table, [name for name in names if name not in taken])
        names = [name for name in kinds if kinds[name] in (columns.NUMBER, columns.NUMBERS_AS_TEXT)]
    latitudes, longitudes = LATITUDE.among(names), LONGITUDE.among(names)
    if len(names) == 2:
        pair = names[::-1] if latitudes == names[1:] or longitudes == names[:1] else names
    elif chosen or len(pair := latitudes + longitudes) != 2 or len(latitudes) != 1:
        problem = "--metric haversine needs two columns: --columns LATITUDE,LONGITUDE"
        guess = [*latitudes[:1], *longitudes[:1]]
        raise TableError(problem, setting={"columns": guess} if len(guess) == 2 else {})
    table.notes.append(
        f"Took {pair[0]} and {pair[1]} as degrees of latitude and longitude, with distances in "
        "kilometres."
    )
    return choices._replace(columns=pair)


def check_degrees(table: Table, values: Numbers, names: list[str]) -> None:
    """Refuse the first row of `table` whose two `values` are no place on the Earth."""
    if values.shape[1] != 2 or len(names) != 2:
        raise ValueError(f"--metric haversine needs numbers of degrees in {listed(names)}")
    for coordinate, name, degrees in zip((LATITUDE, LONGITUDE), names, values.T, strict=True):
        if len(bad := np.flatnonzero((degrees < coordinate.least) | (degrees > coordinate.most))):
            raise ValueError(
                f"{table.row_name(bad[0])}, column {name!r} holds {degrees[bad[0]]:g}, but a "
                f"{coordinate.title} lies between {coordinate.least} and {coordinate.most} "
                "degrees; give --columns LATITUDE,LONGITUDE in that order, or declare a code for "
                "a missing value with --na"
            )
    if len(values) > 1 and not np.any(np.abs(values) > np.array([np.pi / 2, np.pi])):
        table.notes.append("All places lie near 0°N 0°E. If these are radians, give degrees.")


def radians(degrees: Numbers) -> Float64s:
    """Return latitudes and longitudes as the estimators take them."""
    degrees = np.ascontiguousarray(degrees, np.float64)
    return np.radians(np.where(degrees > 180, degrees - 360, degrees))


def place_name(centre: Float64s) -> str:
    """Return text such as ``48.86°N 2.35°E`` for a latitude and a longitude in radians."""
    latitude, longitude = np.degrees(centre).round(2)
    return f"{LATITUDE.write(latitude, '.2f')} {LONGITUDE.write(longitude, '.2f')}"
