"""Checks the built site: it has every public name, and its search, equations and figures work offline."""

import shutil
import sys
from pathlib import Path

from playwright.sync_api import Page, expect, sync_playwright
from sphinx.util.inventory import InventoryFile

from tests import docstrings


def check_reference(site: Path) -> None:
    """Each public function, class, method and property has an entry."""
    inventory = InventoryFile.loads((site / "objects.inv").read_bytes(), uri="").data
    entries = [
        name for kind, names in inventory.items() if kind.startswith("py:") for name in names
    ]
    public = [*docstrings.public_names(), *dict(docstrings.documented())]
    lacking = [name for name in public if not any(own.endswith(f".{name}") for own in entries)]
    assert not lacking, f"The API reference lacks {lacking}."


def check_pages(page: Page, site: Path) -> None:
    """A search finds the manual and the reference, and equations and figures are drawn."""
    page.goto((site / "index.html").as_uri())
    page.get_by_role("searchbox").or_(page.locator("input[name=q]")).first.fill("standardise")
    page.keyboard.press("Enter")
    for found in "docs/curves.html", "WeibullFit.standardise":
        expect(page.locator(f"ul.search a[href*='{found}']").first).to_be_visible(timeout=60_000)

    page.goto((site / "docs/weibull.html").as_uri())
    expect(page.locator("math mfrac").first).to_be_visible()
    for name in "models/mortal_cohort/README.html", "notebooks/mortal_cohort.html":
        page.goto((site / name).as_uri())
        widths = page.evaluate("[...document.images].map(image => image.naturalWidth)")
        assert widths, f"{name} has no figure."
        assert min(widths) > 0, f"A figure of {name} is broken."


if __name__ == "__main__":
    built, requests = Path(sys.argv[1]).resolve(), []
    check_reference(built)
    with sync_playwright() as playwright:
        tab = playwright.chromium.launch(executable_path=shutil.which("chromium")).new_page()
        tab.on("request", lambda request: requests.append(request.url))
        check_pages(tab, built)
    outside = [url for url in requests if not url.startswith(("file:", "data:"))]
    assert not outside, f"The site asks for {outside}."
