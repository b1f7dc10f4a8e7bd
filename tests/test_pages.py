"""The pages, in headless Chromium."""

import shutil

import pytest
from playwright.sync_api import sync_playwright

import ledgerformer as lf


@pytest.fixture(scope="module")
def browser():
    if not (path := shutil.which("chromium") or shutil.which("chromium-browser")):
        pytest.skip("Chromium is not on the PATH")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=path)


@pytest.mark.parametrize("width", [1_000, 400])
@pytest.mark.parametrize(
    ("name", "plots", "texts"),
    [
        (
            "report",
            5,
            ["<script>alert(1)</script>", "Swap sets", "A second look", "only for approved applicants"],
        ),
        ("applicant", 1, ["<script>alert(2)</script>", "Principal reasons"]),
        ("monitor", 0, ["PSI against training", "payments.amount"]),
    ],
)
def test_a_page_stands_alone_fits_its_window_and_runs_nothing(browser, pages, name, plots, texts, width):
    page, seen = browser.new_page(viewport={"width": width, "height": 800}), []
    page.on("request", lambda request: seen.append(request.url))
    page.on("dialog", lambda dialog: seen.append(dialog.message))
    page.goto(pages[name].as_uri())
    assert seen == [pages[name].as_uri()]
    assert page.locator("script").count() == 0
    assert all(text in page.inner_text("main") for text in texts)
    assert [plot.bounding_box()["height"] > 50 for plot in page.locator("svg").all()] == [True] * plots
    assert page.evaluate("document.documentElement.scrollWidth") <= width


@pytest.fixture(scope="module")
def pages(validated, tmp_path_factory):
    model, task, folder = *validated[:2], tmp_path_factory.mktemp("pages")
    model.save(folder / "model")
    model.page(task, 500, out=folder / "applicant.html")
    model.monitor(task, out=folder / "watch")
    paths = ("model/report.html", "applicant.html", "watch/monitor.html")
    return {(folder / path).stem: folder / path for path in paths}


def test_an_applicants_page_replaces_no_other_page(validated, pages):
    with pytest.raises(lf.InputError, match="would be lost"):
        validated[0].page(validated[1], 0, out=pages["report"])
    with pytest.raises(lf.InputError, match="no example 720"):
        validated[0].page(validated[1], 720)
