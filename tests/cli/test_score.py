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
