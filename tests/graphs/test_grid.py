import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.feature_extraction import image as peer

from gpuclust import grid_to_graph, img_to_graph

RNG = np.random.default_rng(0)


@pytest.mark.parametrize("shape", [(1, 1), (1, 5), (4, 6), (3, 1, 2), (3, 4, 5)])
@pytest.mark.parametrize("masked", [False, True])
def test_grids_and_grey_images_are_scikit_learns(backend, shape, masked):
    img = RNG.standard_normal(shape)
    mask = (img > -0.5) | (img == img.max()) if masked else None
    grid = grid_to_graph(*shape, mask=mask, device=backend.name)
    assert grid.dtype == int
    assert grid.has_canonical_format
    assert_array_equal(grid.toarray(), peer.grid_to_graph(*shape, mask=mask).toarray())
    graph = img_to_graph(img, mask=mask, device=backend.name)
    kept = mask.ravel() if masked else slice(None)
    assert_array_equal(graph.toarray(), peer.img_to_graph(img).toarray()[kept][:, kept])


def test_a_photograph_has_a_node_per_pixel(backend):
    img = RNG.integers(0, 256, (4, 5, 3), np.uint8)
    img[0, 1] = img[0, 0]
    colours, grid = img.reshape(20, 3).astype(float), grid_to_graph(4, 5)
    want = np.linalg.norm(colours[:, None] - colours, axis=2) * grid.toarray()
    graph = img_to_graph(img, device=backend.name)
    assert graph.nnz == grid.nnz  # equal colours stay linked
    assert_allclose(graph.toarray(), want)
    first = img_to_graph(img.transpose(2, 0, 1), channel_axis=0, gamma=1e-4, device=backend.name)
    assert_allclose(first.toarray(), np.exp(-1e-4 * want**2) * grid.toarray())
    assert img_to_graph(img, channel_axis=None).shape == (60, 60)


def test_the_result_takes_the_form_asked_for():
    assert grid_to_graph(2, 2, return_as=sparse.coo_matrix, dtype=bool).row.size == 12
    assert img_to_graph(np.eye(2, dtype="f4"), return_as=np.ndarray).dtype == np.float32
    assert img_to_graph(np.eye(2), mask=np.zeros((2, 2))).shape == (0, 0)


def test_bad_grids_are_refused():
    img = np.array([[0, 1, 2], [3, 4, np.nan]])
    assert img_to_graph(img, mask=~np.isnan(img)).shape == (5, 5)
    for message, call in {
        r"NaN.* at \(1, 2\)": lambda: img_to_graph(img),
        "mask has shape": lambda: grid_to_graph(3, 2, mask=img),
        "at least 1": lambda: grid_to_graph(0, 2),
        "2 or 3 axes": lambda: img_to_graph([1, 2]),
        "underflows": lambda: img_to_graph(img[:1], gamma=1e6),
        "limit": lambda: grid_to_graph(10**5, 10**5),
    }.items():
        with pytest.raises(ValueError, match=message):
            call()
