import numpy as np
import pandas as pd
from matplotlib.collections import PathCollection
from numpy.testing import assert_allclose

from gpuclust import plot
from tests.plot.drawn import hexes, prose


def test_centres_read_off_each_features_own_scale(figure):
    rng = np.random.default_rng(0)
    labels = np.arange(300) % 3
    frame = pd.DataFrame(
        {
            "salary": rng.normal(40_000 + 9000 * labels, 2000),
            "rate": rng.normal(-0.02 * labels, 0.004),
            "year": rng.normal(2010 + 0.1 * labels, 0.05),
        }
    )
    ax = plot.profiles(frame, labels, ax=figure)
    ticks = pd.DataFrame(
        [
            (*text.get_position(), float(text.get_text().replace(",", "").replace("−", "-")))
            for text in ax.texts
            if text.get_ha() == "center"
        ],
        columns=["x", "y", "value"],
    )
    marks = [part for part in ax.collections if isinstance(part, PathCollection)]
    for name, (_, scale), mark in zip(frame, ticks.groupby("y"), marks, strict=True):
        read = np.polyval(np.polyfit(scale.x, scale.value, 1), mark.get_offsets()[:, 0])
        assert_allclose(read, frame[name].groupby(labels).mean(), rtol=1e-9)
        assert hexes(mark.get_facecolors()) == [plot.color(label) for label in range(3)]


def test_of_many_features_those_that_tell_the_clusters_apart_are_shown(figure):
    labels = np.arange(200) % 2
    X = 1000 * np.random.default_rng(0).standard_normal((200, 30))
    X[:, 0], X[:, 17], X[:, 4] = 0.1, 0.001 * labels, X[:, 4] + 5000 * labels
    ax = plot.profiles(X, labels, max_features=2, ax=figure)
    titles = [text.get_text() for text in ax.texts if text.get_text().startswith("feature")]
    assert titles == ["feature 4", "feature 17"]
    assert "The 2 of 30 features" in prose(ax)
