"""Check an installed fasthsic, with nothing beside it but its own requirements."""

import re
import runpy
import sys
from importlib.metadata import metadata
from pathlib import Path

import numpy as np
import scipy

import fasthsic
from fasthsic._native import runtime

assert Path(fasthsic.__file__).is_relative_to(sys.prefix), f"{fasthsic.__file__} is not installed"
assert ("--without-openmp" in sys.argv) != runtime.OPENMP, f"OpenMP is {runtime.OPENMP}"
description = metadata("fasthsic")["Description"]
assert "HSIC" in description and not re.search(r"\]\((?!https://|#)", description), (
    "a relative link"
)
fasthsic.show_config()

x = np.linspace(0, 10, 200)
y = np.sin(x) + 0.3 * np.random.RandomState(0).randn(200)
np.testing.assert_allclose(fasthsic.hsic(x, y), 0.011830828031023395, rtol=1e-12)

X = np.random.default_rng(0).normal(size=(300, 1_000))
selection = fasthsic.hsic_lasso(X, X[:, 7] ** 2 + 2 * np.sin(X[:, 500]), 2)
assert sorted(selection.selected) == [7, 500], selection

table = runpy.run_path(str(Path(__file__).parents[1] / "tests/guest/calls.py"))
for name in table["CALLS"]:
    table["run"](name)
print(f"Every public function ran, with NumPy {np.__version__} and SciPy {scipy.__version__}.")
