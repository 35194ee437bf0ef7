"""The manual as a site. From the repository's root: uv run --group docs sphinx-build -c docs . output/site

Its pages are the Markdown files and notebooks where they lie, so the same links work on a code host.
"""

import shutil
from importlib.metadata import version as installed
from pathlib import Path
from typing import Any

from docutils import nodes
from docutils.utils.math.latex2mathml import tex2mathml
from sphinx.application import Sphinx

import jaxcausal as jc
from jaxcausal.results.result import Result

project, release = "jaxcausal", installed("jaxcausal")
extensions = ["myst_nb", "sphinx.ext.autodoc", "sphinx.ext.napoleon"]
root_doc = "README"
include_patterns = [
    "README.md",
    "C*.md",
    "docs/**.md",
    "docs/**.rst",
    "models/**.md",
    "notebooks/*.ipynb",
]
exclude_patterns = [".*", "output", "dist"]

html_theme, html_title = "furo", "jaxcausal"
html_copy_source = html_show_copyright = False
html_math_renderer = "mathml"
myst_enable_extensions, myst_heading_anchors = ["dollarmath"], 4
nb_execution_mode = "off"

default_role = "code"
add_module_names = False
autodoc_default_options = {
    "members": True,
    "inherited-members": "Result, BaseException, Distribution, tuple",
}
autodoc_member_order, autodoc_typehints = "bysource", "none"
napoleon_custom_sections = [("Attributes", "params_style")]  # without the annotations' shapes

CONTENTS = {
    "Start": "models/README models/*/README docs/chains docs/report",
    "Your table": "docs/tables docs/events docs/values docs/distributions",
    "G-computation": "docs/gformula docs/long-records docs/trials "
    "docs/imputation "
    "docs/checks docs/robustness docs/learners docs/migrating",
    "Other models": "docs/weibull docs/curves docs/selection docs/indication docs/regression",
    "Worked analyses": "notebooks/*",
    "Reference": "docs/api/index docs/*",
    "The project": "CONTRIBUTING CHANGELOG",
}
"""The sidebar. A page stands under the first pattern that it matches."""

_PACKAGES = (
    jc.datasets,
    jc.gformula,
    jc.learners,
    jc.trees,
    jc.survival,
    jc.indication,
    jc.reporting,
)


def add_contents(app: Sphinx, name: str, source: list[str]) -> None:
    """Give the README the sidebar's contents, which a code host would show as code."""
    if name != root_doc:
        return
    left = sorted(app.env.found_docs)
    for caption, patterns in CONTENTS.items():
        pages = []
        for pattern in patterns.split():
            pages += [page for page in left if Path(f"/{page}").match(f"/{pattern}")]
            left = [page for page in left if page not in pages]
        listed = "\n".join(pages)
        source[0] += f"\n```{{toctree}}\n:hidden:\n:caption: {caption}\n\n{listed}\n```\n"


def add_index(app: Sphinx, error: Exception | None) -> None:
    """Make the README the page that a server shows first."""
    if error is None:
        shutil.copy(app.outdir / "README.html", app.outdir / "index.html")


def mark_up(app: Sphinx, what: str, name: str, value: Any, options: Any, lines: list[str]) -> None:
    """Mark a docstring's example and its indented equations as code, and `Returns` as plain text."""
    headings = {
        "Example:": [".. rubric:: Example", "", ".. code-block:: python", ""],
        "Returns:": [":returns:"],
    }
    marked, above = [], ""
    for before, line in zip(["", *lines], lines, strict=False):
        in_text = not above.endswith(":") or " " in above
        if line.startswith("    ") and not before and above and in_text:
            marked += [".. code-block:: text", ""]
            above = "Code:"
        elif line and not line.startswith(" "):
            above = line
        marked += headings.get(line, [line])
    lines[:] = marked


def hide_constructor(app: Sphinx, what: str, name: str, value: Any, *others: Any) -> Any:
    """Users are given results, and do not make them."""
    return ("", None) if isinstance(value, type) and issubclass(value, Result) else None


def skip(app: Sphinx, what: str, name: str, value: Any, skipped: bool, options: Any) -> bool | None:
    """Leave out a named tuple's fields, and from the top page what has a place on its package's."""
    if type(value).__name__ == "_tuplegetter":
        return True
    on_top = what == "module" and app.env.current_document.autodoc_module == "jaxcausal"
    return True if on_top and any(name in package.__all__ for package in _PACKAGES) else None


def write_mathml(translator: Any, node: nodes.Element) -> None:
    """Render an equation at once, so that a page needs no script from another site."""
    block = isinstance(node, nodes.math_block)
    mathml = tex2mathml(node.astext(), as_block=block)
    translator.body.append(f'<div class="math">{mathml}</div>' if block else mathml)
    raise nodes.SkipNode


def setup(app: Sphinx) -> None:
    """Connect those to Sphinx."""
    app.connect("source-read", add_contents)
    app.connect("build-finished", add_index)
    app.connect("autodoc-process-docstring", mark_up, priority=400)  # before Napoleon
    app.connect("autodoc-process-signature", hide_constructor)
    app.connect("autodoc-skip-member", skip)
    app.add_html_math_renderer("mathml", (write_mathml, None), (write_mathml, None))
