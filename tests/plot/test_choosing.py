import pytest
from numpy.testing import assert_array_equal

import gpuclust
from gpuclust import plot
from tests.data import blobs
from tests.plot.drawn import prose


@pytest.fixture(scope="module")
def sweep():
    return gpuclust.choose_k(blobs(120, 2, 3, spread=0.3)[0], range(1, 7))


def test_the_elbow_is_marked_on_the_curve_of_inertia(figure, sweep):
    ax = plot.elbow(sweep, ax=figure)
    assert_array_equal(ax.lines[0].get_data(), [sweep.ks, sweep["inertia"]])
    assert f"elbow: {sweep.elbow}" in prose(ax)


def test_each_score_has_a_panel_and_the_deciding_one_shows_the_pick(figure, sweep):
    panels = {ax.get_title("left").split()[0].lower(): ax for ax in plot.scores(sweep, ax=figure)}
    assert set(panels) == set(sweep.scores) - {"gap_error", "stability_error"}
    for name, ax in panels.items():
        assert_array_equal(ax.lines[0].get_ydata(), sweep[name])
        assert ("pick: 3" in prose(ax)) == (name == sweep.criterion)


def test_the_largest_jump_in_the_eigenvalues_is_marked(figure):
    ax = plot.eigengap([4e-6, 0, 1e-7, 0, 5e-6], ax=figure)
    assert_array_equal(ax.lines[0].get_ydata(), [0, 0, 1e-7, 4e-6, 5e-6])
    assert "gap after 3" in prose(ax)
