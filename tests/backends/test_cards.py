"""A job on one card leaves nothing on another."""

import numpy as np
import pytest

import gpuclust
from gpuclust import backends
from tests import emulator
from tests.conftest import need
from tests.emulator import arrays
from tests.promise.cases import ESTIMATORS

X = np.random.default_rng(0).random((40, 3), np.float32)


@pytest.fixture
def second_card(monkeypatch):
    need(emulator.missing())
    cards = [emulator.backend(index=index) for index in range(2)]
    monkeypatch.setattr(backends, "_probe", lambda process, index: cards[index])
    arrays.allocated.clear()
    yield cards[1]
    assert arrays.allocated[1] > arrays.allocated[0] == 0
    assert arrays.current_card() == 0


@pytest.mark.parametrize("resident", [False, True])
@pytest.mark.parametrize("name", ESTIMATORS)
def test_a_fit_stays_on_its_card(second_card, name, resident):
    rows = second_card.to_device(X) if resident else X
    model = getattr(gpuclust, name)(2, device="auto" if resident else "cuda:1").fit(rows)
    assert model.device_ == "cuda:1"
    for method in "predict", "transform", "score":
        if hasattr(model, method):
            getattr(model, method)(rows)


@pytest.mark.parametrize(
    "call",
    [
        gpuclust.pairwise_distances,
        gpuclust.nearest_neighbors,
        gpuclust.linkage,
        lambda rows: gpuclust.metrics.silhouette_samples(rows, np.arange(len(rows)) % 2),
        lambda rows: gpuclust.metrics.davies_bouldin_score(rows, np.arange(len(rows)) % 2),
    ],
)
def test_a_function_stays_on_the_card_of_its_input(second_card, call):
    call(second_card.to_device(X))
