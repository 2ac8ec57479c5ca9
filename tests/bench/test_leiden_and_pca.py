import pytest

from bench.model import count_on_emulator, total
from bench.model.areas import leiden as leiden_model
from bench.model.areas import pca
from gpuclust import Leiden
from gpuclust.community import leiden
from tests.community.test_leiden import random_graph


@pytest.mark.usefixtures("emulated")
def test_the_emulator_confirms_the_products_of_pca():
    assert pca.emulated(100, 70, 3).float32_terms == sum(pca.fmas(100, 70, 3))


@pytest.mark.usefixtures("emulated")
def test_the_emulator_confirms_the_launches_and_waits_of_leiden(monkeypatch):
    monkeypatch.setattr(leiden, "LAUNCH_SIZE", 200)
    monkeypatch.setattr(leiden, "RESTART_SIZE", 0)
    graph, model = random_graph(60), Leiden(affinity="precomputed", random_state=0, device="cuda")
    counted, emulated = (
        total(leiden_model.count(graph)),
        count_on_emulator(lambda _: model.fit(graph)),
    )
    assert counted.launches == pytest.approx(emulated.launches, rel=0.1)
    assert counted.waits == pytest.approx(emulated.waits, rel=0.1)
