"""A card that fills up part of the way through a call must leave no trace in its result."""

import numpy as np
import pytest

import gpuclust
from gpuclust import backends, metrics
from gpuclust.backends import moves_to_cpu, use_backend
from gpuclust.rows.random import generator
from tests.data import assert_same_bits

X = np.random.default_rng(0).random((60, 3))
LABELS = np.arange(60) % 3


def fitted(kind, *arguments, **options):
    return lambda **how: kind(*arguments, **options, **how).fit_predict(X)


def unseeded(function, *arguments):
    return lambda random_state, device: function(*arguments, device=device)


CALLS = {
    "pairwise_distances": unseeded(gpuclust.pairwise_distances, X),
    "nearest_neighbors": unseeded(gpuclust.nearest_neighbors, X, 2),
    "linkage": unseeded(gpuclust.linkage, X, "ward"),
    "label scores": unseeded(metrics.adjusted_rand_score, LABELS, LABELS // 2),
    "KMeans": fitted(gpuclust.KMeans, 7, n_init=1),
    "BisectingKMeans": fitted(gpuclust.BisectingKMeans, 5),
    "spectral_embedding": lambda **how: gpuclust.spectral_embedding(X @ X.T, n_components=2, **how),
    "sampled silhouette": lambda **how: metrics.silhouette_score(X, LABELS, sample_size=20, **how),
}


@pytest.fixture
def full(emulated, monkeypatch):
    """``"auto"`` takes the card, on which nothing can be put. Lists the tries."""
    tries = []

    def refuse(*arguments):
        tries.append(arguments)
        raise MemoryError("out of memory")

    monkeypatch.setenv("GPUCLUST_DEVICE", "cuda")
    monkeypatch.setattr(emulated.driver, "to_device", refuse)
    monkeypatch.setattr(emulated.driver, "lane", refuse)
    return tries


@pytest.mark.parametrize("source", [np.random.default_rng, np.random.RandomState])
@pytest.mark.parametrize("name", CALLS)
def test_a_full_card_hands_over_with_the_same_draws(full, name, source):
    ours, plain = source(1), source(1)
    got = CALLS[name](random_state=ours, device="auto")
    assert full
    assert_same_bits(got, CALLS[name](random_state=plain, device="cpu"))
    assert ours.random() == plain.random()


@pytest.mark.parametrize("name", CALLS)
def test_a_card_that_was_asked_for_is_not_left(full, name):
    with pytest.raises(MemoryError, match=r"too little free memory.*device='auto'"):
        CALLS[name](random_state=0, device="cuda")


def test_draws_of_inner_calls_and_of_numpys_own_state_are_taken_back(full):
    @moves_to_cpu
    def outer(device):
        drawn = moves_to_cpu(lambda: generator(None).random())()
        with use_backend(device) as backend:
            return backend.to_device(np.array([drawn]))

    np.random.seed(3)
    want = outer("cpu")
    np.random.seed(3)
    assert outer("auto") == want
    assert backends.select_backend("auto").name == "cuda:0"  # the next call tries the card again
