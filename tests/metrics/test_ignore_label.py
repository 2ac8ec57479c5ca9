"""A score with `ignore_label` is the score of the other rows."""

import numpy as np
import pytest

from gpuclust import metrics, pairwise_distances

RNG = np.random.default_rng(0)
LABELS = RNG.integers(-1, 3, 90)
X, TRUTH, KEPT = RNG.normal(size=(90, 3)) + LABELS[:, None], RNG.integers(-1, 3, 90), LABELS != -1


@pytest.mark.parametrize(
    "score",
    [
        metrics.silhouette_score,
        metrics.silhouette_estimate,
        metrics.calinski_harabasz_score,
        metrics.davies_bouldin_score,
        metrics.inertia,
        metrics.quantization_error,
    ],
)
def test_scores_against_the_data(score, backend):
    expected = score(X[KEPT], LABELS[KEPT], device="cpu")
    assert score(X, LABELS, ignore_label=-1, device=backend.name) == expected
    assert score(X, LABELS.astype(str), ignore_label="-1") == expected
    assert score(X, LABELS, ignore_label=7) == score(X, LABELS) != expected
    with pytest.raises(ValueError, match="none is left"):
        score(X, np.full(90, -1), ignore_label=-1)


@pytest.mark.parametrize(
    "score", [metrics.adjusted_rand_score, metrics.v_measure_score, metrics.mutual_info_score]
)
def test_scores_against_a_labelling(score):
    assert score(TRUTH, LABELS, ignore_label=-1) == score(TRUTH[KEPT], LABELS[KEPT])


def test_weights_tables_and_single_rows():
    weights, table = np.arange(90.0), pairwise_distances(X)
    weighted = metrics.inertia(X, LABELS, sample_weight=weights, ignore_label=-1)
    assert weighted == metrics.inertia(X[KEPT], LABELS[KEPT], sample_weight=weights[KEPT])
    scores = metrics.silhouette_samples(table, LABELS, metric="precomputed", ignore_label=-1)
    assert np.isnan(scores[~KEPT]).all()
    np.testing.assert_allclose(scores[KEPT], metrics.silhouette_samples(X[KEPT], LABELS[KEPT]))
    assert metrics.silhouette_by_cluster(X, LABELS, ignore_label=-1).labels.tolist() == [0, 1, 2]
