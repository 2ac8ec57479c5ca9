"""Noise, places and topics from the command line."""

import pandas as pd
import pytest
from sklearn.metrics import silhouette_score

from gpuclust import metrics
from tests.tables.samples import TOPICS, groups, notes, places, strays


def test_noise_is_counted_apart_by_cluster_predict_and_score(run):
    frame = strays()
    frame.to_csv("sites.csv", index=False)
    line = "cluster sites.csv --method dbscan --eps 1 --out labels.csv --model model"
    assert "Noise: 4 rows (7%), labelled -1, outside the silhouette." in run(line).out
    summary, labels = run(f"{line} --json").json, pd.read_csv("labels.csv")["cluster"]
    assert (summary["rows"], summary["sizes"], summary["noise"]) == (54, [30, 20], 4)

    predicted = run("predict model sites.csv --out again.csv --json").json
    assert (predicted["sizes"], predicted["noise"], predicted["cautions"]) == ([30, 20], 4, [])
    assert run("predict model sites.csv").err.split()[-5:] == ["-1", "4", "7%", "7%", "noise"]

    scores, X = run("score sites.csv labels.csv --json").json, frame[["x", "y"]]
    assert (scores["clusters"], scores["noise"]) == (2, 4)
    assert scores["silhouette"] == pytest.approx(silhouette_score(X[:50], labels[:50]))
    assert scores["dbcv"] == pytest.approx(metrics.dbcv_score(X, labels))

    frame.assign(kind=[1] * 30 + [-1] * 24).to_csv("truth.csv", index=False)
    scores = run("score labels.csv truth.csv --against kind --json").json
    assert (scores["noise"], scores["adjusted_rand"]) == (4, 1)
    assert scores["adjusted_rand_with_noise"] < 1
    assert "noise" not in run("score truth.csv --labels kind --json").json  # -1 and 1 are classes


def test_all_noise_is_no_error(run):
    places().to_csv("places.csv", index=False)
    line = "cluster places.csv --method dbscan --metric haversine --eps 0.001 --out labels.csv"
    status, out, _ = run(line)
    assert status == 0
    assert "Every row is noise. To find clusters, raise --eps" in out
    assert run(f"{line} --json").json["clusters"] == []
    assert "--eps must be a number above 0, not 'far'" in run(line.replace("0.001", "far")).err


def test_a_column_of_text_gives_topics_and_labels_new_texts(run):
    notes().drop(columns="embedding").to_csv("notes.csv", index=False)
    clusters = run("cluster notes.csv --text body -k 3 --model model --json").json["clusters"]
    assert {word["word"] for word in clusters[1]["words"]} == set(TOPICS[1])
    assert clusters[1]["typical_texts"][0]["id"] in clusters[1]["members"]
    new = b'note,body\nx,"Sun, moon and stars"\ny,\n'
    assert run("predict model -", new).out == "note,cluster\nx,2\ny,\n"


@pytest.mark.parametrize(
    "options", ["--method leiden --neighbors 8 --resolution 0.3", "-k 3 --memory-limit 100KB"]
)
def test_an_embedding_gives_named_topics_whether_loaded_or_streamed(run, options):
    notes().to_parquet("notes.parquet")
    status, out, err = run(f"cluster notes.parquet {options} --out labels.csv --names")
    assert status == 0, err
    assert "embedding[" not in out
    assert "“A note on the" in out
    assert ("Streamed" in out) == ("memory" in options)
    table = pd.read_csv("labels.csv")
    assert (list(table), table["cluster"].tolist()) == (
        ["note", "cluster", "cluster_name"],
        [*groups(60)],
    )
    assert set(table["cluster_name"][0].split(", ")) < set(TOPICS[2])
