"""Imports point down the layers of docs/architecture.md."""

import ast
import re

import pytest
from examples import CHECKOUT, imported_modules

PACKAGE = CHECKOUT / "fasthsic"
GROUND = {"_system", "_stored"}
ENGINES = GROUND | {"_native", "_input"}
ADAPTERS = GROUND | {"_input", "_methods"}
# What each folder may import, besides itself.
MAY_IMPORT = {
    "_stored": set(),
    "_native": set(),
    "_system": {"_native"},
    "_input": ENGINES,
    "_gram": ENGINES,
    "_columns": ENGINES | {"_gram"},
    "_smoothing": ENGINES | {"_gram"},
    "_nulls": ENGINES,
    "_methods": GROUND | {"_input", "_gram", "_columns", "_smoothing", "_nulls"},
    "_config": {"_native"},
    "__init__": ADAPTERS | {"_config"},
    "sklearn": ADAPTERS,
    "torch": ADAPTERS,
    "plot": ADAPTERS | {"_nulls"},
    "compat": ADAPTERS | {"_gram", "_columns", "_nulls", "plot"},  # for the peers' conventions
}
NATIVE_GROUND = {"arena", "blas", "compiled_folder", "lanes", "runtime", "search", "simd", "sums"}
NATIVE_MAY_IMPORT = {
    "reading": set(),
    "nulls": set(),
    "tiles": {"nulls"},
    "factors": {"tiles"},
    "smoothing": {"tiles"},
    "cells": {"reading"},
    "bins": {"cells", "nulls", "reading"},
    "lars": set(),
    "fourier": {"reading"},
    "blocks": {"reading"},
    "pairs": {"reading"},
    "terms": set(),
}
SOURCES = [path for suffix in ("py", "pyx", "pxd") for path in sorted(PACKAGE.rglob(f"*.{suffix}"))]


def imports(path):
    if path.suffix != ".py":
        return re.findall(r"^\s*(?:from|c?import) ([\w.]+)", path.read_text("utf-8"), re.MULTILINE)
    tree = ast.parse(path.read_text("utf-8"))
    assert not any(isinstance(node, ast.ImportFrom) and node.level for node in ast.walk(tree))
    return imported_modules(tree)


def imported_from(package, folder):
    """What the files of `folder`, or a file of that name, import from `package`."""
    place = CHECKOUT.joinpath(*package.split("."), folder)
    files = [path for path in SOURCES if place in (path.with_suffix(""), *path.parents)]
    modules = [m for path in files for m in imports(path) if m.startswith(f"{package}.")]
    return {module.removeprefix(f"{package}.").split(".")[0] for module in modules} - {folder}


@pytest.mark.parametrize("folder", sorted({p.relative_to(PACKAGE).parts[0] for p in SOURCES}))
def test_imports_point_down(folder):
    folder = folder.removesuffix(".py")
    assert imported_from("fasthsic", folder) <= MAY_IMPORT[folder]


@pytest.mark.parametrize("folder", sorted({p.parent.name for p in PACKAGE.glob("_native/*/*.pyx")}))
def test_native_engines_keep_apart(folder):
    assert imported_from("fasthsic._native", folder) <= NATIVE_GROUND | NATIVE_MAY_IMPORT[folder]
