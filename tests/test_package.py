import ast
import subprocess
import sys
from pathlib import Path

import pytest

import jaxcausal
from docs import make_api
from tests.analyses import run_python

PACKAGE = Path(jaxcausal.__file__).parent
USERS = {
    "trees": ["gformula"],
    "gformula": ["datasets"],
    "survival": ["indication"],
    "indication": [],
}
SHARED = ["tables", "sampling", "results", "learners"]
MATHEMATICS = {
    "trees": "basis block collapsed flat forest hamiltonian linear moves scales sparsity state",
    "gformula": "columns estimands history rules simulate steps",
    "survival": "information likelihood",
    "indication": "filters lanes likelihood quadrature",
}
INTERFACE = {
    "trees": "explain fit gibbs plots softbart",
    "gformula": "check_plots checks compare effects fit idata imputed plots pooled restore "
    "specification tidy",
    "survival": "fit imputed plots select selection weibull",
    "indication": "effects fit matching plots specification",
}


def imports(path):
    """The modules that a file imports, other than for its annotations."""
    tree = ast.parse(path.read_text(encoding="utf-8"))
    for part in tree.body:
        for node in () if isinstance(part, ast.If) else ast.walk(part):
            if isinstance(node, ast.Import | ast.ImportFrom):
                prefix = f"{node.module}." if isinstance(node, ast.ImportFrom) else ""
                yield from ((prefix + alias.name).split(".") for alias in node.names)


def layer(package, module):
    """0 for mathematics, 1 for inference and 2 for the interface."""
    return 1 - (module in MATHEMATICS[package].split()) + (module in INTERFACE[package].split())


def test_imports_point_only_down_the_layers():
    for package in USERS:
        paths = [path for path in (PACKAGE / package).glob("*.py") if path.stem != "__init__"]
        assert {*MATHEMATICS[package].split(), *INTERFACE[package].split()} <= {
            p.stem for p in paths
        }
        for path in paths:
            own = layer(package, path.stem)
            for name in imports(path):
                assert name[:2] != ["jaxcausal", package] or layer(package, name[2]) <= own, path
                assert own or name[0] not in ("pandas", "os", "pathlib"), path
                assert own or name[:2] != ["jaxcausal", "results"], path
                assert name[0] != "matplotlib" or path.stem.endswith("plots"), path


def test_the_shared_packages_import_only_each_other():
    for package in SHARED:
        for path in (PACKAGE / package).glob("*.py"):
            assert all(name[1] in SHARED for name in imports(path) if name[0] == "jaxcausal"), path


def test_the_api_reference_is_that_of_the_docstrings():
    assert make_api.PAGE.read_text(encoding="utf-8") == make_api.reference(), "run docs/make_api.py"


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
    for path in PACKAGE.glob("*/*.py"):
        for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
            if isinstance(node, ast.ImportFrom) and node.module.startswith("jaxcausal."):
                _, package, *inside = node.module.split(".")
                if package in USERS and package != path.parent.name:
                    assert path.parent.name in USERS[package], path
                    assert not inside, path
