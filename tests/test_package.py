import ast
import subprocess
import sys
from pathlib import Path

import jaxcausal

PACKAGE = Path(jaxcausal.__file__).parent
USERS = {
    "trees": ["gformula"],
    "gformula": ["datasets"],
    "survival": ["indication"],
    "indication": [],
}


def test_importing_changes_no_jax_setting_and_loads_no_arviz():
    code = (
        "import sys, jax; before = dict(jax.config.values); import jaxcausal;"
        "assert all(jax.config.values[name] == value for name, value in before.items());"
        "assert not {'arviz', 'matplotlib'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", code], check=True)


def test_model_packages_are_used_only_from_above_and_by_their_public_names():
    for path in PACKAGE.glob("*/*.py"):
        for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
            if isinstance(node, ast.ImportFrom) and node.module.startswith("jaxcausal."):
                _, package, *inside = node.module.split(".")
                if package in USERS and package != path.parent.name:
                    assert path.parent.name in USERS[package], path
                    assert not inside, path
