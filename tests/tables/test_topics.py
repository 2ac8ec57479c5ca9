"""Texts, embeddings, many categories and sparse matrices."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.feature_extraction.text import TfidfVectorizer

import gpuclust
from gpuclust.tables import cluster, features, profiles, topics
from tests.tables.samples import TOPICS, groups, notes, saved


def reloaded(model, folder):
    gpuclust.save(model, folder / "model")
    return gpuclust.load(folder / "model")


def assert_named_by_topic(result):
    assert_array_equal(result.labels, groups(60))
    for number, words in enumerate(TOPICS):
        assert set(result.cluster_names[number].split(", ")) < set(words)
        assert result.traits(number) == []


def test_texts_are_clustered_by_tf_idf_and_named_by_their_words(tmp_path):
    frame = notes().drop(columns="embedding")
    result = cluster(frame, 3, text="body")
    assert_named_by_topic(result)
    peer = TfidfVectorizer(min_df=2, stop_words="english").fit_transform(frame["body"])
    assert_allclose(result.features.toarray(), peer.toarray(), rtol=1e-6)
    assert (result.metric, list(result.other_profiles)) == ("cosine", ["stars"])
    word = result.words(0)[0]
    holds = frame["body"].str.contains(word.word)
    assert (word.share, word.overall) == pytest.approx(
        (holds[groups(60) == 0].mean(), holds.mean())
    )
    for name, text in result.typical_texts(1):
        assert frame.set_index("note")["body"][name] == text
        assert name in result.members(1)

    model = reloaded(result.model, tmp_path)
    assert_array_equal(model.predict(frame), result.labels)
    new = pd.DataFrame({"Body": ["A RIVER, and a boat!", "unheard of", None, "bread"]})
    assert model.predict(new).tolist() == [1, -1, -1, 0]


def test_an_empty_document_gets_no_cluster_whatever_the_policy():
    frame = notes().drop(columns="embedding")
    frame.loc[[3, 4, 5], "body"] = [None, " ", "and the"]
    result = cluster(frame, 3, text="body")
    assert np.flatnonzero(result.table["cluster"].isna()).tolist() == [3, 4, 5]
    assert any("no cluster to 3 rows" in note and "n3, n4, n5" in note for note in result.notes)
    with pytest.raises(ValueError, match="no two texts in 'body' share a word"):
        cluster(frame.assign(body="the"), 3, text="body")
    with pytest.raises(ValueError, match="'stars' holds no text"):
        cluster(frame, 3, text="stars")


@pytest.mark.parametrize(
    "options",
    [
        {"method": "leiden", "neighbors": 8, "resolution": 0.3},
        {"method": "hdbscan", "reduce": "umap:2", "metric": "cosine", "min_size": 9},
        {"method": "ward", "k": 3, "reduce": "pca:3"},
        {"method": "fuzzy", "k": 3, "reduce": "pca:3", "exclude": "embedding", "text": "body"},
    ],
)
def test_topics_are_described_by_their_texts_and_the_reduction_is_saved(tmp_path, options):
    result = cluster(frame := notes(), distance=True, **options)
    assert_named_by_topic(result)
    assert len(result.typical_texts(0)) == 3
    labelled = reloaded(result.model, tmp_path).label(frame[::-1], distance=True).table
    pd.testing.assert_frame_equal(labelled[::-1], result.table)


def test_rows_without_a_vector_are_dropped_even_if_no_other_row_has_one(tmp_path):
    model, frame = cluster(notes(), 3).model, notes(6)
    frame.loc[:1, "embedding"] = None
    frame.to_parquet(tmp_path / "new.parquet")
    typed = pd.read_parquet(tmp_path / "new.parquet", dtype_backend="pyarrow")
    for rows in frame, frame[:2], typed[:2]:
        assert model.predict(rows, missing="drop-rows").tolist()[:2] == [-1, -1]
    with pytest.raises(ValueError, match="missing values"):
        model.predict(frame[:2])


def test_the_notes_say_where_an_option_could_not_apply():
    assert "nearest 59," in str(cluster(notes(), method="leiden", neighbors=99).notes)
    assert "counted equally" in str(cluster(notes(), 3, reduce="pca:3", row_weights="stars").notes)


@pytest.mark.parametrize("numbered", [False, True])
def test_no_text_is_taken_for_a_separator_a_total_or_a_footnote(tmp_path, numbered):
    texts = ["my bill; wrong subtotal", "", "Subtotal", "a late, late van", "Note: the van is late"]
    lines = ["body", *texts]
    if numbered:
        lines = ["id,body,stars", *(f'n{n},"{text}",' for n, text in enumerate(texts))]
    result = cluster(path := saved(tmp_path, "\n".join(lines)), 2, text="body")
    assert result.table["cluster"].tolist() == [0, pd.NA, 0, 1, 1]
    assert result.model.predict(path).tolist() == [0, -1, 0, 1, 1]


def test_a_method_that_needs_dense_rows_takes_few_and_names_the_option_for_many():
    frame = notes().drop(columns="embedding")
    result = cluster(frame, 3, method="fuzzy", text="body")
    assert_array_equal(result.model.predict(frame), groups(60))
    with pytest.raises(ValueError, match="reduce='pca:50'"):
        cluster(sparse.eye_array(10_000), 3, method="gmm")


def test_a_map_measures_by_the_metric_and_the_method_in_the_map():
    result = cluster(notes(), 3, reduce="umap:2", metric="minkowski", p=3)
    assert (result.reducer.metric_kwds, result.metric, result.p) == ({"p": 3}, "euclidean", None)


def test_a_bare_embedding_is_named_by_its_most_typical_row():
    result = cluster(notes().drop(columns="body"), 3)
    assert all(name.startswith("around n") for name in result.cluster_names)
    assert (result.traits(0), result.profiles.shape) == ([], (3, 40))


def test_the_words_of_many_texts_come_from_a_sample_of_each_cluster(monkeypatch):
    monkeypatch.setattr(topics, "READ_ROWS", 30)
    monkeypatch.setattr(topics, "LEAST_READ", 9)
    assert_named_by_topic(cluster(notes(), 3))


@pytest.mark.parametrize("scale", ["none", "standard"])
def test_many_categories_stay_sparse_and_weigh_as_a_few_would(tmp_path, monkeypatch, scale):
    rng, group = np.random.default_rng(0), groups(900)
    towns = np.where(rng.random(900) < 0.6, group, rng.integers(3, 600, 900))
    frame = pd.DataFrame({"x": rng.normal(group, 0.05), "town": [f"t{n}" for n in towns]})
    options = {"include": "town", "scale": scale, "column_weights": {"town": 0.5}}
    monkeypatch.setattr(profiles, "MOST_CELLS", 0)
    result = cluster(frame, 3, **options)
    assert sparse.issparse(result.features)
    assert_array_equal(result.labels, group)
    assert "town=t1" in [trait.column for trait in result.traits(1)]
    assert result.profiles.iloc[:, 1:].sum(axis=1).tolist() == pytest.approx([1, 1, 1])
    new = pd.DataFrame({"x": [2, 1], "town": ["t2", "elsewhere"]})
    assert reloaded(result.model, tmp_path).predict(new).tolist() == [2, 1]
    monkeypatch.setattr(features, "MOST_DENSE_CATEGORIES", 1000)
    shifts = result.features.toarray() - cluster(frame, 3, **options).features
    assert_allclose(np.ptp(shifts, axis=0), 0, atol=1e-12)


def test_a_blank_among_many_categories_is_a_missing_value():
    frame = pd.DataFrame({"x": groups(900), "town": [None, *(f"t{n % 300}" for n in range(899))]})
    with pytest.raises(ValueError, match="1 missing value, the first in row 0, column 'town'"):
        cluster(frame, 3, include="town")
    with pytest.raises(ValueError, match="nearly every row has its own value of 'town'"):
        cluster(frame[:250], 3, include="town")
    assert len(cluster(frame, 3, include="town", missing="drop-rows").labels) == 899
    assert cluster(frame, 3, include="town", missing="median").features[[0]].nnz == 1


def test_a_sparse_matrix_is_an_input_and_is_left_alone(tmp_path):
    X = TfidfVectorizer(min_df=2, stop_words="english").fit_transform([*notes()["body"], ""])
    sparse.save_npz(path := tmp_path / "rows.npz", X.tocsc())
    indices = X.indices.copy()
    result = cluster(path, 3, metric="cosine")
    assert result.table["cluster"].tolist() == [*groups(60), pd.NA]
    assert_array_equal(reloaded(result.model, tmp_path).predict(X), [*groups(60), -1])
    assert_array_equal(X.indices, indices)
    with pytest.raises(
        ValueError, match="needs a sparse matrix of 19 columns, but the matrix has 5"
    ):
        result.model.predict(X[:, :5])
    with pytest.raises(ValueError, match="a sparse matrix takes no --scale"):
        cluster(X, 3, scale="standard")
    with pytest.raises(ValueError, match="NaN at row 1, column 2"):
        cluster(sparse.coo_array(([1, np.nan], ([0, 1], [0, 2]))), 2)
    np.savez(path, X=np.eye(3))
    with pytest.raises(ValueError, match="is no matrix from scipy"):
        cluster(path, 2)
