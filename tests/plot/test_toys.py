from sklearn.cluster import DBSCAN

from gpuclust import KMeans, plot
from tests.data import assert_same_partition, blobs
from tests.plot.drawn import dots

GREY = plot.color(-1)


def _colours(panel):
    return {colour for layer in panel.collections for colour in dots(layer).values()}


def test_the_same_group_has_the_same_colour_under_every_method(figure):
    X, groups = blobs(90, 2, 3, spread=0.2)
    methods = {"ours": KMeans(n_init=3, random_state=1), "other": DBSCAN(eps=1)}
    panels = plot.compare_methods(methods, {"three": (X, 3)}, ax=figure)
    assert [panel.get_title() for panel in panels[0]] == ["ours", "other"]
    first, second = (dots(panel.collections[0]) for panel in panels[0])
    assert first == second
    assert_same_partition([first[tuple(row)] for row in X.tolist()], groups)
    assert methods["ours"].n_clusters == 8
    assert not hasattr(methods["ours"], "labels_")


def test_the_default_grid_has_every_method_on_every_toy_set(figure):
    panels = plot.compare_methods(ax=figure)
    assert panels.shape == (5, 7)
    for line, n_clusters in zip(panels, [4, 3, 2, 2, 4], strict=True):
        for panel in line[:-1]:
            assert len(_colours(panel)) == n_clusters
    assert panels[0, -1].get_title() == "HDBSCAN"
    assert [len(_colours(panel) - {GREY}) for panel in panels[:4, -1]] == [4, 3, 2, 2]
    assert GREY in _colours(panels[4, -1])
