"""Scores of a clustering: against another labelling, or against the data."""

from gpuclust.metrics.agreement import (
    adjusted_mutual_info_score,
    adjusted_rand_score,
    completeness_score,
    fowlkes_mallows_score,
    homogeneity_completeness_v_measure,
    homogeneity_score,
    mutual_info_score,
    normalized_mutual_info_score,
    pair_confusion_matrix,
    rand_score,
    v_measure_score,
)
from gpuclust.metrics.contingency import contingency_matrix
from gpuclust.metrics.dbcv import dbcv_score
from gpuclust.metrics.dispersion import (
    calinski_harabasz_score,
    davies_bouldin_score,
    inertia,
    quantization_error,
)
from gpuclust.metrics.matching import Matching, match_labels
from gpuclust.metrics.silhouette import (
    silhouette_by_cluster,
    silhouette_estimate,
    silhouette_samples,
    silhouette_score,
)

__all__ = [
    "Matching",
    "adjusted_mutual_info_score",
    "adjusted_rand_score",
    "calinski_harabasz_score",
    "completeness_score",
    "contingency_matrix",
    "davies_bouldin_score",
    "dbcv_score",
    "fowlkes_mallows_score",
    "homogeneity_completeness_v_measure",
    "homogeneity_score",
    "inertia",
    "match_labels",
    "mutual_info_score",
    "normalized_mutual_info_score",
    "pair_confusion_matrix",
    "quantization_error",
    "rand_score",
    "silhouette_by_cluster",
    "silhouette_estimate",
    "silhouette_samples",
    "silhouette_score",
    "v_measure_score",
]
