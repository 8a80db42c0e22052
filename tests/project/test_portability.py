"""What only another platform would show. mypy, checking as Windows, catches POSIX in Python."""

import re

import pytest
from examples import CHECKOUT

PACKAGE = CHECKOUT / "fasthsic"
PROSE = re.compile(r'""".*?"""|"[^"\n]*"|#[^\n]*', re.DOTALL)
IN_PYTHON = {"this type differs by platform": r"\b(c?longdouble|float128|np\.u?long|c_u?long)\b"}
IN_CYTHON = IN_PYTHON | {
    "long has 32 bits on Windows; for long double, see sums.pxd": r"(?<!long )\blong\b(?! long)",
    "calls to the system belong in runtime.h": r"\b(posix|libc\.(?!math|stdint|string|float))",
}


def faults(code, rules=IN_CYTHON):
    code = PROSE.sub("", code)
    return [reason for reason, pattern in rules.items() if re.search(pattern, code)]


def test_the_source_means_the_same_on_every_platform():
    paths = [path for suffix in ("py", "pyx", "pxd") for path in PACKAGE.rglob(f"*.{suffix}")]
    assert paths
    for path in paths:
        rules = IN_PYTHON if path.suffix == ".py" else IN_CYTHON
        assert not faults(path.read_text("utf-8"), rules), path


@pytest.mark.parametrize(
    ("code", "count"),
    [
        ("cdef long count", 1),
        ("cdef long double total", 1),
        ("x = <unsigned long>y", 1),
        ("np.zeros(3, np.longdouble)", 1),
        ("from posix.unistd cimport sysconf", 1),
        ("from libc.stdlib cimport qsort", 1),
        ("cdef unsigned long long bits  # a long column", 0),
        ('from libc.math cimport sqrt\n"""A long\ncolumn."""', 0),
    ],
)
def test_faults_are_found_in_code_and_not_in_prose(code, count):
    assert len(faults(code)) == count
