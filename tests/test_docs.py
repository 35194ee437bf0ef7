"""The examples of the manual and the docstrings run. The README's runs in .ci/installed."""

import re
from pathlib import Path

import pytest

from tests import docstrings

pytestmark = pytest.mark.slow

PAGES = {
    page.name: re.findall(r"^```python\n(.*?)^```", page.read_text(encoding="utf-8"), re.M | re.S)
    for page in sorted(Path(__file__).parents[1].glob("docs/*.md"))
}
PAGES["docstrings"] = docstrings.examples()


@pytest.mark.parametrize("page", [page for page, examples in PAGES.items() if examples])
def test_the_examples_run_without_a_warning_and_print(page, capsys, monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    exec("\n".join(PAGES[page]), {"__name__": "__main__"})
    assert capsys.readouterr().out
