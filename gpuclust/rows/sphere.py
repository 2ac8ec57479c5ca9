"""Places on a sphere: from latitudes and longitudes in radians to unit vectors, and back.

The chord between two unit vectors orders pairs as their arc does, so the haversine metric is a
Euclidean one with a finish of its own. Libraries' sines differ in the last bit, so these are
series in plain float64 arithmetic, which every back end rounds alike.
"""

import math

from gpuclust.backends.base import Backend
from gpuclust.backends.records import FLOAT64, Points
from gpuclust.host.threads import parallel_for
from gpuclust.host.types import Float64s, Numbers

#: A right angle and a full turn, with room for their rounding in any stored type.
LIMITS = {"latitude": 1.572, "longitude": 6.286}
PI_HIGH, PI_LOW = 3.1415926534682512, 1.2154201013012384e-10  # the first has exact multiples
N_TERMS = 12  # of each series, which is then exact to rounding up to a right angle
HOST_BLOCK, CARD_BLOCK = 2**14, 2**22  # rows at once: they stay in the cache, or fill the card


def unit_vectors(backend: Backend, places: Numbers, name: str, first_row: int = 0) -> Float64s:
    """Return the (n, 3) unit vectors of finite coordinates on the back end, if they are in range.

    Errors call the rows those of `name` from `first_row` on.
    """
    xp, (n, d) = backend.xp, places.shape
    if d != 2:
        raise ValueError(
            f"metric='haversine' needs two columns, latitude and longitude, but {name} has {d}"
        )
    for column, (what, limit) in enumerate(LIMITS.items()):
        angles = Points(places[:, column : column + 1], FLOAT64)
        if backend.magnitudes(angles).largest > limit:
            values = backend.read(angles)[:, 0]
            row = int(xp.argmax(xp.abs(values) > limit))
            raise ValueError(
                f"{name} has a {what} of {float(values[row]):g} at row {first_row + row}, but "
                "metric='haversine' takes a latitude from -π/2 to π/2 and then a longitude, both "
                "in radians; convert degrees with numpy.radians"
            )
    out, block = xp.empty((n, 3), FLOAT64), HOST_BLOCK if backend.on_host else CARD_BLOCK

    def fill(start: int, stop: int) -> None:
        for first in range(start, stop, block):
            rows = slice(first, min(first + block, stop))
            sines, cosines = _sines_and_cosines(backend, Points(places[rows], FLOAT64))
            out[rows, 0] = cosines[:, 0] * cosines[:, 1]
            out[rows, 1] = cosines[:, 0] * sines[:, 1]
            out[rows, 2] = sines[:, 0]

    parallel_for(fill, n, 150 if backend.on_host else 0)
    return out


def _sines_and_cosines(backend: Backend, points: Points) -> tuple[Float64s, Float64s]:
    xp, angles = backend.xp, backend.read(points)
    half_turns = xp.rint(angles * (1 / math.pi))
    rest = angles - half_turns * PI_HIGH - half_turns * PI_LOW
    signs, squares = xp.where(xp.abs(half_turns) == 1, -1.0, 1.0), -(rest * rest)

    def series(first_power: int) -> Float64s:
        total = xp.zeros_like(squares)
        for power in reversed(range(first_power, 2 * N_TERMS, 2)):
            total *= squares
            total += 1 / math.factorial(power)
        return total * signs

    return series(1) * rest, series(0)


def coordinates(backend: Backend, vectors: Float64s) -> Float64s:
    """Return the latitude and longitude of unit vectors. A pole gets the longitude 0."""
    xp, (x, y, z) = backend.xp, (vectors[:, f] for f in range(3))
    across = xp.sqrt(x * x + y * y)
    scale = xp.where(across > 0, across, 1.0)

    def angle(cosine: Float64s, sine: Float64s) -> Float64s:
        """The arc from the nearer of (1, 0) and (-1, 0), since a long chord would lose digits."""
        short = xp.abs(cosine) - 1
        arc = backend.elementary("arc", short * short + sine * sine)
        return xp.where(cosine < 0, math.pi - arc, arc) * xp.where(sine < 0, -1.0, 1.0)

    longitudes = angle(xp.where(across > 0, x / scale, 1.0), y / scale)
    return xp.stack([xp.clip(angle(across, z), -math.pi / 2, math.pi / 2), longitudes], axis=1)
