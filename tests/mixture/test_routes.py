"""Every device, cut and source of rows gives the bits of the plain fit."""

import pickle

import numpy as np
import pytest
from sklearn.base import clone

from gpuclust import FuzzyCMeans, GaussianMixture
from gpuclust.backends.records import Points
from gpuclust.mixture import cmeans, e_step, em, predict
from gpuclust.rows.base import BLOCK_ROWS
from gpuclust.rows.checkpoint import Checkpoint
from gpuclust.rows.memory import ArrayRows
from gpuclust.rows.random import generator
from tests.data import assert_same_bits, blobs
from tests.mixture.oracles import KINDS
from tests.rows.support import CutRows

pytestmark = pytest.mark.filterwarnings("ignore:.*did not converge")

X = blobs(5 * BLOCK_ROWS + 300, 5, 3, spread=4, dtype=np.float32)[0]
WEIGHTS = np.random.default_rng(0).integers(0, 5, len(X)) / 3
SHORT = {"tol": 0, "max_iter": 4, "random_state": 0, "device": "cpu"}
MODELS = [
    *(GaussianMixture(3, covariance_type=kind, init_params="k-means++", **SHORT) for kind in KINDS),
    FuzzyCMeans(3, m=1.7, init="k-means++", **SHORT),
    GaussianMixture(3, **SHORT | {"tol": "auto", "max_iter": 8}),
]
NAMES = [*KINDS, "fuzzy", "default"]
each_model = pytest.mark.parametrize("model", MODELS, ids=NAMES)
each_estimator = pytest.mark.parametrize("model", MODELS[-3:], ids=NAMES[-3:])


def assert_same_fit(got, want, to_host=np.asarray):
    names = [name for name in vars(want) if name.endswith("_") and name != "device_"]
    assert len(names) >= 6
    for name in names:
        value = getattr(got, name)
        assert_same_bits(to_host(value) if hasattr(value, "shape") else value, getattr(want, name))


@each_model
def test_a_gpu_fit_has_the_bits_of_the_cpu(model, gpu):
    rows, weights = X[:2100], WEIGHTS[:2100]  # enough for the default start to draw a sample
    want = clone(model).fit(rows, sample_weight=weights)
    resident = gpu.to_device(rows)
    got = clone(model).set_params(device=gpu.name).fit(resident, sample_weight=weights)
    assert got.device_ == gpu.name
    assert_same_fit(got, want, gpu.to_host)
    assert_same_bits(gpu.to_host(got.predict_proba(resident)), want.predict_proba(rows))
    assert got.score(resident) == want.score(rows)
    assert_same_fit(pickle.loads(pickle.dumps(got)), want)


class PicklingRows(CutRows):
    """Steps, their arguments and their results travel as they would between machines."""

    def reduce(self, step, merge, *arguments):
        step, merge, arguments = pickle.loads(pickle.dumps((step, merge, arguments)))

        def remote(shard, *arguments):
            shard.state.clear()
            return pickle.loads(pickle.dumps(step(shard, *arguments)))

        return super().reduce(remote, merge, *arguments)


def whole_and_cut(cpu):
    cuts = BLOCK_ROWS, 4 * BLOCK_ROWS, 5 * BLOCK_ROWS
    weights = np.where(np.arange(len(X)) < BLOCK_ROWS, 0, WEIGHTS)  # one shard weighs nothing
    points = Points.of(X)
    return ArrayRows(cpu, points, None, weights), PicklingRows(cpu, points, weights, cuts)


@pytest.mark.parametrize("kind", KINDS)
def test_uneven_shards_give_the_same_mixture(kind, cpu):
    settings, found = em.Settings(3, kind, max_iter=4), []
    for rows in whole_and_cut(cpu):
        fit = em.fit_mixture(rows, settings, Checkpoint(generator(0)))
        plan = fit.model.components()
        extras = (
            fit.lower_bounds,
            predict.labels(rows, plan),
            float(predict.total_score(rows, plan)),
        )
        found.append([*fit.model[1:], *extras])
    for got, want in zip(*found, strict=True):
        assert_same_bits(got, want)


def test_uneven_shards_give_the_same_fuzzy_centres(cpu):
    settings, found = cmeans.Settings(3, max_iter=4), []
    for rows in whole_and_cut(cpu):
        fit = cmeans.fit_cmeans(rows, settings, Checkpoint(generator(0)))
        found.append([*fit, predict.labels(rows, cmeans.components(fit.centres, 2))])
    for got, want in zip(*found, strict=True):
        assert_same_bits(got, want)


def test_the_plain_functions_agree_with_the_estimator(cpu):
    rows, model = ArrayRows(cpu, Points.of(X)), GaussianMixture(3, random_state=0).fit(X)
    fit = em.fit_mixture(rows, em.Settings(3), Checkpoint(generator(0)))
    assert_same_bits(predict.labels(rows, fit.model.components()), model.predict(X))


@each_estimator
def test_a_memory_limit_does_not_show(model):
    want = clone(model).fit(X, sample_weight=WEIGHTS)
    got = clone(model).set_params(memory_limit="100kB").fit(X, sample_weight=WEIGHTS)
    assert_same_fit(got, want)
    assert_same_bits(got.predict_proba(X), want.predict_proba(X))
    assert got.score(X, sample_weight=WEIGHTS) == want.score(X, sample_weight=WEIGHTS)


@each_estimator
def test_a_folder_of_uneven_files_fits_as_their_rows_do(model, tmp_path):
    for number, part in enumerate(np.split(X, [7, 1500, 1501])):
        np.save(tmp_path / f"{number}.npy", part)
    want, got = clone(model).fit(X), clone(model).set_params(memory_limit="100kB").fit(tmp_path)
    assert_same_fit(got, want)
    assert_same_bits(got.confidence(tmp_path), want.confidence(X))


@each_estimator
@pytest.mark.parametrize("passes", [2, 5, 7])
def test_an_interrupted_fit_resumes_to_the_same_bits(model, passes, tmp_path, monkeypatch):
    monkeypatch.setattr("gpuclust.rows.checkpoint.LEAST_SECONDS", 0)
    monkeypatch.setattr("gpuclust.rows.checkpoint.COST_SHARE", np.inf)
    moments, calls = e_step.EStep.moments, []

    def counted(*arguments, **options):
        calls.append(None)
        if len(calls) == stop:
            raise KeyboardInterrupt
        return moments(*arguments, **options)

    monkeypatch.setattr(e_step.EStep, "moments", counted)
    model, stop = clone(model).set_params(n_init=2), 0
    model.set_params(**{"init" if hasattr(model, "init") else "init_params": "kmeans"})
    want, needed = clone(model).fit(X), len(calls)
    model.set_params(checkpoint=tmp_path / "fit.ckpt")
    stop = needed + passes + 1
    with pytest.raises(KeyboardInterrupt):
        model.fit(X)
    assert_same_fit(model.fit(X), want)
    assert len(calls) == 2 * needed + 1  # only the interrupted pass is made twice


def test_parameters_that_are_edited_in_place_count_at_once():
    model = GaussianMixture(2, means_init=[[0], [30]]).fit([[0], [2], [30], [34]])
    assert model.predict([[1]]) == 0
    model.means_[:] = model.means_[::-1].copy()
    assert model.predict([[1]]) == 1
