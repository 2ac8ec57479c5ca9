from pathlib import Path

import numpy as np
import pytest
from sklearn import metrics

from gpuclust.tables import scoring
from tests.tables.samples import FEATURES, groups, shops

TRUTH = np.array(list("caabaccabcba"))


@pytest.mark.parametrize("line", ["both.csv", "shops.csv shuffled.csv", "shops.csv bare.txt"])
def test_a_labelling_is_judged_by_the_features(run, line):
    table = shops().assign(cluster=groups(), distance=np.linspace(0, 900, 12))
    table.to_csv("both.csv", index=False)
    table[["shop", "cluster"]][::-1].to_csv("shuffled.csv", index=False)
    np.savetxt("bare.txt", groups(), "%d")
    scores = run(f"score {line} --scale none --json").json
    for name in "silhouette", "calinski_harabasz", "davies_bouldin":
        peer = getattr(metrics, f"{name}_score")
        assert scores[name] == pytest.approx(peer(table[FEATURES], groups()))


@pytest.mark.parametrize("line", ["both.csv --against truth", "both.csv truth.csv"])
def test_two_labellings_are_compared(run, line):
    table = shops().assign(cluster=groups(), truth=TRUTH)
    table.loc[0, "cluster"] = None
    table.to_csv("both.csv", index=False)
    table[["shop", "truth"]][::-1].to_csv("truth.csv", index=False)
    scores = run(f"score {line} --json").json
    for name in "adjusted_rand", "rand", "homogeneity", "completeness", "normalized_mutual_info":
        peer = getattr(metrics, f"{name}_score")
        assert scores[name] == pytest.approx(peer(TRUTH[1:], groups()[1:]))
    assert (scores["rows"], scores["matching"]["0"]) == (11, "a")
    assert "Adjusted Rand" in run(f"score {line}").out


def test_labels_that_do_not_fit_the_table_are_refused(run):
    Path("few.csv").write_text("cluster\n0\n1\n")
    assert "2 labels for 12 rows" in run("score shops.csv few.csv --scale none").err
    Path("other.csv").write_text("shop,cluster\nx,0\ny,1\n")
    assert "no shop in other.csv matches" in run("score shops.csv other.csv --scale none").err


def test_a_costly_silhouette_is_estimated_and_says_so(run, monkeypatch):
    monkeypatch.setattr(scoring, "EXACT_TERMS", 1)
    monkeypatch.setattr(scoring, "ESTIMATE_ROWS", 50)
    shops(300).assign(cluster=groups(300)).to_csv("both.csv", index=False)
    assert "estimated from 50 rows" in run("score both.csv --scale none").out


def test_a_feature_called_distance_counts_but_our_own_column_does_not(run):
    shops().assign(distance=np.arange(12) * 100.5).to_csv("trips.csv", index=False)
    for added in "", "--distance":
        fit = run(f"cluster trips.csv -k 3 --keep-columns {added} --out all.csv --json").json
        assert run("score all.csv --json").json["inertia"] == pytest.approx(fit["inertia"])
        assert run("cluster all.csv -k 3 --json").json["inertia"] == fit["inertia"]


def test_rows_are_matched_by_as_many_ids_as_it_takes(run):
    Path("a.csv").write_text("town,day,cluster\nx,mo,0\nx,tu,1\ny,mo,1\ny,tu,2\n")
    Path("b.csv").write_text("town,day,cluster\nx,tu,b\nx,mo,a\ny,we,a\ny,mo,b\n")
    scores = run("score a.csv b.csv --json").json
    assert (scores["rows"], scores["matching"]) == (3, {"0": "a", "1": "b"})


def test_one_cluster_cannot_be_judged(run):
    shops().assign(cluster=0).to_csv("one.csv", index=False)
    assert "12 rows in 1 cluster;" in run("score one.csv").err
