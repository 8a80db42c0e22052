"""What an import says about the build."""

import shutil

import pytest
from examples import PACKAGE
from fresh import run_python

from fasthsic import _native


def test_an_unbuilt_checkout_says_how_to_build(tmp_path):
    shutil.copytree(PACKAGE, tmp_path / "fasthsic", ignore=shutil.ignore_patterns("*.so"))
    code = f"import sys; sys.path.insert(0, {str(tmp_path)!r}); import fasthsic"
    error = run_python(code).stderr.splitlines()[-1]
    assert error.startswith("ImportError: fasthsic's native core is not built")
    assert "pip install" in error


@pytest.mark.parametrize("level", _native.LEVELS)
def test_a_simd_level_can_be_forced(level):
    code = "import fasthsic; fasthsic.show_config(); print(fasthsic._native.tiles.gram.__file__)"
    output = run_python(code, FASTHSIC_SIMD=level).stdout
    assert f"SIMD level: {level} " in output
    assert f"/{level}/tiles/gram." in output


def test_an_unknown_simd_level_is_refused():
    assert "FASTHSIC_SIMD is 'mmx'" in run_python("import fasthsic", FASTHSIC_SIMD="mmx").stderr
