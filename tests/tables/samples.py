"""A clean table of shops, which the tests save in many ways."""

import numpy as np
import pandas as pd

from gpuclust.tables.fit import split_options
from gpuclust.tables.preparation import learn
from gpuclust.tables.read import open_table

FEATURES = ["sales", "margin", "visits"]
TOPICS = [
    ["bread", "butter", "cheese", "flour", "oven", "salt"],
    ["boat", "harbour", "river", "sail", "tide", "wave"],
    ["comet", "moon", "orbit", "planet", "rocket", "sun"],
]
#: On the date line, at the North Pole, and in Paris.
PLACES = np.array([(-17, 180), (90, 0), (48.85, 2.35)])


def shops(n_rows=12):
    """Half of the rows are in group 0, a third in group 1 and a sixth in group 2."""
    rng = np.random.default_rng(0)
    group = groups(n_rows)
    return pd.DataFrame(
        {
            "shop": [f"Café {n:03}" for n in range(n_rows)],
            "sales": (np.array([1500, 4000, -2500])[group] + rng.normal(0, 90, n_rows)).round(2),
            "margin": (np.array([10, 30, 60])[group] + rng.normal(0, 1, n_rows)).round(1),
            "visits": np.array([20, 900, 2400])[group] + rng.integers(0, 9, n_rows),
        }
    )


def customers():
    """300 small customers, and 100 regulars who bring 75% of the profit and seldom rate."""
    rng = np.random.default_rng(0)
    is_regular, place = np.arange(400) % 4 == 3, np.arange(400) // 4
    return pd.DataFrame(
        {
            "customer": [f"c{n}" for n in range(400)],
            "spend": rng.normal(np.where(is_regular, 900, 100), 20),
            "visits": rng.normal(np.where(is_regular, 30, 4), 0.5),
            "rating": np.where(
                is_regular & (place >= 20), np.nan, 3 + rng.random(400) + is_regular
            ),
            "profit": np.where(is_regular, 90.0, 10.0),
            "card": np.where(place % 10 < np.where(is_regular, 8, 1), "gold", "plain"),
            "weekday": rng.choice(["Mon", "Tue", "Wed"], 400),
        }
    )


def strays():
    """Groups of 30 and 20 rows, and four rows far from everything."""
    rng = np.random.default_rng(0)
    far = [(-40, 40), (40, -40), (60, 60), (-50, -50)]
    X = np.vstack([rng.normal(0, 0.2, (30, 2)), rng.normal(9, 0.2, (20, 2)), far])
    return pd.DataFrame({"site": [f"s{n}" for n in range(54)], "x": X[:, 0], "y": X[:, 1]})


def places():
    """30, 20 and 10 rows around `PLACES`, and one alone."""
    rng = np.random.default_rng(0)
    lat, lon = (np.repeat(PLACES, [30, 20, 10], axis=0) + rng.normal(0, 0.03, (60, 2))).T
    lat[30:50], lon[30:50] = 90 - rng.random(20) / 10, rng.uniform(-180, 180, 20)
    lon = (lon + 180) % 360 - 180
    return pd.DataFrame({"lon": [*lon, 20], "lat": [*lat, 10], "visits": rng.poisson(9, 61)})


def notes(n_rows=60):
    """Texts on the `TOPICS` of `groups`, each with an embedding and a number."""
    rng, group = np.random.default_rng(0), groups(n_rows)
    texts = [f"A note on the {', '.join(rng.choice(TOPICS[n], 5, False))}." for n in group]
    vectors = np.eye(3, 40)[group] + rng.normal(0, 0.03, (n_rows, 40))
    names, stars = [f"n{n}" for n in range(n_rows)], rng.integers(1, 6, n_rows)
    return pd.DataFrame({"note": names, "body": texts, "embedding": list(vectors), "stars": stars})


def groups(n_rows=12):
    return np.resize([2, 0, 1, 0, 1, 0], n_rows)


def saved(folder, content, name="table.csv", encoding="utf-8"):
    path = folder / name
    path.write_bytes(content if isinstance(content, bytes) else content.encode(encoding))
    return path


def prepared(data, **options):
    """The ids, the features by name and the notes, without a fit."""
    reading, choices, method = split_options({}, {"scale": "none"} | options)
    plan, rows = learn(open_table(data, reading, choices.spells), choices, method.metric)
    features = pd.DataFrame(rows.features, columns=plan.names)
    return rows.ids[rows.kept].iloc[:, 0].tolist(), features, " ".join(rows.table.notes)
