"""The report as a real browser lays it out, on a desktop and on a phone."""

import html
import json
import os
import re
import shutil
import subprocess

import pytest

from gpuclust import tables
from gpuclust.report import render
from tests.conftest import need
from tests.report.page import AWKWARD, shops

BROWSERS = ("chromium", "chromium-browser", "google-chrome", "chrome")
FLAGS = [
    *("--headless", "--disable-gpu", "--disable-quic", "--no-first-run", "--disable-sync"),
    *("--disable-background-networking", "--disable-component-update"),
]
WIDTHS = (1100, 375)
LONG_NAME = "spending_per_head_" * 12
#: The report runs no script, so a page around it takes the measurements.
MEASURE = """
<script>
onload = () => {
  const seen = [...document.querySelectorAll("iframe")].map(({ contentDocument: page }) => ({
    title: page.title,
    text: page.body.innerText,
    scripts: page.scripts.length,
    fetched: page.defaultView.performance.getEntriesByType("resource").length,
    overflow: page.documentElement.scrollWidth - page.documentElement.clientWidth,
    images: [...page.images].map(image => [image.naturalWidth, image.clientWidth]),
    borders: [...page.querySelectorAll("article")].map(card => getComputedStyle(card).borderLeft),
  }));
  document.body.textContent = JSON.stringify(seen);
};
</script>
"""


@pytest.fixture(scope="module")
def views(tmp_path_factory):
    browser = next(filter(None, map(shutil.which, BROWSERS)), None)
    need(not browser and "Chromium is not on PATH")
    frame = shops(20, 6)
    frame.columns = ["shop", *AWKWARD, LONG_NAME]
    frame.loc[:4, "shop"] = [f"id {text}" for text in AWKWARD]
    result = tables.cluster(frame, k=3, scale="standard")
    result.source = f"</title>{AWKWARD[0]}.csv"
    result.notes.append(f"Left out {AWKWARD[1]}.")
    report = html.escape(render(result))

    folder = tmp_path_factory.mktemp("browser")
    frames = "".join(f'<iframe width="{width}" srcdoc="{report}"></iframe>' for width in WIDTHS)
    page = folder / "page.html"
    page.write_text(f'<!DOCTYPE html><meta charset="utf-8">{frames}{MEASURE}', encoding="utf-8")
    as_root = ["--no-sandbox"] if hasattr(os, "geteuid") and os.geteuid() == 0 else []
    profile = f"--user-data-dir={folder / 'profile'}"
    command = [browser, *FLAGS, *as_root, profile, "--dump-dom", page.as_uri()]
    dom = subprocess.run(command, capture_output=True, encoding="utf-8", timeout=90, check=True)
    return json.loads(html.unescape(re.search("<body>(.*)</body>", dom.stdout, re.DOTALL)[1]))


def test_users_text_is_shown_as_text(views):
    for view in views:
        assert view["title"] == f"3 clusters in </title>{AWKWARD[0]}.csv"
        assert view["scripts"] == 0
        assert f"Left out {AWKWARD[1]}." in view["text"]
        for text in AWKWARD:
            assert f"id {text}" in view["text"]
            assert f"\n{text}\t" in view["text"]  # a row of the table


def test_every_picture_loads_at_a_legible_size_and_nothing_is_fetched(views):
    for view in views:
        assert len(view["images"]) == 5
        assert all(natural > 0 and shown >= 560 for natural, shown in view["images"])
        assert view["fetched"] == 0


def test_the_styles_apply_and_long_names_do_not_widen_the_page(views):
    for view in views:
        assert view["borders"][0] == "5px solid rgb(42, 111, 187)"
        assert view["overflow"] == 0
