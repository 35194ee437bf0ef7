import ast
import graphlib
import inspect
import re
import subprocess
import sys
from pathlib import Path

import pytest

import jaxcausal
from tests import docstrings
from tests.analyses import run_python

PACKAGE = Path(jaxcausal.__file__).parent
USERS = {
    "trees": ["gformula", "reporting"],
    "gformula": ["datasets", "reporting"],
    "survival": ["indication", "reporting"],
    "indication": ["reporting"],
    "reporting": [],
}
SHARED = ["common", "runtime", "sampling", "tables", "results", "learners"]
FOLDERS = [
    "common",
    "model",
    "inference",
    "simulation",
    "correction",
    "subcohort",
    "results",
    "models",
]
"""The parts of those packages. Each imports only those before it, and the top files import any."""

MATHEMATICS = {
    "trees": "basis block collapsed flat forest hamiltonian linear moves scales sparsity state",
    "gformula": "columns competition forward history protocol rules steps",
    "survival": "information likelihood spline",
    "indication": "filters lanes likelihood parameters quadrature sketch",
}


def modules(package=""):
    """Each file by the parts of its module's name."""
    paths = [path for path in (PACKAGE / package).rglob("*.py") if path.stem != "__init__"]
    return {path.relative_to(PACKAGE.parent).with_suffix("").parts: path for path in paths}


def imports(path):
    """The names that a file imports, as tuples of their parts, for its annotations too."""
    for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
        if isinstance(node, ast.Import | ast.ImportFrom):
            prefix = f"{node.module}." if isinstance(node, ast.ImportFrom) else ""
            yield from (tuple((prefix + alias.name).split(".")) for alias in node.names)


def test_no_files_import_each_other():
    files = modules()
    graph = {
        own: {name[:k] for name in imports(path) for k in range(len(name) + 1)} & files.keys()
        for own, path in files.items()
    }
    assert len(list(graphlib.TopologicalSorter(graph).static_order())) == len(files)


def test_a_models_folders_import_only_those_before_them():
    def rank(name):
        return FOLDERS.index(name[2]) if name[2] in FOLDERS else len(FOLDERS)

    for package in USERS:
        for own, path in modules(package).items():
            assert all(rank(name) <= rank(own) for name in imports(path) if name[:2] == own[:2]), (
                path
            )


def test_the_mathematics_needs_no_tables_files_or_results():
    for package, names in MATHEMATICS.items():
        paths = [path for path in modules(package).values() if path.stem in names.split()]
        assert {path.stem for path in paths} == set(names.split())
        for path in paths:
            for name in imports(path):
                assert name[0] not in ("pandas", "os", "pathlib", "matplotlib"), path
                assert "results" not in name, path


def test_the_shared_packages_import_only_those_before_them():
    for place, package in enumerate(SHARED):
        for path in modules(package).values():
            allowed = SHARED[: place + 1]
            assert all(name[1] in allowed for name in imports(path) if name[0] == "jaxcausal"), path


def lacking(value):
    """What a docstring lacks, or has of arguments that do not exist."""
    sections = docstrings.sections(value)
    faults = [] if value.__doc__ and sections[""] else ["a description"]
    if docstrings.is_property(value):
        return faults
    taken = {parameter.name for parameter in docstrings.parameters(value) or ()}
    heading = "Attributes" if inspect.isclass(value) and "Args" not in sections else "Args"
    described = set(re.findall(r"\w+", " ".join(docstrings.items(sections.get(heading, "")))))
    faults += sorted(taken ^ described if heading == "Args" else taken - described)
    returns = not inspect.isclass(value) and (
        inspect.signature(value).return_annotation not in (None, "None")
    )
    return faults + [own for own in ["Example", *["Returns"] * returns] if not sections.get(own)]


def test_every_public_docstring_has_its_arguments_what_it_returns_and_an_example():
    listed = dict(docstrings.documented())
    assert {"GFormulaFit.compare", "PooledFit.compare", "FollowUp.from_visits"} <= set(listed)
    assert {name: faults for name, value in listed.items() if (faults := lacking(value))} == {}


def test_an_incomplete_docstring_is_noticed():
    def halve(dose) -> float:
        """Half a dose.

        Args:
            amount: The dose.
        """

    assert lacking(halve) == ["amount", "dose", "Example", "Returns"]


def test_importing_changes_no_jax_setting_starts_no_backend_and_loads_no_arviz():
    code = (
        "import sys, jax; before = dict(jax.config.values); import jaxcausal;"
        "assert all(jax.config.values[name] == value for name, value in before.items());"
        "assert not {'arviz', 'matplotlib'} & set(sys.modules);"
        "jax.config.update('jax_num_cpu_devices', 2)"  # refused once a backend has started
    )
    subprocess.run([sys.executable, "-c", code], check=True)


@pytest.mark.slow
@pytest.mark.parametrize("first", ["arviz", "arviz, numpyro.distributions"])
def test_a_fit_works_when_arviz_is_imported_first(first):
    code = f"import {first}; from tests import analyses; analyses.analyse('weibull', draws=10)"
    assert run_python(code).wait() == 0


def test_model_packages_are_used_only_from_above_and_by_their_public_names():
    for path in PACKAGE.glob("*/**/*.py"):
        own = path.relative_to(PACKAGE).parts[0]
        for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
            if isinstance(node, ast.ImportFrom) and node.module.startswith("jaxcausal."):
                _, package, *inside = node.module.split(".")
                if package in USERS and package != own:
                    assert own in USERS[package], path
                    assert not inside, path
