import numpy as np
import pytest

from gpuclust.backends.records import Points
from gpuclust.neighbors.distances import parse_metric
from gpuclust.rows.inputs import prepare
from tests.data import assert_same_bits, blobs


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_pairs_have_the_bits_of_the_table(backend, cpu, dtype):
    X = blobs(40, 19, 3, dtype=dtype)[0]
    first, second = np.random.default_rng(0).integers(0, 40, (2, 301))
    for name in "euclidean", "manhattan", "chebyshev", "minkowski", "correlation":
        metric = parse_metric(name, 3)
        on_host = prepare(cpu, X, metric).points
        norms = None if on_host.norms is None else backend.to_device(on_host.norms)
        points = Points(backend.to_device(X), on_host.dtype, norms)
        got = backend.paired_distances(points, *map(backend.to_device, (first, second)), metric)
        assert_same_bits(
            backend.to_host(got), cpu.distances(on_host, on_host, metric)[first, second]
        )
