"""A report in Chromium, on screen and as printed. It needs `chromium` and `pdftotext` on the PATH."""

import shutil
import subprocess

import pytest
from playwright.sync_api import sync_playwright

import jaxcausal as jc
from tests import analyses
from tests.saved import cases

REGIME = "<img src=x onerror=\"document.title='run'\"> $a$"
COLUMN = "<b>âge</b>"
TEXT_WIDTH = 640
"""A4's, less the margins, in CSS pixels."""


def write_report(path):
    table = cases.visits(blank=0.05).rename(columns={"age": COLUMN})
    table["well"] = (table["score"] > 0).astype(int)
    kinds = dict.fromkeys([COLUMN, "risk", "dose"], "normal")
    data = cases.cohort(
        table, baseline=[COLUMN, "region"], outcome="well", died="died", kinds=kinds
    )
    with analyses.short_chains():
        fit = cases.gformula(data, draws=20)
        options = {"strata": jc.Strata(gap=0.1), "by": "region", "people": 512, **cases.QUIET}
        effects = fit.compare({REGIME: jc.Shift(-0.5, above=0)}, **options)
    return jc.report(fit, effects, fit.imputed(), path=path, title="Dose")


@pytest.mark.slow
def test_a_report_reads_on_a_screen_a_phone_and_paper(tmp_path):
    chromium = shutil.which("chromium")
    assert chromium, "Install Chromium, as .ci/run does."
    path, printed, requests = tmp_path / "report.html", tmp_path / "report.pdf", []
    report = write_report(path)
    assert set(report.warnings["call"]) == {"fit", "compare"}
    overflow = "document.documentElement.scrollWidth - document.documentElement.clientWidth"
    with (
        sync_playwright() as playwright,
        playwright.chromium.launch(executable_path=chromium) as browser,
    ):
        page = browser.new_page()
        page.on("request", lambda request: requests.append(request.url))
        page.goto(path.as_uri())
        assert [url for url in requests if not url.startswith("data:")] == [path.as_uri()]
        assert page.title() == "Dose"
        assert page.get_by_role("cell", name=REGIME, exact=True).first.is_visible()
        assert page.get_by_role("cell", name=f"{COLUMN}, mean (SD)").is_visible()
        drawn = page.evaluate("[...document.images].map(image => image.naturalWidth > 0)")
        assert drawn == [True] * len(report.figures)
        page.get_by_role("link", name="Warnings").click()
        assert page.evaluate("scrollY") > 0
        for media, width in ("screen", 1280), ("screen", 375), ("print", TEXT_WIDTH):
            page.emulate_media(media=media)
            page.set_viewport_size({"width": width, "height": 800})
            assert page.evaluate(overflow) == 0, (media, width)
        page.pdf(path=printed, format="A4")

    text = subprocess.run(
        ["pdftotext", "-raw", printed, "-"], capture_output=True, check=True
    ).stdout
    words = "".join(text.decode().split())
    for table in report.tables.values():
        assert all("".join(cell.split()) in words for cell in table.iloc[:, -1])
    assert f"Figure{len(report.figures)}." in words
