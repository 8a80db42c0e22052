"""What an import says about the build."""

import os
import re
import shutil
from pathlib import Path

import pytest
from examples import CHECKOUT, PACKAGE
from fresh import run_python

from fasthsic import _native
from fasthsic._native import runtime


def import_a_copy(folder, core=None):
    """The last line of the error, from a copy with this file for a native core, or with none."""
    shutil.copytree(PACKAGE, folder / "fasthsic", ignore=shutil.ignore_patterns("*.so", "*.pyd"))
    if core:
        (folder / "fasthsic/_native" / Path(runtime.__file__).name).write_bytes(core)
    code = f"import sys; sys.path.insert(0, {str(folder)!r}); import fasthsic"
    return run_python(code).stderr.splitlines()[-1]


def test_an_unbuilt_checkout_says_how_to_build(tmp_path):
    error = import_a_copy(tmp_path)
    assert error.startswith("ImportError: fasthsic's native core is not built")
    assert "pip install" in error


def test_a_core_that_cannot_load_gives_the_loaders_reason(tmp_path):
    error = import_a_copy(tmp_path, b"damaged")
    assert error.startswith("ImportError") and "runtime" in error and "not built" not in error


@pytest.mark.parametrize("level", _native.LEVELS)
def test_a_simd_level_can_be_forced(level):
    code = "import fasthsic; fasthsic.show_config(); print(fasthsic._native.tiles.gram.__file__)"
    output = run_python(code, FASTHSIC_SIMD=level).stdout
    assert f"SIMD level: {level} " in output
    assert os.path.join("", level, "tiles", "gram.") in output


def test_an_unknown_simd_level_is_refused():
    assert "FASTHSIC_SIMD is 'mmx'" in run_python("import fasthsic", FASTHSIC_SIMD="mmx").stderr


def test_nothing_tells_anyone_to_install_fasthsic_by_name():
    """It is on no index, where the name could be anyone's."""
    for path in [*CHECKOUT.glob("*.md"), *CHECKOUT.glob("docs/**/*.md"), *PACKAGE.rglob("*.py")]:
        text = path.read_text("utf-8")
        assert not re.search(r"(install|add)\s+(-\S+\s+)*[\"']?fasthsic|fasthsic\[", text), path
