import pytest

from bench import data
from bench.model.areas import umap


@pytest.mark.usefixtures("emulated")
def test_an_epoch_is_one_launch_without_a_wait_and_does_the_counted_work():
    X = data.blobs(128, 3)
    epochs = umap.emulated_fit(X, 2, umap.PERIOD) - umap.emulated_fit(X, 2, 0)
    assert (epochs.launches, epochs.waits, epochs.bus_bytes) == (umap.PERIOD, 0, 0)
    per_row = umap.graph_counts(X)[1] * (1 + umap.N_NEGATIVES) * umap.force_fmas(2) + 2
    assert epochs.float32_terms == pytest.approx(umap.PERIOD * len(X) * per_row, rel=0.02)
