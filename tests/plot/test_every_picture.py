"""What holds for all pictures of rows."""

import io
import tracemalloc

import numpy as np
import pandas as pd
import pytest
from matplotlib import pyplot
from matplotlib.figure import Figure
from scipy.cluster.hierarchy import linkage

import gpuclust
from gpuclust import plot
from gpuclust.host.text import shorten
from gpuclust.plot.text import number
from tests.data import blobs
from tests.plot.drawn import AWKWARD, written


def distances(X, labels, **options):
    centres = pd.DataFrame(np.asarray(X)).groupby(np.asarray(labels)).mean()
    return plot.distances(X, labels, centres, **options)


PICTURES = [plot.clusters, plot.silhouettes, plot.similarity, plot.profiles, distances]
X, LABELS = blobs(20, 2, 5)
pytestmark = pytest.mark.filterwarnings("error")


@pytest.mark.parametrize("picture", PICTURES)
def test_it_draws_on_the_given_axes_and_leaves_the_rest_alone(figure, picture):
    other, ax = figure.subplots(1, 2)
    data, size = X.copy(), figure.get_size_inches()
    assert picture(data, LABELS, ax=ax) is ax
    assert ax.has_data()
    assert not other.has_data()
    assert (figure.get_size_inches() == size).all()
    assert (data == X).all()


def test_without_axes_each_call_opens_a_pyplot_figure():
    pyplot.switch_backend("agg")
    first, second = (plot.clusters(X, LABELS).figure for _ in range(2))
    assert first.number != second.number
    pyplot.close(first)
    pyplot.close(second)


def test_one_axes_gives_up_its_place_to_the_panels(figure):
    other, ax = figure.subplots(1, 2)
    panels = plot.steps(X, 3, ax=ax)
    assert figure.axes == [other, *panels]
    assert all(panel.get_position().x0 > other.get_position().x1 for panel in panels)


@pytest.mark.parametrize("picture", PICTURES)
def test_users_text_is_drawn_as_it_is(figure, picture):
    frame = pd.DataFrame(X, [f"{text}{i}" for i in range(4) for text in AWKWARD], AWKWARD[:2])
    lines = written(picture(frame, np.array(AWKWARD)[LABELS], ax=figure))
    if picture is not plot.profiles:
        assert set(frame.index) <= set(lines)
    if picture in (plot.clusters, plot.profiles):
        assert set(frame.columns) <= set(lines)
    assert set(AWKWARD) <= {line.removesuffix("  (4)") for line in lines}


def test_users_text_is_drawn_as_it_is_in_a_tree_and_a_grid(figure):
    assert set(AWKWARD) <= set(written(plot.dendrogram(linkage(X[:5]), names=AWKWARD, ax=figure)))
    methods, sets = {AWKWARD[0]: gpuclust.KMeans(n_init=1)}, {AWKWARD[1]: (X, 2)}
    assert set(AWKWARD[:2]) <= set(written(plot.compare_methods(methods, sets, ax=Figure())[0, 0]))


DEGENERATE = {
    "equal rows": np.ones((20, 3)),
    "one feature": X[:, :1],
    "a constant column": np.column_stack([X[:, 0], np.zeros(20)]),
    "bytes": (X + 100).astype(np.uint8),
    "tiny": np.tile(X, 2) * 1e-100,
    "huge": np.tile(X, 2) * 1e100,
}


@pytest.mark.parametrize("kind", DEGENERATE)
def test_degenerate_rows_still_give_a_picture(kind):
    for picture in PICTURES:
        ax = picture(DEGENERATE[kind], LABELS, ax=Figure().add_subplot())
        assert np.isfinite([ax.get_xlim(), ax.get_ylim()]).all()
        assert not any("nan" in text.get_text() for text in ax.texts)
        assert ax.has_data()


@pytest.mark.parametrize("picture", PICTURES)
def test_bad_input_is_refused_before_anything_is_drawn(figure, picture):
    holed = X.copy()
    takes_gaps = picture is plot.profiles
    holed[3, 1] = np.inf if takes_gaps else np.nan
    with pytest.raises(ValueError, match="column 1" if takes_gaps else "NaN at row 3, column 1"):
        picture(holed, LABELS, ax=figure)
    with pytest.raises(ValueError, match="length"):
        picture(X, LABELS[1:], ax=figure)
    assert not figure.axes


def test_an_unfitted_model_is_named(figure):
    with pytest.raises(ValueError, match="KMeans has no cluster_centers_"):
        plot.regions(gpuclust.KMeans(), X, ax=figure)


def test_arrays_on_a_gpu_give_the_same_picture(gpu):
    on_card = plot.clusters(gpu.to_device(X), gpu.to_device(LABELS), ax=Figure())
    assert written(on_card) == written(plot.clusters(X, LABELS, ax=Figure()))


def test_a_hundred_clusters_have_different_colours():
    assert len({plot.color(label) for label in range(-1, 100)}) == 101


def test_a_long_name_keeps_both_ends_on_one_line():
    name = shorten("Spending as % of GDP,\n\x00at the primary level of education (ISCED 1)", 40)
    assert name == "Spending as % of…education (ISCED 1)"


@pytest.mark.parametrize(
    ("value", "spread", "text"),
    [
        (-0.0004, 2, "0.00"),
        (1e-17, 1, "0"),
        (41234.5, 9000, "41,234"),
        (5400000.123, 0.2, "5,400,000.12"),
        (-2.5e20, 1e20, "−2.50e+20"),
        (0, 0, "0"),
    ],
)
def test_numbers_show_the_digits_in_which_clusters_differ(value, spread, text):
    assert number(value, spread) == text


@pytest.mark.large
@pytest.mark.parametrize("n_clusters", [5, 1000])
@pytest.mark.parametrize("picture", PICTURES)
def test_a_million_rows_make_a_small_file_in_little_memory(figure, picture, n_clusters):
    rows, labels = blobs(1_000_000, 16, n_clusters)
    tracemalloc.start()
    ax = picture(rows, labels, ax=figure)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    svg = io.BytesIO()
    ax.figure.savefig(svg, format="svg")
    assert svg.tell() < 2e6
    assert peak < 2 * rows.nbytes


def test_names_are_cut_by_their_width_and_keep_their_joiners():
    assert shorten("東京都渋谷区神南一丁目", 12) == "東京都…丁目"
    assert shorten("a\u200cb\x07") == "a\u200cb"
