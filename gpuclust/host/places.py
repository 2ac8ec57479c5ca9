"""Latitudes and longitudes in degrees: finding their columns, and writing them down."""

import re
from collections.abc import Iterable
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from gpuclust.host.types import Floats

if TYPE_CHECKING:
    import pandas as pd

EARTH_RADIUS = 6371.0088  # the mean, in kilometres


class Coordinate(NamedTuple):
    title: str
    words: str  #: a pattern for those that name it
    least: float
    most: float
    signs: str  #: the letters for positive and for negative degrees

    def among(self, names: Iterable[str]) -> list[str]:
        """Return the names that stand for it, such as ``lat`` or ``pickupLatitude``."""
        pattern = re.compile(rf"(?:^|[\W_]|(?<=[a-z])(?=L))(?i:{self.words})(?:$|[\W_])")
        return list(filter(pattern.search, names))

    def write(self, degrees: float, form: str = ".8g") -> str:
        """Return text such as ``33.9°S``. Beyond 180° east lies the west."""
        degrees = degrees - 360 if degrees > 180 else degrees
        return f"{abs(degrees):{form}}°{self.signs[int(degrees < 0)] if degrees % 180 else ''}"


LATITUDE = Coordinate("latitude", "latitude|lat", -90, 90, "NS")
LONGITUDE = Coordinate("longitude", "longitude|long?|lng", -180, 360, "EW")


def coordinates(table: "pd.DataFrame") -> list[str]:
    """Return the columns of longitude and latitude, by their names and ranges; or none."""
    pair = []
    for coordinate in LONGITUDE, LATITUDE:
        for name in coordinate.among(table.columns):
            column = table[name]
            if (
                column.ndim == 1
                and column.dtype.kind in "iuf"
                and coordinate.least <= column.min() <= column.max() <= coordinate.most
            ):
                pair.append(name)
                break
    return pair if len(set(pair)) == 2 else []


def unbroken(longitudes: Floats) -> Floats:
    """Return longitudes from 0 to 360 if that halves their range, as around the date line."""
    eastward = longitudes % 360
    return eastward if 2 * np.ptp(eastward) < np.ptp(longitudes) else longitudes
