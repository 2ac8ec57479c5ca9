"""Reports on noise, on very many clusters, and on topics."""

import numpy as np
import pytest

from gpuclust import tables
from gpuclust.report import render
from tests.report.page import AWKWARD, listed, parse, pictures, text
from tests.tables.samples import TOPICS, notes, places, strays

pytestmark = pytest.mark.filterwarnings("error")


def test_noise_has_a_line_but_no_card():
    page = parse(render(tables.cluster(strays(), method="hdbscan")))
    assert text(page.find(".//tr[@class='noise']")) == "-1 noise 4 7%"
    assert len(page.findall(".//article")) == 2
    assert "DBCV" in text(page.find(".//section[@id='preparation']"))
    assert "noise  (4)" in pictures(page)["Map of the clusters"]
    assert "Condensed tree" in pictures(page)


def test_all_noise_has_a_page_that_says_what_to_change():
    page = parse(render(tables.cluster(places(), method="dbscan", metric="haversine", eps=0.01)))
    assert "raise --eps" in text(page.find(".//p[@class='caution']"))
    assert set(pictures(page)) == {"Where they are", "Distances to the neighbours"}
    assert "eps = 0.01" in pictures(page)["Distances to the neighbours"]


def test_of_hundreds_of_clusters_the_smaller_ones_are_folded_away():
    X = np.repeat(np.arange(300.0), 5)[:, None]
    page = parse(render(tables.cluster(X, method="dbscan", eps=0.5)))
    assert len(page.findall(".//article")) == 24
    assert len(page.findall(".//details//tbody/tr")) == 276


@pytest.mark.parametrize("options", [{}, {"text": "body", "exclude": "embedding"}])
def test_topics_show_words_and_texts_and_no_coordinates(options):
    frame = notes()
    frame["body"] = f"{AWKWARD[0]} " + frame["body"]
    page = parse(render(result := tables.cluster(frame, 3, **options)))
    card = page.find(".//article")
    assert set(listed(card, "words")) == set(TOPICS[0])
    assert card.find(".//ul[@class='texts']/li/bdi").text.startswith(AWKWARD[0])
    assert "embedding[" not in text(page) + " ".join(pictures(page).values())
    assert result.cluster_names[0] in pictures(page)["Map of the clusters"]
