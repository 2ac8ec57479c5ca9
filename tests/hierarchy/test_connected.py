import itertools
from unittest import mock

import numpy as np
import pytest
from scipy import sparse
from scipy.cluster import hierarchy
from scipy.spatial.distance import pdist, squareform
from sklearn.cluster import AgglomerativeClustering as Peer
from sklearn.cluster import ward_tree as peer_ward_tree
from sklearn.datasets import make_circles, make_moons
from sklearn.feature_extraction import grid_to_graph
from sklearn.neighbors import kneighbors_graph

import gpuclust
from gpuclust import AgglomerativeClustering, cut_tree, linkage, ward_tree
from tests.data import assert_same_bits, assert_same_partition, blobs

METHODS = ["ward", "average", "complete", "single"]
POINTS = np.random.default_rng(0).random((600, 3))
GRAPHS = {
    "grid": grid_to_graph(20, 30),
    "knn": kneighbors_graph(POINTS, 6),
    "star": sparse.coo_array((np.ones(600), (np.full(600, 7), np.arange(600))), (600, 600)),
}


def assert_same_tree(got, want):
    np.testing.assert_array_equal(got[:, :2], np.sort(want[:, :2], axis=1))
    np.testing.assert_allclose(got[:, 2], want[:, 2], 1e-9)
    assert hierarchy.to_tree(got).count == len(got) + 1


def peer_tree(X, method, graph, **options):
    model = Peer(1, linkage=method, connectivity=graph, compute_distances=True, **options).fit(X)
    return np.column_stack([model.children_, model.distances_])


@pytest.mark.parametrize(("method", "graph"), list(itertools.product(METHODS, GRAPHS)))
def test_the_tree_is_scikit_learns(method, graph):
    got = linkage(POINTS, method, connectivity=GRAPHS[graph])
    assert_same_tree(got, peer_tree(POINTS, method, GRAPHS[graph]))


@pytest.mark.parametrize("metric", ["cityblock", "cosine"])
def test_features_and_both_forms_of_matrix_give_one_tree(metric):
    want, condensed = (
        peer_tree(POINTS, "average", GRAPHS["knn"], metric=metric),
        pdist(POINTS, metric),
    )
    for X, name in (POINTS, metric), (condensed, None), (squareform(condensed), "precomputed"):
        assert_same_tree(linkage(X, "average", name, connectivity=GRAPHS["knn"]), want)


def test_a_graph_may_be_dense_directed_or_a_callable():
    grid = GRAPHS["grid"]
    want = linkage(POINTS, "ward", connectivity=grid)
    for graph in grid.toarray() > 0, -sparse.tril(grid).tolil(), lambda X: grid_to_graph(20, 30):
        assert_same_bits(linkage(POINTS, "ward", connectivity=graph), want)


def test_a_threshold_counts_falling_heights_as_scikit_learn_does():
    options = {"n_clusters": None, "distance_threshold": 1.0, "connectivity": GRAPHS["grid"]}
    model = AgglomerativeClustering(**options).fit(POINTS)
    assert not hierarchy.is_monotonic(model.linkage_matrix_)
    assert_same_partition(model.labels_, Peer(**options).fit_predict(POINTS))


@pytest.mark.parametrize("seed", range(4))
def test_ward_around_several_hubs_is_scikit_learns(seed):
    rng, n = np.random.default_rng(seed), 700
    X = rng.normal(size=(n, 1 + 2 * seed))
    spokes = np.tile(np.arange(n), 2), rng.integers(2 + seed, size=2 * n)
    others = rng.integers(n, size=(2, n * seed // 6))
    graph = sparse.coo_array((np.ones(2 * n + len(others.T)), np.hstack([spokes, others])), (n, n))
    assert_same_tree(linkage(X, "ward", connectivity=graph), peer_tree(X, "ward", graph))


@pytest.mark.parametrize("kind", ["cauchy", "counts", "sorted"])
def test_a_hubs_fences_change_no_merge(kind):
    rng, n = np.random.default_rng(0), 600
    X = {
        "cauchy": rng.standard_cauchy((n, 3)),
        "counts": rng.poisson(2, (n, 2)) + rng.random((n, 2)) * 1e-3,
        "sorted": np.cumsum(rng.random((n, 1)), axis=0),
    }[kind]
    first = np.concatenate([np.zeros(n - 1, int), rng.integers(n, size=n // 3)])
    second = np.concatenate([np.arange(1, n), rng.integers(n, size=n // 3)])
    graph = sparse.coo_array((np.ones(len(first)), (first, second)), (n, n))
    assert_same_tree(linkage(X, "ward", connectivity=graph), peer_tree(X, "ward", graph))


def test_with_ties_ward_merges_a_closest_linked_pair():
    X, linked = np.random.default_rng(1).integers(0, 3, (30, 1)), grid_to_graph(5, 6).toarray()
    live = {row: [row] for row in range(30)}

    def height(a, b):
        size = 2 * len(a) * len(b) / (len(a) + len(b))
        return size**0.5 * abs(X[a].mean() - X[b].mean()) if linked[np.ix_(a, b)].any() else np.inf

    for node, (i, j, found, _) in enumerate(linkage(X, "ward", connectivity=linked), 30):
        least = min(itertools.starmap(height, itertools.combinations(live.values(), 2)))
        a, b = live.pop(int(i)), live.pop(int(j))
        np.testing.assert_allclose([found, height(a, b)], least, atol=1e-12)
        live[node] = a + b


@pytest.mark.parametrize("method", METHODS)
def test_components_are_joined_last_however_near(method):
    road = np.repeat([0, 1], 8)
    X = np.column_stack([np.tile(np.arange(8) ** 1.1, 2), 0.01 * road])
    Z = linkage(X, method, connectivity=np.kron(np.eye(2), np.eye(8, k=1)))
    assert_same_partition(cut_tree(Z, 2), road)
    assert_same_partition(cut_tree(Z, height=Z[-1, 2]), road)


def cliques(groups):
    members = sparse.csr_array((np.ones(len(groups)), (np.arange(len(groups)), groups)))
    return members @ members.T


def tight_groups(m, d):
    """Groups that every linkage forms first, so a graph of them changes no later merge."""
    rng = np.random.default_rng(m)
    groups = rng.permutation(np.repeat(np.arange(m), rng.integers(1, 4, m)))
    return rng.random((m, d))[groups] + 1e-6 * rng.standard_normal((len(groups), d)), groups


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize(("m", "d"), [(2, 2), (40, 30), (1300, 2)])
def test_any_number_of_components_is_joined_by_the_linkage_itself(method, m, d):
    X, groups = tight_groups(m, d)
    forms = [(X, "euclidean")]
    if method != "ward":
        forms += [(X, "sqeuclidean"), (pdist(X), "euclidean")]
    for form, metric in forms:
        got = linkage(form, method, metric, connectivity=cliques(groups))
        want = hierarchy.linkage(pdist(X, metric), method)
        assert hierarchy.is_valid_linkage(got)
        np.testing.assert_allclose(got[1 - m :, 2:], want[1 - m :, 2:], 1e-9)
        assert_same_partition(cut_tree(got, m // 2), cut_tree(want, m // 2))


@pytest.mark.parametrize("method", METHODS)
def test_a_graph_without_edges_is_no_constraint(method):
    X = np.random.default_rng(0).random((30, 2))[np.arange(50_000) % 30 // 2 * 2]
    got = linkage(X, method, connectivity=sparse.csr_array((len(X), len(X))))
    np.testing.assert_allclose(got[:, 2], linkage(X, method)[:, 2], 1e-9)


def test_huge_components_are_compared_by_spaced_rows():
    X = np.concatenate([np.linspace(0, 1, 4000), np.linspace(3, 7, 4000), [50]])[:, None]
    graph = sparse.diags_array(np.diff(X[:, 0]) < 1, offsets=1, dtype=float)
    np.testing.assert_allclose(linkage(X, "average", connectivity=graph)[-2:, 2], [4.5, 47.25])
    with mock.patch("gpuclust.hierarchy.components.MOST_TERMS", 1e6):
        sampled = linkage(X, "average", connectivity=graph)[-2:]
    np.testing.assert_allclose(sampled[:, 2:], [[4.5, 8000], [47.25, 8001]], 0.002)


@pytest.mark.parametrize("method", METHODS)
def test_components_are_joined_alike_on_the_gpu(gpu, method):
    X, groups = tight_groups(25, 3)
    got = linkage(gpu.to_device(X), method, connectivity=cliques(groups))
    want = linkage(X, method, connectivity=cliques(groups), device="cpu")
    assert_same_bits(gpu.to_host(got), want)


@pytest.mark.parametrize(("graph", "n_clusters"), [(None, None), ("grid", None), ("knn", 7)])
def test_ward_tree_is_scikit_learns(graph, n_clusters):
    options = {"connectivity": GRAPHS.get(graph), "n_clusters": n_clusters, "return_distance": True}
    *got, heights = ward_tree(POINTS, **options)
    *want, peer_heights = peer_ward_tree(POINTS, **options)
    np.testing.assert_equal(got, want)
    np.testing.assert_allclose(heights, peer_heights)
    assert len(ward_tree(POINTS[:, 0])) == 4


@pytest.mark.parametrize("method", METHODS)
def test_a_flat_image_with_a_square_in_it(method):
    image = np.zeros((400, 400))
    image[50:200, 90:300] = 1
    Z = linkage(image.reshape(-1, 1), method, connectivity=grid_to_graph(400, 400))
    assert_same_partition(cut_tree(Z, 2), image.ravel())


@pytest.mark.filterwarnings("ignore")
def test_average_linkage_follows_moons_and_circles():
    moons = make_moons(1000, noise=0.04, random_state=0)
    for X, shapes in moons, make_circles(1000, noise=0.04, factor=0.5, random_state=0):
        model = AgglomerativeClustering(linkage="average", connectivity=kneighbors_graph(X, 10))
        assert_same_partition(model.fit_predict(X), shapes)


@pytest.mark.parametrize("method", ["ward", "average"])
def test_the_gpu_gives_the_same_bits(gpu, method):
    X = blobs(80, 3, 3, dtype=np.float32)[0]
    graph = kneighbors_graph(X, 4)
    got = linkage(gpu.to_device(X), method, connectivity=graph)
    assert_same_bits(gpu.to_host(got), linkage(X, method, connectivity=graph, device="cpu"))


def test_a_bad_graph_is_named():
    with pytest.raises(ValueError, match="16 x 16, but X has 600 rows"):
        linkage(POINTS, connectivity=grid_to_graph(4, 4))
    with pytest.raises(ValueError, match="NaN at row 0, column 1"):
        linkage(POINTS[:2], connectivity=[[0, np.nan], [1, 0]])


@pytest.mark.parametrize("method", METHODS)
def test_a_graph_of_distances_keeps_the_links_between_equal_rows(method):
    X = np.repeat(POINTS[:40], np.arange(40) % 6 + 1, axis=0)
    ones, lengths = (
        AgglomerativeClustering(linkage=method, connectivity=graph).fit(X)
        for graph in (gpuclust.kneighbors_graph(X, 3, mode=m) for m in ("connectivity", "distance"))
    )
    assert lengths.n_connected_components_ == ones.n_connected_components_
    assert_same_bits(lengths.linkage_matrix_, ones.linkage_matrix_)


def test_a_stored_zero_between_different_rows_is_no_link():
    chain = sparse.csr_array(([0.0, 0.0, 1.0], ([0, 1, 2], [1, 2, 3])), (4, 4))
    model = AgglomerativeClustering(connectivity=chain).fit([[0], [0], [1], [9]])
    assert model.n_connected_components_ == 2
    assert_same_partition(model.labels_, [0, 0, 1, 1])
