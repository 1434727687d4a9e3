"""The review page, opened from disk in a real Chromium."""

import shutil
from dataclasses import asdict, replace

import numpy as np
import pandas as pd
import pytest
from PIL import Image
from toy_results import ODD_NAMES, summary

from ocsearch.pipeline.config import Config
from ocsearch.report.page import write_page
from ocsearch.results.summary import SourceRecord

QUIET = ("gpu", "quic", "background-networking", "component-update", "sync")


@pytest.fixture(scope="module")
def browser():
    api = pytest.importorskip("playwright.sync_api")
    program = shutil.which("chromium") or shutil.which("chromium-browser")
    if not program:
        pytest.skip("needs chromium on PATH")
    with api.sync_playwright() as playwright:
        flags = ["--no-first-run", *(f"--disable-{name}" for name in QUIET)]
        yield (running := playwright.chromium.launch(executable_path=program, args=flags))
        running.close()


@pytest.fixture
def show(browser, tmp_path):
    """Writes a run's page, always to the same path, and opens it. No page may fail or ask the network for anything."""
    context, faults = browser.new_context(offline=True), []
    page = context.new_page()
    page.on("pageerror", faults.append)
    page.on("request", lambda request: request.url.startswith(("file:", "blob:")) or faults.append(request.url))

    def show(run, **settings):
        write_page(run, asdict(Config(**settings)), tmp_path)
        page.goto((tmp_path / "report.html").as_uri())
        return page

    yield show
    context.close()
    assert not faults


def cells(page, name):
    place = [text.strip("↑↓") for text in page.locator("#head button").all_text_contents()].index(name)
    return page.locator(f"#rows .row > :nth-child({place + 1})").all_text_contents()


def press(page, keys):
    for key in keys:
        page.keyboard.press(key)


def exported(page, path):
    with page.expect_download() as download:
        page.click("#export")
    download.value.save_as(path)
    return path


def imported(page, path):
    page.evaluate("say('')")
    page.set_input_files("#file", path)
    return page.locator("#message:not(:empty)").text_content()


def test_verdicts_outlast_a_reload_but_never_reach_another_run(show):
    page = show(summary(5))
    press(page, ["a", "r", "j", "u", "a", "c", "Control+a"])
    given = ["accept", "reject", "", "unsure", ""]
    assert cells(page, "verdict") == given
    page.reload()
    assert cells(page, "verdict") == given
    assert cells(show(summary(5, seed=1)), "verdict") == [""] * 5
    assert cells(show(summary(5), seed=1), "verdict") == [""] * 5
    assert cells(show(summary(5)), "verdict") == given


def test_verdicts_are_exported_with_the_features_and_come_back(show, tmp_path):
    run = summary(3)
    run.clusters["feature_toy"] = [1e-7, np.nan, 2.0]
    page = show(run)
    press(page, "ar")
    file = exported(page, tmp_path / "verdicts.csv")
    table, features = pd.read_csv(file), [name for name in run.clusters.colnames if name.startswith("feature_")]
    assert list(table) == ["format_version", "cluster_id", "verdict", "ra", "dec", *features]
    assert table.iloc[:, :3].to_numpy().tolist() == [[1, "c1", "accept"], [1, "c2", "reject"]]
    for name in ("ra", "dec", *features):
        np.testing.assert_allclose(table[name], run.clusters[name][:2], rtol=1e-14)

    press(page, "kkujc")
    assert imported(page, file) == "Nothing imported."
    assert cells(page, "verdict") == ["unsure", "reject", ""]
    page.once("dialog", lambda question: question.accept())
    assert imported(page, file) == "Imported 2 of 2 verdicts."
    page.reload()
    assert cells(page, "verdict") == ["accept", "reject", ""]

    assert imported(show(summary(3, seed=1)), file).startswith("Imported 0 of 2")
    table.assign(format_version=2).to_csv(file, index=False)
    assert "format version 1" in imported(page, file)
    assert cells(page, "verdict") == [""] * 3


def test_twenty_thousand_rows_sort_and_filter_with_few_in_the_document(show):
    run = summary(20_000, width_deg=360)
    page, table = show(run, figures=False), run.clusters["cluster_id", "log_age", "match_status"].to_pandas()
    assert 5 < page.locator("#rows .row").count() < 60
    for ascending in (True, False):
        page.click("#head button:has-text('log_age')")
        assert cells(page, "cluster_id")[:3] == list(table.sort_values("log_age", ascending=ascending).cluster_id[:3])
    page.evaluate("$('scroll').scrollTop = 1e9")
    page.wait_for_selector("#rows span:text-is('c2')")
    assert cells(page, "log_age")[-1] == ""
    page.locator("#filter").press_sequentially("unmatched log_age < 7")
    n = ((table.log_age < 7) & (table.match_status == "unmatched")).sum()
    assert page.text_content("#count") == f"{n:,} shown, 0 of 20,000 judged"
    assert page.is_hidden("#figure")


def test_the_map_the_table_and_the_figure_follow_each_other(show, tmp_path):
    run = summary(2, n_rejected=0)
    (tmp_path / "figures").mkdir()
    for width, name in enumerate(("c1", "c2"), 30):
        Image.new("RGB", (width, 10)).save(tmp_path / "figures" / f"{name}.png")
    page = show(run)
    first, last, low, high = page.evaluate("data.window")
    box = page.locator("#map").bounding_box()
    for index in (1, 0):
        east = (last - run.clusters["l"][index]) % 360 / (last - first)
        down = (high - run.clusters["b"][index]) / (high - low)
        page.click("#map", position={"x": east * box["width"], "y": down * box["height"]})
        assert page.text_content(".chosen > :first-child") == f"c{index + 1}"
        page.wait_for_function(f"$('figure').naturalWidth === {30 + index}")


def test_names_from_files_stay_text(show):
    run = summary(6, names=ODD_NAMES, failures={ODD_NAMES[0]: ODD_NAMES[0]})
    page = show(
        replace(run, sources=(SourceRecord(ODD_NAMES[0], 5, "DR3", {}, {"note": ODD_NAMES[1]}),)), figures=False
    )
    assert cells(page, "known_name") == cells(page, "aliases") == cells(page, "target") == list(ODD_NAMES)
    header = page.text_content("header")
    assert header.count(ODD_NAMES[0]) == 3 and ODD_NAMES[1] in header and "PARTIAL RESULTS" in header
    assert page.locator("img").count() == 1 and page.evaluate("window.hit") is None


def test_a_run_without_a_cluster_shows_why(show):
    page = show(summary(0, warnings=["SIMULATED SKY"]))
    header = page.inner_text("header")
    assert "No cluster: best significance 4.2, rejected (too weak)" in header
    assert "SIMULATED SKY" in header and "Left out: 1,200 no parallax." in header
    assert cells(page, "significance") == ["4.2", "3.1", "2.0"]
    press(page, "a")
    assert page.text_content("#doubts") == "Rejected: too weak" and page.evaluate("localStorage.length") == 0
    assert "nothing stood out" in show(summary(0, n_rejected=0)).inner_text("header")
