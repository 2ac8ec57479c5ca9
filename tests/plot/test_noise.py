"""Rows labelled -1 are grey, counted apart, and in no cluster's figures."""

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import silhouette_score

from gpuclust import metrics, plot
from gpuclust.plot.dots import MOST_DOTS
from tests.data import blobs
from tests.plot.drawn import hexes, prose, row_labels

X, GROUPS = blobs(120, 2, 3)
LABELS = np.where(np.arange(120) % 4 == 0, -1, GROUPS)
CENTRES = pd.DataFrame(X).groupby(GROUPS).mean().to_numpy()


def test_noise_lies_under_the_clusters_and_has_no_centre(figure):
    ax = plot.clusters(X, LABELS, centers=CENTRES, ax=figure)
    colours = hexes(ax.collections[0].get_facecolors())
    assert set(colours[:30]) == {plot.color(-1)}
    assert plot.color(-1) not in colours[30:]
    assert [text.get_text() for text in ax.texts] == ["0", "1", "2"]


def test_noise_is_counted_in_a_density_of_too_many_clusters_for_a_key(figure):
    points = np.random.default_rng(0).random((MOST_DOTS + 300, 2))
    ax = plot.clusters(points, np.arange(len(points)) % 101 - 1, ax=figure)
    assert [text.get_text() for text in ax.get_legend().texts] == ["noise  (300)"]


@pytest.mark.parametrize("given", [False, True])
def test_silhouettes_are_those_of_the_other_rows(figure, given):
    data = metrics.silhouette_samples(X, LABELS, ignore_label=-1) if given else X
    ax = plot.silhouettes(data, LABELS, ax=figure)
    assert f"mean {silhouette_score(X[LABELS >= 0], LABELS[LABELS >= 0]):.2f}" in prose(ax)
    assert row_labels(ax) == ["0", "1", "2"]


@pytest.mark.parametrize("draw", [plot.silhouettes, plot.similarity, plot.distances])
def test_pictures_of_members_leave_noise_out_and_say_so(figure, draw):
    more = [CENTRES] * (draw is plot.distances)
    assert "Noise is left out: 30 of the rows." in prose(draw(X, LABELS, *more, ax=figure))
    with pytest.raises(ValueError, match="every row is noise"):
        draw(X, np.full(120, -1), *more)


def test_a_map_runs_across_the_date_line(figure):
    fiji = pd.DataFrame({"lat": [-17, -16, -18], "lon": [178, -179, 179.5]})
    ax = plot.clusters(fiji, [0, 0, -1], ax=figure)
    assert np.ptp(ax.get_xlim()) < 10
    assert ax.xaxis.get_major_formatter()(181) == "179°W"
