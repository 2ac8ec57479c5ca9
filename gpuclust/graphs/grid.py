"""Graphs that link each pixel or voxel to those beside it."""

import math
from numbers import Integral

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from gpuclust.backends import moves_to_cpu, use_backend
from gpuclust.backends.base import Backend
from gpuclust.backends.interchange import gpu_index
from gpuclust.backends.records import FLOAT32, FLOAT64, Graph, Points
from gpuclust.graphs.sparse import edge_rows, to_sparse
from gpuclust.host.types import Float64s, Mask, Numbers
from gpuclust.neighbors.distances import SQUARED, gaussian_metric
from gpuclust.rows.inputs import LARGEST, Sparse, as_array, check_node_count, require_memory

NODE_BYTES = 200  # at the peak, for seven entries a node


@moves_to_cpu
def grid_to_graph(
    n_x: int,
    n_y: int,
    n_z: int = 1,
    *,
    mask: ArrayLike | None = None,
    return_as: type | None = None,
    dtype: DTypeLike = int,
    device: str = "auto",
) -> Sparse | Numbers:
    """The graph that links each cell of a grid to itself and to those that share a side with it.

    Parameters
    ----------
    n_x, n_y, n_z : int
        The grid's shape. Cells are numbered in C order.
    mask : bool array of the grid's shape, optional
        Only its true cells become nodes.
    return_as : sparse class or ``np.ndarray``, optional
        By default a CSR array: SciPy's, or CuPy's if the mask is on a GPU.
    dtype : dtype
        Of the ones that mark the edges. CuPy's sparse matrices are always floating point.
    device : {"auto", "cpu", "cuda", "cuda:N"}

    Examples
    --------
    >>> grid_to_graph(1, 3).toarray()
    array([[1, 1, 0],
           [1, 1, 1],
           [0, 1, 1]])
    """
    shape = n_x, n_y, n_z
    if not all(isinstance(side, Integral) and side >= 1 for side in shape):
        raise ValueError(f"n_x, n_y and n_z must be whole numbers of at least 1, not {shape}")
    shape = int(n_x), int(n_y), int(n_z)
    mask = _as_mask(mask, shape)
    with use_backend(device, mask) as backend:
        return _returned(backend, _grid(backend, shape, mask), mask, return_as, dtype)


@moves_to_cpu
def img_to_graph(
    img: ArrayLike,
    *,
    mask: ArrayLike | None = None,
    return_as: type | None = None,
    dtype: DTypeLike | None = None,
    channel_axis: int | str | None = "auto",
    gamma: float | None = None,
    device: str = "auto",
) -> Sparse | Numbers:
    """The grid of an image, with each edge weighing the distance between its two colours.

    Edges of weight zero are stored. As in scikit-learn, the diagonal holds a grey image's values;
    it is zero for colour.

    Parameters
    ----------
    img : array with two or three axes, and perhaps one more for its channels
    mask, return_as, device
        As for `grid_to_graph`. The mask has no channels.
    dtype : dtype, default float32 for a float32 image, else float64
    channel_axis : int, None or "auto"
        None for a grey image or volume. ``"auto"`` takes the last axis of four, or the last of
        three if its length is 3 or 4 and the mask does not cover it.
    gamma : float, optional
        If given, edges weigh the similarity ``exp(-gamma · d²)`` and the diagonal is 1, which
        suits spectral clustering. No weight is below the smallest normal number.

    Examples
    --------
    >>> img_to_graph([[[0, 0, 0], [0, 3, 4]]]).toarray()
    array([[0., 5.],
           [5., 0.]])
    """
    img = as_array(img, "img")
    if gamma is not None:
        gaussian_metric(gamma)
    colours = _channels_last(img, mask, channel_axis)
    shape = (*colours.shape[:-1], 1)[:3]
    mask = _as_mask(mask, shape)
    with use_backend(device, img) as backend:
        graph = _grid(backend, shape, mask)
        pixels = _pixels(backend, colours, mask)
        weights = _colour_weights(backend, graph, pixels, gamma)
        natural = np.float32 if img.dtype == np.float32 else np.float64
        dtype = natural if dtype is None else dtype
        if gamma is not None:  # a similarity that underflowed would cut a pixel off
            least = np.finfo(np.float32 if np.dtype(dtype) == np.float32 else np.float64).tiny
            weights = backend.xp.maximum(weights, float(least))
        return _returned(backend, graph._replace(weights=weights), img, return_as, dtype)


def _channels_last(img: Numbers, mask: ArrayLike | None, channel_axis: int | str | None) -> Numbers:
    if channel_axis == "auto":
        is_colour = (
            img.ndim == 3 and img.shape[2] in (3, 4) and (mask is None or np.ndim(mask) != 3)
        )
        channel_axis = -1 if is_colour or img.ndim == 4 else None
    if channel_axis is None:
        colours = img[..., None]
    elif isinstance(channel_axis, int | np.integer) and -img.ndim <= channel_axis < img.ndim:
        axes = list(range(img.ndim))
        axes.append(axes.pop(channel_axis))
        colours = img.transpose(*axes)
    else:
        raise ValueError(
            f"channel_axis must be an axis of img, None or 'auto', not {channel_axis!r}"
        )
    if colours.ndim not in (3, 4) or not colours.size:
        raise ValueError(
            f"img must have 2 or 3 axes besides its channels, none empty, but has shape {img.shape}"
        )
    return colours


def _as_mask(mask: ArrayLike | None, shape: tuple[int, ...]) -> Mask | None:
    if mask is None:
        return None
    mask = as_array(mask, "mask")
    sides = [[side for side in each if side != 1] for each in (mask.shape, shape)]
    if sides[0] != sides[1] and mask.shape != (math.prod(shape),):
        raise ValueError(f"mask has shape {mask.shape}, but the grid has shape {shape}")
    return mask.reshape(shape) != 0


def _grid(backend: Backend, shape: tuple[int, ...], mask: Mask | None) -> Graph:
    xp, size = backend.xp, math.prod(shape)
    check_node_count(size, "the grid")
    require_memory(backend, size * NODE_BYTES, f"a grid of {size:,} cells", "scale it down")
    kept = xp.ones(shape, bool) if mask is None else backend.to_device(mask)
    numbers = xp.cumsum(kept.reshape(-1), dtype=np.int32)
    nodes = xp.where(kept, numbers.reshape(shape) - 1, -1).astype(np.int32, copy=False)
    axes = [axis for axis in range(3) if shape[axis] > 1]
    # Each cell's links in rising order: back along each axis, itself, then forward.
    links = xp.full((*shape, 2 * len(axes) + 1), -1, np.int32)
    links[..., len(axes)] = nodes
    for place, axis in enumerate(axes):
        early, late = ((slice(None),) * axis + (part,) for part in (slice(-1), slice(1, None)))
        links[(*late, ..., place)], links[(*early, ..., -1 - place)] = nodes[early], nodes[late]
    links = links.reshape(size, -1) if mask is None else links[kept]
    present = links >= 0
    counts = xp.concatenate([xp.zeros(1, np.int64), xp.sum(present, axis=1, dtype=np.int64)])
    indices = links[present]
    return Graph(xp.cumsum(counts), indices, xp.ones(len(indices), np.float64), len(links))


def _pixels(backend: Backend, colours: Numbers, mask: Mask | None) -> Float64s:
    """The nodes' colours in float64. Cells outside the mask may hold anything."""
    flat = backend.to_device(colours).reshape(-1, colours.shape[-1])
    pixels = backend.read(Points(flat, FLOAT64))
    kept = None if mask is None else backend.to_device(mask).reshape(-1)
    bad = ~backend.xp.all(backend.xp.abs(pixels) <= LARGEST, axis=1)
    bad = bad if kept is None else bad & kept
    if bad.any():
        place = tuple(map(int, np.unravel_index(int(bad.argmax()), colours.shape[:-1])))
        raise ValueError(f"img has NaN, infinity or a huge value at {place}; fill it or mask it")
    return pixels if kept is None else pixels[kept]


def _colour_weights(
    backend: Backend, graph: Graph, pixels: Float64s, gamma: float | None
) -> Float64s:
    xp, rows = backend.xp, edge_rows(backend, graph).astype(np.int64)
    is_loop, columns = rows == graph.indices, graph.indices.astype(np.int64)
    squares = backend.paired_distances(Points.of(pixels), rows, columns, SQUARED)
    if gamma is None:
        weights = xp.sqrt(squares)
        if pixels.shape[1] == 1:
            weights[is_loop] = pixels[:, 0]
        return weights
    weights = backend.elementary("exp", squares * -float(gamma))
    if len(weights) > graph.n_rows and not weights[~is_loop].any():
        raise ValueError(f"with gamma={gamma:g} every similarity underflows to zero; lower it")
    return weights


def _returned(
    backend: Backend,
    graph: Graph,
    like: Numbers | Mask | None,
    return_as: type | None,
    dtype: DTypeLike,
) -> Sparse | Numbers:
    if gpu_index(like) is not None and np.dtype(dtype).kind != "f":
        dtype = np.float64
    if np.dtype(dtype) == np.float32:
        weights = backend.read(Points(graph.weights.reshape(-1, 1), FLOAT32)).reshape(-1)
    else:
        weights = graph.weights.astype(dtype, copy=False)
    matrix = to_sparse(backend, graph._replace(weights=weights), like)
    if return_as is None:
        return matrix
    return matrix.toarray() if return_as is np.ndarray else return_as(matrix)
