import itertools

import numpy as np
import pandas as pd
import pytest
from matplotlib.colors import to_hex, to_rgb
from matplotlib.figure import Figure
from numpy.testing import assert_allclose
from scipy.spatial.distance import cdist, pdist
from sklearn.mixture import GaussianMixture

from gpuclust import KMeans, plot
from gpuclust.plot.dots import MOST_DOTS
from tests.data import blobs
from tests.plot.drawn import dots, hexes, pixel, prose


def test_each_row_is_a_dot_in_its_clusters_colour(figure):
    X, groups = blobs(90, 2, 3)
    labels = np.array([7, -1, 2])[groups]
    ax = plot.clusters(X, labels, ax=figure)
    want = {tuple(row): plot.color(label) for row, label in zip(X.tolist(), labels, strict=True)}
    assert dots(ax.collections[0]) == want
    assert [text.get_text() for text in ax.get_legend().texts] == [
        "2  (30)",
        "7  (30)",
        "noise  (30)",
    ]


def test_many_features_are_shown_on_their_principal_plane(figure):
    rng = np.random.default_rng(0)
    flat = rng.standard_normal((80, 2)) * [3, 1]
    X = 1e9 + flat @ np.linalg.qr(rng.standard_normal((6, 2)))[0].T
    ax = plot.clusters(X, np.zeros(80, int), ax=figure)
    shown = ax.collections[0].get_offsets()
    assert_allclose(np.sort(pdist(shown)), np.sort(pdist(flat)), atol=1e-5)
    variances = np.linalg.eigvalsh(np.cov(flat.T))
    assert f"{variances[1] / variances.sum():.0%} of variance" in ax.get_xlabel()


def test_many_rows_are_a_density_in_which_a_tiny_cluster_keeps_its_dots(figure):
    rng = np.random.default_rng(0)
    labels = np.r_[np.arange(MOST_DOTS) % 2, 2, 2, 2]
    X = np.array([[0, 0], [20, 0], [10, 9]])[labels] + rng.standard_normal((len(labels), 2))
    ax = plot.clusters(X, labels, ax=figure)
    (image,) = ax.images
    assert [to_hex(pixel(image, x, 0)[:3]) for x in (0, 20)] == [plot.color(0), plot.color(1)]
    assert pixel(image, 0, 0)[3] > 0.7
    assert pixel(image, 10, 0)[3] == 0
    assert hexes(ax.collections[0].get_facecolors()) == [plot.color(2)] * 3


@pytest.mark.parametrize("n_features", [2, 5])
def test_a_far_outlier_is_counted_and_does_not_squash_the_rest(figure, n_features):
    X, labels = blobs(1000, n_features, 3)
    X[5] = 1e12
    ax = plot.clusters(X, labels, ax=figure)
    assert np.ptp(ax.get_xlim()) < 100
    assert "far from the rest: 1 of the rows" in prose(ax)


def test_names_come_from_the_index_and_never_overlap(figure):
    X, labels = blobs(40, 2, 3, spread=0.7)
    frame = pd.DataFrame(X, [f"place number {i}" for i in range(40)], ["east", "north"])
    ax = plot.clusters(frame, labels, ax=figure)
    figure.draw_without_rendering()
    tags = [text for text in ax.texts[:40] if text.get_visible()]
    assert 20 < len(tags) < 40
    for tag in tags:
        assert tuple(tag.xy) == tuple(frame.loc[tag.get_text()])
    boxes = [tag.get_window_extent().padded(-0.5) for tag in tags]
    assert not any(a.overlaps(b) for a, b in itertools.combinations(boxes, 2))
    assert (ax.get_xlabel(), ax.get_ylabel()) == ("east", "north")


def test_centres_are_found_by_number_when_a_cluster_is_empty(figure):
    X, groups = blobs(100, 2, 2)
    centres = [X[groups == 0].mean(axis=0), [0, 0], X[groups == 1].mean(axis=0)]
    ax = plot.clusters(X, 2 * groups, centers=centres, ax=figure)
    assert {text.get_text(): tuple(text.xy) for text in ax.texts} == {
        "0": tuple(centres[0]),
        "2": tuple(centres[2]),
    }


@pytest.mark.filterwarnings("error")
def test_regions_take_the_colour_of_the_nearest_centre_under_a_numbering(figure):
    X, _ = blobs(200, 2, 4)
    frame, numbering = pd.DataFrame(X, columns=["a", "b"]), np.array([2, 0, 3, 1])
    model = KMeans(4, n_init=1, random_state=0).fit(frame)
    ax = plot.regions(model, frame, numbering=numbering, ax=figure)
    probes = np.random.default_rng(0).uniform(X.min(axis=0), X.max(axis=0), (100, 2))
    table = cdist(probes, model.cluster_centers_)
    clear = np.diff(np.sort(table)[:, :2]).ravel() > 0.3
    tints = 1 - np.array([to_rgb(plot.color(label)) for label in numbering])
    tints /= np.linalg.norm(tints, axis=1, keepdims=True)
    shown = [np.argmax(tints @ (1 - pixel(ax.images[0], *probe))) for probe in probes[clear]]
    assert shown == table[clear].argmin(axis=1).tolist()
    assert dots(ax.collections[0])[tuple(X[0])] == plot.color(numbering[model.labels_[0]])


@pytest.mark.parametrize("kind", ["full", "tied", "diag", "spherical"])
def test_ellipses_lie_at_one_and_two_deviations(figure, kind):
    X = blobs(200, 2, 2)[0] @ [[2, 1], [0, 0.5]]
    model = GaussianMixture(2, covariance_type=kind, random_state=0).fit(X)
    ax = plot.ellipses(model, X, ax=figure)
    angles = np.linspace(0, 6, 7)
    circle = np.column_stack([np.cos(angles), np.sin(angles)])
    for patch, (j, radius) in zip(ax.patches, itertools.product((0, 1), (1, 2)), strict=True):
        precision = model.precisions_ if kind == "tied" else model.precisions_[j]
        precision = precision if np.ndim(precision) == 2 else precision * np.eye(2)
        offsets = patch.get_patch_transform().transform(circle) - model.means_[j]
        assert_allclose(((offsets @ precision) * offsets).sum(axis=1), radius**2)


def test_steps_follow_lloyds_algorithm_to_its_end(figure):
    X, _ = blobs(300, 2, 4, spread=3)
    run = [X[:4]]
    labels = [cdist(X, run[0]).argmin(axis=1)]
    while len(run) < 2 or (labels[-1] != labels[-2]).any():
        run.append(np.array([X[labels[-1] == j].mean(axis=0) for j in range(4)]))
        labels.append(cdist(X, run[-1]).argmin(axis=1))
    assert len(run) > 4
    panels = plot.steps(X, X[:4], n_panels=4, ax=figure)
    titles = [panel.get_title("left") for panel in panels]
    assert titles[-1].startswith(f"Step {len(run) - 1}, the end")
    numbers = [0] + [int(title.split()[1].strip(":,")) for title in titles[1:]]
    assert numbers == sorted(set(numbers))
    for panel, step in zip(panels, numbers, strict=True):
        assert_allclose(panel.collections[-1].get_offsets(), run[step])
        assert dots(panel.collections[0])[tuple(X[9])] == plot.color(labels[step][9])


def test_a_short_run_has_no_empty_panels(figure):
    X = np.array([[0.0, 0], [0, 1], [9, 0], [9, 1]])
    assert len(plot.steps(X, X[[0, 2]], ax=figure)) == len(figure.axes) == 2
    given = Figure().subplots(2, 3)
    assert list(plot.steps(X, X[[0, 2]], ax=given)) == list(given[0, :2])
    assert [ax.get_visible() for ax in given.flat] == [True] * 2 + [False] * 4


def test_many_rows_on_few_values_are_one_dot_a_value(figure):
    X = np.random.default_rng(0).integers(0, 4, (2 * MOST_DOTS, 2))
    ax = plot.clusters(X, X[:, 0], ax=figure)
    assert dots(ax.collections[0]) == {(x, y): plot.color(x) for x in range(4) for y in range(4)}


@pytest.mark.parametrize("names", [["Latitude", "Longitude"], ["pickup_lat", "pickupLng"]])
def test_latitude_and_longitude_are_drawn_as_a_map(figure, names):
    frame = pd.DataFrame(
        np.random.default_rng(0).random((99, 2)) + np.array([59.5, -4]), columns=names
    )
    ax = plot.clusters(frame, np.arange(99) % 2, ax=figure)
    assert (ax.get_ylabel(), ax.get_xlabel()) == tuple(names)
    assert ax.get_aspect() == pytest.approx(2, rel=0.01)  # at 60 degrees north
    assert ax.xaxis.get_major_formatter()(-3.5, 0) == "3.5°W"


@pytest.mark.parametrize(("names", "shift"), [(["plate", "salon"], 0), (["lat", "lon"], 500)])
def test_other_columns_are_no_map(figure, names, shift):
    frame = pd.DataFrame(np.random.default_rng(0).random((99, 2)) + shift, columns=names)
    assert plot.clusters(frame, np.arange(99) % 2, ax=figure).get_xlabel() == names[0]
