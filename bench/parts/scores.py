"""Scores that compare two labellings."""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from bench.job import OURS, Job

N_ROWS = 10_000_000


def _labellings(n_labels: int) -> list[np.ndarray]:
    rng = np.random.default_rng(0)
    true, other = rng.integers(n_labels, size=(2, N_ROWS))
    return [true, np.where(rng.random(N_ROWS) < 0.6, true, other)]


def ours(pair: list[np.ndarray], score: str, device: str) -> Callable[[], Any]:
    from gpuclust import metrics
    from gpuclust.backends import select_backend

    resident = [select_backend(device).to_device(labels) for labels in pair]
    return functools.partial(getattr(metrics, score), *resident, device=device)


def scikit_learn(pair: list[np.ndarray], score: str) -> Callable[[], Any]:
    from sklearn import metrics

    return functools.partial(getattr(metrics, score), *pair)


def jobs(device: str) -> list[Job]:
    cases = [("adjusted_rand_score", n_labels, 5.0) for n_labels in (10, 1000, 1_000_000)]
    return [
        Job(
            f"{score}, {N_ROWS:,} rows, {n_labels:,} labels",
            functools.partial(_labellings, n_labels),
            {
                OURS: functools.partial(ours, score=score, device=device),
                "scikit-learn": functools.partial(scikit_learn, score=score),
            },
            lambda _, value: float(value),
            target,
            agrees=lambda ours, peer: abs(ours - peer) < 1e-9,
        )
        for score, n_labels, target in [*cases, ("v_measure_score", 100, None)]
    ]
