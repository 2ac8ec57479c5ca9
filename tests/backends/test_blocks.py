import numpy as np
import pytest
from scipy import sparse

from gpuclust.backends.records import Graph
from tests.data import assert_same_bits


def sparse_product(backend, matrix, block, base, factors):
    parts = matrix.indptr.astype(np.int64), matrix.indices, matrix.data
    graph = Graph(*map(backend.to_device, parts), matrix.shape[1])
    out = backend.block_memory(matrix.shape[0], block.shape[1])
    if base is not None:
        out[:] = backend.to_device(base)
    factors = None if factors is None else backend.to_device(factors)
    backend.sparse_product(
        graph, backend.to_device(block), out, None if base is None else out, factors
    )
    return backend.to_host(out)


@pytest.mark.parametrize("width", [4, 8, 12, 44])
def test_sparse_product_adds_to_a_scaled_base_in_place(backend, cpu, width):
    rng = np.random.default_rng(width)
    matrix = sparse.random_array((301, 77), density=0.04, format="csr", random_state=rng)
    block, base, factors = rng.random((77, width)), rng.random((301, width)), rng.random(width)
    for terms, added in ((None, None), 0), ((base, None), base), ((base, factors), base * factors):
        got = sparse_product(backend, matrix, block, *terms)
        np.testing.assert_allclose(got, matrix @ block + added, rtol=1e-14)
        assert_same_bits(got, sparse_product(cpu, matrix, block, *terms))


SHAPES = [(1, [4], 4), (1001, [1, 12, 12, 12], 12), (700, [3, 70, 9], 28), (2600, [8, 8], 8)]


@pytest.mark.parametrize(("n", "widths", "width"), SHAPES)
def test_gram_pairs_every_column_with_every_other(backend, cpu, n, widths, width):
    rng = np.random.default_rng(n)
    lefts, right = [rng.standard_normal((n, w)) for w in widths], rng.standard_normal((n, width))
    found = backend.block_gram([backend.to_device(a) for a in lefts], backend.to_device(right))
    np.testing.assert_allclose(backend.to_host(found), np.hstack(lefts).T @ right, atol=1e-11)
    assert_same_bits(backend.to_host(found), cpu.block_gram(lefts, right))


@pytest.mark.parametrize(("n", "widths", "width"), SHAPES)
def test_update_combines_blocks_into_two(backend, cpu, n, widths, width):
    rng = np.random.default_rng(n)
    blocks = [rng.standard_normal((n, w)) for w in widths]
    coefficients = rng.standard_normal((sum(widths), width + 4))

    def run(on):
        outs = [on.block_memory(n, w) for w in (width, 4)]
        on.block_update([on.to_device(a) for a in blocks], on.to_device(coefficients), outs)
        return np.hstack([on.to_host(out) for out in outs])

    np.testing.assert_allclose(run(backend), np.hstack(blocks) @ coefficients, atol=1e-12)
    assert_same_bits(run(backend), run(cpu))


def test_threads_do_not_change_a_gram_matrix(cpu, monkeypatch):
    block, found = np.random.default_rng(0).standard_normal((60_000, 12)), []
    for threads in "13":
        monkeypatch.setenv("OMP_NUM_THREADS", threads)
        found.append(cpu.block_gram([block, block], block))
    assert_same_bits(*found)


def test_short_launches_give_the_same_bits(emulated, cpu, monkeypatch):
    monkeypatch.setattr(emulated, "terms_per_launch", 3000)
    rng = np.random.default_rng(0)
    block, coefficients = rng.random((700, 4)), rng.random((4, 4))
    matrix = sparse.random_array((700, 700), density=0.002, format="csr", random_state=rng)

    def run(on):
        given, out = on.to_device(block), on.block_memory(700, 4)
        on.block_update([given], on.to_device(coefficients), [out])
        gram = on.to_host(on.block_gram([given, out], out))
        return np.vstack([on.to_host(out), gram, sparse_product(on, matrix, block, block, None)])

    assert_same_bits(run(emulated), run(cpu))
