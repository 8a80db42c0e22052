"""Imports point down the layers of docs/architecture.md."""

import ast
import re

import pytest
from examples import CHECKOUT, imported_modules

PACKAGE = CHECKOUT / "fasthsic"
# Whatever is not listed is an adapter or the package's front, and may use all but the native layer.
MAY_IMPORT = {
    "_native": {"_native"},
    "_kernels": {"_native", "_kernels"},
    "_methods": {"_kernels", "_methods"},
    "_config.py": {"_native", "_kernels"},
}
SOURCES = [path for suffix in ("py", "pyx", "pxd") for path in sorted(PACKAGE.rglob(f"*.{suffix}"))]


def imports(path):
    if path.suffix != ".py":
        return re.findall(r"^\s*(?:from|c?import) ([\w.]+)", path.read_text(), re.MULTILINE)
    tree = ast.parse(path.read_text())
    assert not any(isinstance(node, ast.ImportFrom) and node.level for node in ast.walk(tree))
    return imported_modules(tree)


def allowed(layer, module):
    package, target, *_ = [*module.split("."), ""]
    if package != "fasthsic":
        return True
    return target in MAY_IMPORT[layer] if layer in MAY_IMPORT else target != "_native"


@pytest.mark.parametrize("layer", sorted({path.relative_to(PACKAGE).parts[0] for path in SOURCES}))
def test_imports_point_down(layer):
    files = [path for path in SOURCES if path.is_relative_to(PACKAGE / layer)]
    assert not [(path.name, m) for path in files for m in imports(path) if not allowed(layer, m)]
