import collections

import pytest

from bench.model.areas import spectral
from bench.parts.spectral import circles
from gpuclust.backends.cuda import spectral as on_card
from gpuclust.backends.cuda.launch import Gpu


@pytest.mark.large
def test_the_cpus_counts_are_the_emulators_and_no_graph_crosses_the_bus(emulated, monkeypatch):
    X, launches, launch = circles(300, 0.12)[0], collections.Counter(), Gpu.launch

    def counted(gpu, variant, name, *arguments, **options):
        launches[name] += 1
        launch(gpu, variant, name, *arguments, **options)

    monkeypatch.setattr(Gpu, "launch", counted)
    monkeypatch.setattr(on_card, "SEARCH_STEPS", 1)
    monkeypatch.setattr(
        spectral.problem, "kmeans_labels", lambda on, rows, *_: (rows[:, 1] > 0) * 1
    )
    counts, stages = spectral.host_counts(X), spectral.emulated_stages(X)
    assert stages["LOBPCG"].float64_terms == counts["block FMAs"]
    assert launches["claim_sets"] == counts["rounds"]
    assert launches["list_terms"] == counts["product chunks"]
    assert launches["breadth_first_order"] == counts["search steps"]
    assert stages["graph"].bus_bytes < 2 * X.nbytes + 8 * len(X) + 6000
