"""The pages in Chromium, on a phone and in print. `make browser-test` runs these, and `make test` does not."""

import io
import os
import shutil

import numpy as np
import pandas as pd
import pytest
from playwright.sync_api import sync_playwright
from pypdf import PdfReader

import cbandit
from cbandit.experiment.summaries import summarize

PHONE, A4_LESS_MARGINS = 360, 680  # pixels
SMALLEST_PLOT_TEXT = 8.5  # points
POLICIES = {f"policy_with_a_long_name_{n:02d}": "lints" for n in range(11)} | {"random": "random"}
PAGES = ("plain", "suite", "log", "summary")


@pytest.fixture(scope="module")
def pages(tmp_path_factory):
    out, rng = tmp_path_factory.mktemp("results"), np.random.default_rng(0)
    table = pd.DataFrame(rng.random((300, 60))).add_prefix("measurement_")
    table["class"] = np.where(table["measurement_0"] + rng.random(300) > 1, "yes", "no")
    wide = {"kind": "table", "data": table, "target": "class", "T": 100}
    loud = {"T": 100, "K": 3, "d": 2, "reward": {"kind": "linear", "noise": 1000}}
    suite = {
        "environments": {"wide": wide, "an_unbroken_label_" * 5: loud, "wheel": {"kind": "wheel", "T": 100}}
    }
    common = {"replications": 2, "policies": POLICIES}
    log = table[["measurement_1"]].assign(
        offer=rng.choice(list("abc"), 300), bought=rng.integers(2, size=300)
    )
    runs = {
        "plain": cbandit.run(common | {"name": "plain #1?", "environment": wide}, out=out, jobs=1),
        "suite": cbandit.run(common | suite, out=out, jobs=1),
        "log": cbandit.evaluate(
            log, action="offer", reward="bought", baseline="a", policies=["lints"], out=out, jobs=1
        ),
    }
    folders = {name: run.folder for name, run in runs.items()} | {"summary": summarize([out], None, print)[1]}
    return {name: folder / "report.html" for name, folder in folders.items()}


@pytest.fixture(scope="module")
def browser():
    program = shutil.which(os.environ.get("CHROMIUM", "chromium"))
    assert program, "Install Chromium, or name its program in CHROMIUM."
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program, args=["--disable-gpu", "--disable-quic"])


@pytest.fixture
def visit(browser, pages):
    def open_page(name, width):
        page = browser.new_page(viewport={"width": width, "height": 800}, offline=True)
        page.goto(pages[name].as_uri())
        return page

    return open_page


def each(page, selector, expression):
    return page.eval_on_selector_all(selector, f"all => all.map(e => {expression})")


@pytest.mark.parametrize("name", PAGES)
def test_on_a_phone_the_page_fits_and_its_text_is_legible(name, visit):
    page = visit(name, PHONE)
    assert page.evaluate("document.documentElement.scrollWidth") <= PHONE
    assert min(each(page, "p, td, th, li, dd, figcaption", "parseFloat(getComputedStyle(e).fontSize)")) >= 13
    pixels_in_an_inch = each(page, "img", "e.width / (e.naturalWidth / 200)")
    assert min(pixels_in_an_inch) * SMALLEST_PLOT_TEXT / 72 >= 8.3
    assert max(each(page, "img", "e.getBoundingClientRect().right")) <= PHONE


@pytest.mark.parametrize("name", PAGES)
def test_in_print_no_column_is_lost(name, visit):
    page = visit(name, A4_LESS_MARGINS)
    page.emulate_media(media="print")
    assert max(each(page, "th, td, img, pre", "e.getBoundingClientRect().right")) <= A4_LESS_MARGINS + 1
    printed = page.pdf(format="A4", margin=dict.fromkeys(("left", "right", "top", "bottom"), "15mm"))
    text = "".join("".join(sheet.extract_text().split()) for sheet in PdfReader(io.BytesIO(printed)).pages)
    numbers = each(page, "td.number", "e.textContent")
    assert numbers
    assert [number for number in numbers if "".join(number.split()) not in text] == []


@pytest.mark.parametrize("name", PAGES)
def test_in_dark_mode_text_is_light_on_dark(name, visit):
    page = visit(name, 1200)
    page.emulate_media(color_scheme="dark")

    def brightness(selector, colour):
        colours = each(page, selector, f"getComputedStyle(e).{colour}.match(/[\\d.]+/g).map(Number)")
        return [np.mean(rgba[:3]) for rgba in colours if rgba[3:] != [0]]  # leave out what is transparent

    assert max(brightness("body, div, th, td, pre, p", "backgroundColor")) < 60
    assert min(brightness("h1, p, th, td, a, figcaption", "color")) > 170


@pytest.mark.parametrize("name", PAGES)
def test_a_screen_reader_finds_each_tables_name_and_headers(name, visit):
    for table in visit(name, 1200).get_by_role("table").all():
        assert table.locator("caption").text_content()
        assert table.get_by_role("rowheader").count() == table.locator("tbody tr").count()
        assert all(table.get_by_role("columnheader").all_text_contents())


def test_the_summarys_links_open_each_run(visit, pages):
    opened = set()
    for link in range(3):
        page = visit("summary", 1200)
        page.locator("a").nth(link).click()
        page.wait_for_load_state()
        opened.add(page.url)
    assert opened == {pages[name].as_uri() for name in PAGES[:3]}
