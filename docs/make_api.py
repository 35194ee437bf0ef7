"""Write api.md from the docstrings: uv run python docs/make_api.py"""

import inspect
import re
from collections.abc import Iterator
from functools import cached_property
from pathlib import Path
from typing import Any

import jaxcausal as jc
from jaxcausal.results.origin import describe
from jaxcausal.results.profile import Profile
from jaxcausal.results.result import Result

PAGE = Path(__file__).with_name("api.md")
MODULES = jc, jc.gformula, jc.trees, jc.survival, jc.indication, jc.learners, jc.datasets


def signature(name: str, function: Any) -> str:
    """The call, without annotations."""
    try:
        parameters = inspect.signature(function).parameters.values()
    except ValueError:
        return name
    shown = [own.replace(annotation=own.empty) for own in parameters if own.name[0] != "_"]
    text = str(inspect.Signature([own for own in shown if own.name not in ("self", "origin")]))
    return name + re.sub(r"<module '([\w.]+)'[^>]*>", r"\1", text).replace("<factory>", "...")


def markdown(value: Any) -> str:
    """A docstring, with its sections as lists."""
    lines, listing = [], False
    for line in (inspect.getdoc(value) or "").splitlines():
        if line in ("Args:", "Attributes:", "Raises:"):
            listing = True
            lines += [f"*{line}*", ""]
        elif listing and (item := re.fullmatch(r" {4}(\w[\w, ]*): (.*)", line)):
            lines.append(f"- `{item[1]}`: {item[2]}")
        else:
            lines.append(f"  {line.strip()}" if listing and line else line)
    return "\n".join(lines)


def entry(name: str, value: Any) -> Iterator[str]:
    """A function, a constant, or a class with its own public members."""
    if not callable(value):
        yield f"### {name}\n\n`{describe(value)}`"
        return
    yield f"### {name}"
    if not (inspect.isclass(value) and issubclass(value, Result | Exception)):
        yield f"`{signature(name, value)}`"
    yield markdown(value)
    for key, member in vars(value).items() if inspect.isclass(value) else ():
        if key[0] != "_" and isinstance(member, property | cached_property):
            yield f"**`.{key}`** {markdown(member)}"
        elif key[0] != "_" and (inspect.isfunction(member) or isinstance(member, classmethod)):
            yield f"**`.{signature(key, getattr(value, key))}`**\n\n{markdown(getattr(value, key))}"


def reference() -> str:
    """Every public name, under the first module that has it."""
    parts = [
        "# API reference\n\nMade from the docstrings by `docs/make_api.py`.",
        "## Every result",
    ]
    parts += [*entry("Result", Result), *entry("Profile", Profile)]
    seen = []
    for module in MODULES:
        parts.append(f"## {module.__name__}")
        for name in sorted(module.__all__):
            if not inspect.ismodule(value := getattr(module, name)) and value not in seen:
                seen.append(value)
                parts += entry(name, value)
    return "\n\n".join(parts) + "\n"


if __name__ == "__main__":
    PAGE.write_text(reference(), encoding="utf-8")
