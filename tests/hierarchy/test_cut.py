import numpy as np
import pytest
from scipy.cluster import hierarchy

from gpuclust import cut_tree
from tests.data import blobs

Z = hierarchy.linkage(blobs(60, 2, 4)[0], "average")


def test_cuts_are_scipys():
    counts, heights = [59, 17, 2, 1], [0.0, Z[20, 2], 3.0, 1e9]
    np.testing.assert_array_equal(cut_tree(Z, counts), hierarchy.cut_tree(Z, counts))
    np.testing.assert_array_equal(cut_tree(Z, height=heights), hierarchy.cut_tree(Z, None, heights))
    np.testing.assert_array_equal(cut_tree(Z, 60), np.arange(60))
    assert not cut_tree(Z, height=np.inf).any()


def test_without_a_count_or_height_every_cut_is_made():
    np.testing.assert_array_equal(cut_tree(Z), hierarchy.cut_tree(Z))


def test_a_count_is_met_exactly_among_equal_heights():
    tied = hierarchy.linkage(np.zeros((9, 1)))
    assert [cut_tree(tied, k).max() + 1 for k in range(1, 10)] == list(range(1, 10))


def test_a_chain_of_200_000_merges_needs_no_recursion():
    n = 200_000
    steps = np.arange(n - 1)
    chain = np.column_stack([steps + 1, n + steps - 1, steps, steps + 2])
    chain[0, 1] = 0
    assert np.bincount(cut_tree(chain, 3)).tolist() == [n - 2, 1, 1]


def test_heights_decide_where_rows_are_not_sorted():
    assert cut_tree([[0, 1, 5, 2], [2, 3, 1, 2], [4, 5, 9, 4]], height=2).tolist() == [0, 1, 2, 2]


def test_a_single_row_is_one_cluster():
    assert cut_tree(np.empty((0, 4)), 1).tolist() == [0]


def test_a_tree_on_the_gpu_gives_labels_there(gpu):
    np.testing.assert_array_equal(gpu.to_host(cut_tree(gpu.to_device(Z), 4)), cut_tree(Z, 4))


@pytest.mark.parametrize(
    ("tree", "options", "message"),
    [
        (Z, {"n_clusters": [2], "height": 1}, "both"),
        (Z, {"n_clusters": 61}, "too few rows"),
        (Z, {"n_clusters": 2.5}, "integer"),
        (Z, {"height": np.nan}, "height"),
        (Z[:, :3], {"n_clusters": 2}, "shape"),
        ([[0, 3, 1, 2], [1, 2, 2, 3]], {"n_clusters": 2}, "row 0"),
        ([[0, 1, 1, 2], [1, 3, 2, 3]], {"n_clusters": 2}, "more than once"),
        ([[0, 1, np.nan, 2]], {"n_clusters": 2}, "NaN"),
    ],
)
def test_bad_input_is_named(tree, options, message):
    with pytest.raises(ValueError, match=message):
        cut_tree(tree, **options)
