"""What the HTML report shows and explains."""

import json
import re

import pytest

import kbtools
from kbtools.datasets import okvqa
from kbtools.datasets.dataset import Dataset
from vqa_models.report.bars import category_titles


@pytest.fixture
def report(workspace, tmp_path):
    def report(*runs, **options):
        kbtools.report(workspace, runs, output=tmp_path / "report.html", **options)
        return (tmp_path / "report.html").read_text("utf-8")

    return report


def test_articlenet_is_explained_and_is_part_of_the_best_of_all(trained, report, write):
    run = kbtools.vqa_train(trained, "q-only", "none", epochs=1)["run"]
    wrong = write("wrong.json", json.dumps({each.id: "no" for each in Dataset.open(trained).examples("test")}))
    result = kbtools.compare(trained, [run, wrong])
    with_articlenet, best_of_all = (oracle["accuracy"] for oracle in result["oracles"])
    assert best_of_all == with_articlenet > result["systems"][0]["accuracy"]
    page = report(run, "demo")
    assert "AN is ArticleNet" in page
    assert len(set(re.findall(r'<polyline[^>]*stroke-dasharray="([^"]*)"', page))) == 2


def test_bars_have_names_and_intervals_and_no_column_is_empty(trained, report):
    page = report("demo")
    interval = kbtools.evaluate(trained, "demo")["interval"]
    assert f"{interval['low']:.2f} to {interval['high']:.2f}" in page
    bars = re.findall(r'<div class="bar">(.*?)</div>', page, re.DOTALL)
    assert len(bars) == 3  # all questions, and two categories
    assert all("<span>demo</span>" in bar and 'class="interval"' in bar for bar in bars)
    assert "the imported table&#39;s category column" in page
    assert not re.search(r"<td[^>]*></td>|Seeds</th>|Difference</th>|Captions</th>", page)


def test_okvqa_codes_are_spelled_out_only_where_they_are_okvqas():
    assert category_titles(list(okvqa.CATEGORIES))["eight"] == "Plants and Animals (eight)"
    initials = ["VT", "BCP", "OMC", "SR", "CF", "GHLC", "PEL", "PA", "ST", "WC"]
    assert category_titles(initials)["PA"] == "Plants and Animals (PA)"
    assert category_titles(["one", "two"]) == {"one": "one", "two": "two"}


def test_it_shows_the_photos_and_fits_a_phone(import_table, report, write, browser):
    folder = import_table("pets", [(seed, "What is it?", "cat", "test") for seed in range(3)])
    (folder / "pets-2.jpg").write_text("no longer a photo")
    files = [write(f"{answer * 30}.json", json.dumps(dict.fromkeys("012", answer))) for answer in ("cat", "dog")]
    page = browser.new_page(viewport={"width": 390, "height": 700})
    page.set_content(report(*files))
    widths = page.locator("details[open] img").evaluate_all("(all) => all.map((each) => each.naturalWidth)")
    assert widths == [80, 80]
    assert page.evaluate("document.documentElement.scrollWidth") == 390
