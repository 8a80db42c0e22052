"""Every test says how many rows it used, and warns where that is under half."""

import warnings

import numpy as np
import pytest
from samples import draw

from fasthsic import conditional_hsic_test, hsic_test, joint_hsic_test, mmd_test

TESTS = {
    "pair": lambda x, y, z, **options: hsic_test(x, y, **options),
    "serial": lambda x, y, z, **options: hsic_test(x, y, serial=True, **options),
    "conditional": conditional_hsic_test,
    "no condition": lambda x, y, z, **options: conditional_hsic_test(x, y, None, **options),
    "joint": joint_hsic_test,
    "two samples": lambda x, y, z, **options: mmd_test(x[::2], x[1::2], **options),
}


@pytest.mark.parametrize("gaps", [0, 30, 31])
@pytest.mark.parametrize("name", TESTS)
def test_the_rows_are_counted(name, gaps):
    x, y, z = draw("normal", 60, 3).T
    x[:gaps] = np.nan
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        assert TESTS[name](x, y, z, nan_policy="omit").n == 60 - gaps
    expected = [(__file__, True)] if gaps > 30 else []
    assert [(w.filename, "leaves 29 of 60 rows" in str(w.message)) for w in caught] == expected
