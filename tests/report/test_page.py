import re

import numpy as np
import pandas as pd
import pytest
from scipy.spatial.distance import cdist
from sklearn.datasets import make_circles
from sklearn.metrics import silhouette_samples

from gpuclust import plot, tables
from gpuclust.report import render
from tests.report.page import listed, parse, pictures, shops, text
from tests.tables.samples import customers

pytestmark = pytest.mark.filterwarnings("error")
COMMON = {"Map of the clusters", "Centres and spreads", "Silhouettes", "Similarity of the rows"}


@pytest.fixture(scope="module")
def frame():
    frame = shops(45, spread=4)
    frame["measure 1"] = 1000 * frame["measure 1"] + 50_000
    frame.loc[44, "measure 0"] = np.nan
    return frame


@pytest.fixture(scope="module")
def result(frame):
    return tables.cluster(frame, k=3, scale="standard", missing="drop-rows")


@pytest.fixture(scope="module")
def html(result):
    return render(result)


def rivals(card):
    return [int(badge.text) for badge in card.findall(".//ul[@class='names borderline']//span")]


def test_it_says_what_was_done_to_the_data(result, html):
    told = text(parse(html).find(".//section[@id='preparation']"))
    assert result.notes
    assert all(note in told for note in result.notes)
    assert "44 rows by k-means" in told


def test_profiles_are_in_the_original_units(frame, result, html):
    shown = [
        [float(cell.text.replace(",", "").replace("−", "-")) for cell in row.findall("td")]
        for row in parse(html).findall(".//section[@id='profiles']//tbody/tr")
    ]
    values = frame.dropna().drop(columns="shop")
    want = np.vstack([values.groupby(result.labels).mean(), values.mean()]).T
    assert (abs(shown - want) < 0.01 * values.std().to_numpy()[:, None]).all()


def test_typical_members_are_nearest_the_centre_and_borderline_ones_nearest_midway(result, html):
    X, labels = result.features, result.labels
    table = cdist(X, [X[labels == cluster].mean(axis=0) for cluster in range(3)])
    for cluster, card in enumerate(parse(html).findall(".//article")):
        members = np.flatnonzero(labels == cluster)
        own, second = np.sort(table[members])[:, :2].T
        typical, borderline = listed(card, "typical"), listed(card, "borderline")
        assert len(typical) == min(5, len(members) // 3)
        assert len(borderline) == min(len(typical), np.sum(second < 2 * own))
        central = [f"shop {row}" for row in members[np.argsort(own)]]
        assert typical == [name for name in central if name not in borderline][: len(typical)]
        doubtful = members[np.argsort(-own / second)][: len(borderline)]
        assert borderline == [f"shop {row}" for row in doubtful]
        assert rivals(card) == np.argsort(table[doubtful])[:, 1].tolist()
        assert listed(card, "members") == [f"shop {row}" for row in members]
        assert plot.color(cluster) in card.get("style")


def test_without_centres_borderline_members_have_the_lowest_silhouettes():
    result = tables.cluster(shops(spread=4), k=3, method="average")
    values = silhouette_samples(result.features, result.labels)
    card = parse(render(result)).find(".//article")
    worst = np.where(result.labels == 0, values, np.inf).argmin()
    assert listed(card, "borderline")[0] == f"shop {worst}"
    means = pd.Series(cdist(result.features, result.features)[worst]).groupby(result.labels).mean()
    assert rivals(card)[0] == means.drop(0).idxmin()


def test_the_page_fetches_nothing_and_repeats(result, html):
    assert all(link.startswith("data:") for link in re.findall(r'(?:src|href)="([^"]*)"', html))
    assert not re.search(r"<script|url\(|@import", html)
    assert render(result) == html


@pytest.mark.parametrize(
    ("options", "extra"),
    [
        ({"k": "auto"}, {"Distances to the centres", "Scores for each number of clusters"}),
        ({"k": 3, "metric": "cosine"}, {"Distances to the centres"}),
        ({"k": 3, "method": "average", "metric": "minkowski", "p": 3}, {"Dendrogram"}),
        ({"k": 3, "method": "gmm"}, set()),
        ({"k": 3, "method": "spectral"}, {"Eigenvalues of the graph"}),
        ({"threshold": 12, "method": "ward"}, {"Dendrogram"}),
        ({"k": 3, "method": "bisecting"}, {"Dendrogram", "Distances to the centres"}),
    ],
    ids=["auto", "cosine", "minkowski", "gmm", "spectral", "ward", "bisecting"],
)
def test_the_pictures_suit_the_method_and_share_the_clusters_colours(options, extra):
    result = tables.cluster(shops(), **options)
    drawn = pictures(parse(render(result)))
    assert set(drawn) == COMMON | extra
    assert ("Ellipses" in drawn["Map of the clusters"]) == (result.method == "gmm")
    if result.method == "spectral":
        assert "gap after 3" in drawn["Eigenvalues of the graph"]
    for title in {"Map of the clusters", "Silhouettes", "Dendrogram"} & set(drawn):
        assert all(plot.color(cluster) in drawn[title] for cluster in range(result.n_clusters))


def test_separate_rings_are_not_said_to_overlap():
    X, _ = make_circles(200, noise=0.01, factor=0.5, random_state=0)
    page = parse(render(tables.cluster(X, k=2, method="single")))
    assert "overlap" not in text(page.find("header"))
    assert "curved clusters score low" in text(page)


def test_a_distance_matrix_has_no_map_and_no_profiles():
    X, names = shops(12).drop(columns="shop"), list("abcdefghijkl")
    frame = pd.DataFrame(cdist(X, X), columns=names)
    frame.insert(0, "town", names)
    page = parse(render(tables.cluster(frame, k=3, method="average", metric="precomputed")))
    assert set(pictures(page)) == {"Similarity of the rows", "Dendrogram", "Silhouettes"}
    assert page.find("main//table") is None
    assert sorted(n for card in page.iter("article") for n in listed(card, "members")) == names


@pytest.mark.parametrize(("n_rows", "n_features", "k"), [(9, 2, 1), (3, 1, 3)])
def test_one_cluster_or_one_row_for_each_has_no_silhouette(n_rows, n_features, k):
    page = parse(render(tables.cluster(shops(n_rows, n_features), k=k)))
    assert len(page.findall(".//article")) == k
    assert not re.search("silhouette|nan|on the border", text(page), re.IGNORECASE)


def test_what_is_left_out_of_many_clusters_and_features_is_counted():
    result = tables.cluster(shops(200, 50, 30), k=30)
    page = parse(render(result))
    assert "24 largest of the 30 clusters" in text(page)
    assert f"the others hold {result.sizes[24:].sum()} rows" in text(page)
    assert "40 of the 50 features" in text(page)
    assert len(page.findall(".//article")) == 24


@pytest.mark.large
def test_a_million_rows_make_a_small_page_that_says_what_it_sampled():
    html = render(tables.cluster(shops(1_000_000, 16, 8), k=8))
    assert len(html) < 3e6
    assert "silhouette of a sample of" in text(parse(html))
    assert "All 1,000,000 rows" in pictures(parse(html))["Map of the clusters"]


def test_no_row_of_distant_clusters_is_borderline():
    page = parse(render(tables.cluster(shops(spread=0.01), k=3)))
    assert not any(listed(card, "borderline") for card in page.iter("article"))
    assert "No row lies near the border" in text(page)


def test_sampled_silhouettes_show_the_largest_clusters_of_the_table(monkeypatch):
    monkeypatch.setattr("gpuclust.tables.separation.SILHOUETTE_TERMS", 0)
    X = np.repeat(np.arange(40.0), np.arange(120, 80, -1))[:, None] + np.zeros(3)
    drawn = pictures(parse(render(tables.cluster(X, k=40))))["Silhouettes"]
    assert [n for n in range(40) if plot.color(n) in drawn] == list(range(30))


@pytest.fixture(scope="module")
def customers_page():
    result = tables.cluster(customers(), 2, scale="standard", missing="mean", exclude="profit")
    result.rename({1: "<b>Regulars</b>"})
    result.notes.append("Left out a; b (text); --columns can choose them.")
    return result, parse(render(result))


def cells(row):
    return [text(cell) for cell in row]


def test_it_opens_with_the_named_clusters_their_shares_and_the_verdict(customers_page):
    header = customers_page[1].find("header")
    assert "How real are they?" in text(header)
    assert "Each cluster comes back" in text(header)
    first, second = map(cells, header.findall(".//tbody/tr"))
    assert first == ["0 low visits, low spend", "300", "75%", "25%", "100%"]
    assert second == ["1 <b>Regulars</b>", "100", "25%", "75%", "100%"]


def test_a_notebook_shows_the_opening_of_the_report(customers_page):
    result, page = customers_page
    fragment = parse(f"<body>{result._repr_html_()}</body></html>")
    assert text(fragment) == text(page.find("header"))


def test_method_notes_have_no_hints_for_the_command_line(customers_page):
    told = text(customers_page[1])
    assert "Left out a; b (text)." in told
    assert "--" not in told


def test_shares_are_percentages_and_a_rows_numbers_share_one_format(customers_page):
    page = customers_page[1]
    rows = {cells(row)[0]: cells(row)[1:] for row in page.findall("main//tbody/tr")}
    assert rows["gold"] == ["10%", "80%", "28%"]
    assert rows["share of the total"] == ["25%", "75%", "100%"]
    for name in "spend", "visits", "rating":
        assert len({len(cell.partition(".")[2]) for cell in rows[name]}) == 1
    (few,) = (cell for cell in page.iter("td") if "few" in cell.get("class", ""))
    assert few.get("title") == "20 of 100 rows"


def test_a_cut_of_one_cloud_is_called_one_for_a_stated_k_too():
    result = tables.cluster(np.random.default_rng(0).normal(size=(400, 3)), 4)
    assert "one continuous cloud" in text(parse(f"<body>{result._repr_html_()}</body></html>"))
    assert result.has_natural_groups is False


@pytest.mark.parametrize("columns", ["lat,lon", "size"])
def test_latitude_and_longitude_make_a_map_whether_or_not_they_are_clustered(columns):
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(
        rng.random((90, 3)) + np.array([59, -4, 0]), columns=["lat", "lon", "size"]
    )
    drawn = pictures(parse(render(tables.cluster(frame, 2, columns=columns))))
    assert "°N" in drawn["Where they are"]
    assert ("Map of the clusters" in drawn) == (columns == "size")


def test_centres_lie_inside_their_clusters_under_cosine(monkeypatch):
    drawn = []
    monkeypatch.setattr(plot, "clusters", lambda *given, **more: drawn.append((given, more)))
    X = np.random.default_rng(0).normal(size=(200, 30)) + 8 * np.eye(30)[np.arange(200) % 2]
    render(tables.cluster(X, 2, metric="cosine"))
    (((rows, labels), options),) = drawn
    assert np.allclose(options["centers"], pd.DataFrame(rows).groupby(labels).mean())
