import numpy as np
import pytest
from scipy import optimize, sparse
from scipy.spatial.distance import pdist
from scipy.stats import spearmanr
from sklearn.datasets import load_digits, make_blobs
from sklearn.manifold import trustworthiness
from sklearn.neighbors import KNeighborsClassifier
from sklearn.utils.estimator_checks import check_estimator

from gpuclust import UMAP, nearest_neighbors
from gpuclust.backends.families.umap import GROUP, Epoch, Schedule, umap_kernels
from gpuclust.backends.neighbors import Merge
from gpuclust.graphs.sparse import as_graph, to_sparse
from gpuclust.reduction.layout import Descent
from gpuclust.reduction.umap import memberships
from tests.data import assert_same_bits

DIGITS, CLASSES = load_digits(return_X_y=True)
NOISE = np.random.default_rng(0).normal(size=(70, 4))


def test_memberships_decay_from_the_nearest_row_and_add_up(backend):
    distances = np.sort(np.random.default_rng(0).lognormal(size=(40, 14)), axis=1)
    with backend.active():
        got = memberships(backend, backend.to_device(distances), 3.9)
    for weights, row in zip(backend.to_host(got), distances - distances[:, :1], strict=True):
        beta = optimize.brentq(lambda beta, d: np.exp(-beta * d).sum() - 3.9, 0, 1e4, (row,))
        np.testing.assert_allclose(weights, np.exp(-beta * row), atol=1e-4)


def test_the_fuzzy_union_is_that_of_probabilities(backend):
    A = sparse.random_array((30, 30), density=0.3, format="csr", rng=0)
    with backend.active():
        got = to_sparse(backend, backend.symmetrized(as_graph(backend, A), Merge.FUZZY))
    assert_same_bits(got.toarray(), (A + A.T - A * A.T).toarray())


def test_a_schedule_samples_each_edge_in_proportion_to_its_weight(backend):
    A, xp = sparse.random_array((70, 70), density=0.2, format="csr", rng=0), backend.xp
    with backend.active():
        out = Schedule(xp.arange(3) * 12, xp.full((16, 24, GROUP), -1, np.int32))
        rows = xp.arange(70, dtype=np.int32)
        umap_kernels(backend).fill_schedule(as_graph(backend, A), rows, rows, xp.full(70, 101), out)
    samples = backend.to_host(out.partners).reshape(16, 2, 12, GROUP).transpose(1, 3, 0, 2)
    counts = [np.bincount(row + 1, minlength=71)[1:] for row in samples.reshape(2 * GROUP, -1)]
    assert np.abs(counts[:70] - 101 * A.toarray() / A.sum(axis=1)[:, None]).max() < 1
    assert not np.any(counts[70:])


@pytest.mark.parametrize(("a", "b"), [(1.577, 0.8951), (0.115, 1.929), (300.0, 0.79)])
@pytest.mark.parametrize("distance", [0.3, 1.0, 7.0])
def test_a_step_follows_the_gradient_of_the_cross_entropy(backend, a, b, distance):
    """Of two rows, each pulls the other and is the only one that can push it."""
    positions, partners = np.zeros((1, GROUP), np.float32), np.full((1, GROUP), -1, np.int32)
    positions[0, 1], partners[0, :2], rate = distance, (1, 0), 1e-5

    def moved(n_negatives):
        forces = Descent(a, b, 1.0, n_negatives, 1, rate).forces(ends=1)
        with backend.active():
            y, out = backend.to_device(positions), backend.xp.zeros((1, GROUP), np.float32)
            epoch = Epoch(backend.xp.arange(2), backend.to_device(partners), rate, 0.0, 0, 2)
            umap_kernels(backend).run_epoch(y, y, out, epoch, forces)
        return backend.to_host(out)[0, 0] / rate

    q = a * distance ** (2 * b)
    assert moved(0) == pytest.approx(min(2 * b * q / (1 + q) / distance, 4), rel=0.1)
    push = 2 * b * distance / (0.001 + distance**2) / (1 + q)
    assert moved(0) - moved(1) == pytest.approx(min(push, 4), rel=0.1)


@pytest.mark.parametrize(("min_dist", "curve"), [(0.1, (1.577, 0.895)), (0.5, (0.583, 1.334))])
def test_the_curve_is_that_of_umap_learn(min_dist, curve):
    model = UMAP(min_dist=min_dist, n_epochs=0).fit(NOISE)
    assert (model.a_, model.b_) == pytest.approx(curve, abs=1e-3)


@pytest.mark.parametrize("options", [{}, {"metric": "cosine", "n_components": 5, "min_dist": 0}])
def test_digits_keep_their_neighbours_and_new_ones_join_their_class(options):
    model = UMAP(random_state=0, **options).fit(DIGITS[::2])
    assert model.recall_ == 1
    assert trustworthiness(DIGITS[::2], model.embedding_, n_neighbors=15) > 0.975
    classifier = KNeighborsClassifier().fit(model.embedding_, CLASSES[::2])
    assert classifier.score(model.transform(DIGITS[1::2]), CLASSES[1::2]) > 0.96


def test_a_sheet_stays_in_one_piece():
    X = np.random.default_rng(0).random((1500, 2))
    Y = UMAP(random_state=0).fit_transform(X)
    lengths = np.linalg.norm(Y[nearest_neighbors(X, 10).indices] - Y[:, None], axis=2)
    assert np.mean(lengths > 2) < 0.02  # serial descent tears 1%
    assert spearmanr(pdist(X[:200]), pdist(Y[:200])).statistic > 0.9


def test_the_pieces_of_a_graph_stay_apart_though_one_is_far_away():
    X, labels = make_blobs(600, 20, centers=12, random_state=0)
    X[labels == 0] += 1e6
    Y = UMAP(random_state=0).fit_transform(X)
    assert KNeighborsClassifier().fit(Y, labels).score(Y, labels) == 1


def test_rows_of_the_fit_get_their_own_positions_and_copies_count_once():
    copies = np.random.default_rng(0).integers(3, size=200)
    X = np.vstack([NOISE, NOISE[copies]])
    model, want = UMAP(random_state=0).fit(X), UMAP(random_state=0).fit_transform(NOISE)
    assert_same_bits(model.embedding_, np.vstack([want, want[copies]]))
    assert_same_bits(model.transform(X), model.embedding_)


def test_a_later_edit_of_the_input_or_the_result_does_not_sway_the_model():
    model, X = UMAP(random_state=0), NOISE.copy()
    result = model.fit_transform(X)
    want, X[:], result[:] = result.copy(), 0, 0
    assert_same_bits(model.transform(NOISE), want)


ODD = {
    "one row": NOISE[:1],
    "two rows": NOISE[:2],
    "fewer rows than neighbours": NOISE[:9],
    "equal rows": np.ones((40, 3)),
    "a constant column": np.c_[NOISE[:, :1], np.ones(70)],
    "equal distances": np.eye(70),
    "a hub": np.vstack([np.zeros(200), np.eye(200)]),
    "an isolated row": np.vstack([NOISE, NOISE[:1] + 1e9]),
    "huge": NOISE * 1e110,
    "tiny": NOISE * 1e-130,
}


@pytest.mark.parametrize("name", ODD)
@pytest.mark.parametrize("metric", ["euclidean", "sqeuclidean"])
def test_odd_rows_get_finite_positions_of_their_own(name, metric):
    X = ODD[name]
    model = UMAP(n_components=3, metric=metric, n_epochs=50, random_state=0).fit(X)
    assert np.isfinite(np.vstack([model.embedding_, model.transform(X * 1.01)])).all()
    assert len(np.unique(model.embedding_, axis=0)) == len(np.unique(X, axis=0))


def test_a_given_start_is_kept_in_shape():
    Y = UMAP(init=NOISE[:, :2], n_epochs=0).fit_transform(NOISE)
    assert np.corrcoef(Y[:, 1], NOISE[:, 1])[0, 1] > 0.9999


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"n_neighbors": 1}, "n_neighbors must be an integer of at least 2"),
        ({"n_components": 0}, "n_components must be"),
        ({"n_components": 10**9}, "n_components must be at most 256"),
        ({"min_dist": 2}, "min_dist=2 must be at most spread=1"),
        ({"spread": 0}, "spread must be"),
        ({"learning_rate": 1e30}, "learning_rate must be at most"),
        ({"a": 1}, "a and b go together"),
        ({"n_epochs": -1}, "n_epochs must be"),
        ({"recall": 2}, "recall must be"),
        ({"metric": "nonsense"}, "metric must be one of"),
        ({"init": "nonsense"}, "init must be one of"),
        ({"init": NOISE}, r"init must have shape \(70, 2\)"),
        ({"init": NOISE[:, :2] * np.nan}, "init must be finite"),
    ],
)
def test_a_bad_option_is_named(options, message):
    with pytest.raises(ValueError, match=message):
        UMAP(**options).fit(NOISE)


def test_scikit_learns_checks_pass():
    check_estimator(UMAP(n_epochs=5), on_skip=None)
