"""The examples in the manual and in docstrings, each with the environment that it needs."""

import ast
import contextlib
import doctest
import re
import sys
import textwrap
from decimal import Decimal
from functools import partial
from itertools import zip_longest
from pathlib import Path

import pytest

import fasthsic

CHECKOUT = Path(__file__).parents[1]
PACKAGE = Path(fasthsic.__file__).resolve().parent
BLOCK = re.compile(r"^ *```python\n(.*?)^ *```", re.MULTILINE | re.DOTALL)
NUMBER = re.compile(r"-?\d+(?:\.\d+(?:e[-+]\d+)?|e[-+]\d+)")  # but not a whole one
SUITES = {
    "torch": r"(fasthsic\.)?torch",
    "peers": r"causallearn|dowhy|hyppo|lingam|openturns|pgmpy|pyHSICLasso|tigramite",
}


def parse(text):
    examples = doctest.DocTestParser().get_examples(text)
    return ast.parse("".join(example.source for example in examples) or text)


def imported_modules(tree):
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            yield from (f"{node.module}.{alias.name}" for alias in node.names)


def suite_for(modules):
    """Which environment can import these modules: "torch", "peers", or None for any."""
    modules = list(modules)
    needed = [
        s for s, names in SUITES.items() if any(re.match(rf"({names})\b", m) for m in modules)
    ]
    assert len(needed) < 2, "no environment has both PyTorch and the peers"
    return needed[0] if needed else None


def page_blocks(page):
    """Each block with its suite. One that uses a name from an earlier block inherits its suite."""
    suites = {}
    for text in map(textwrap.dedent, BLOCK.findall(page)):
        tree = parse(text)
        used, bound = set(), set()
        for node in ast.walk(tree):
            if isinstance(node, ast.Name):
                (used if isinstance(node.ctx, ast.Load) else bound).add(node.id)
            elif isinstance(node, ast.FunctionDef | ast.ClassDef):
                bound.add(node.name)
            elif isinstance(node, ast.alias):
                bound.add(node.asname or node.name.split(".")[0])
        inherited = filter(None, map(suites.get, sorted(used - bound)))
        suite = suite_for(imported_modules(tree)) or next(inherited, None)
        suites |= {name: suite for name in bound if suites.get(name, True)}
        yield text, suite


class Checker(doctest.OutputChecker):
    """Processors round differently, so a printed fraction may be off by one in its last digit."""

    def check_output(self, want, got, optionflags):
        pairs = zip_longest(NUMBER.findall(want), NUMBER.findall(got), fillvalue="nan")
        if all(is_rounding(Decimal(a), Decimal(b)) for a, b in pairs):
            want, got = NUMBER.sub("#", want), NUMBER.sub("#", got)
        return super().check_output(want, got, optionflags)


def is_rounding(a, b):
    return (a - b).is_finite() and abs(a - b) <= Decimal(10) ** min(
        a.as_tuple().exponent, b.as_tuple().exponent
    )


def run_blocks(name, blocks, folder, figures=None):
    """`figures` has, by a block's text, the path to which what it draws is saved."""
    namespace = {"__name__": "__main__"}
    with contextlib.chdir(folder), pytest.MonkeyPatch.context() as patch:
        patch.setenv("MPLBACKEND", "Agg")
        for number, text in enumerate(blocks, 1):
            test = doctest.DocTestParser().get_doctest(text, namespace, name, name, 0)
            if test.examples:
                flags = doctest.ELLIPSIS | doctest.NORMALIZE_WHITESPACE
                runner = doctest.DocTestRunner(Checker(), verbose=False, optionflags=flags)
                assert not runner.run(test, clear_globs=False).failed
                namespace = test.globs
            else:
                exec(compile(text, f"<{name}, block {number}>", "exec"), namespace)
            if pyplot := sys.modules.get("matplotlib.pyplot"):
                if (path := (figures or {}).get(text)) and pyplot.get_fignums():
                    pyplot.savefig(path)
                pyplot.close("all")


def pages(suite):
    for path in [CHECKOUT / "README.md", *sorted(CHECKOUT.glob("docs/**/*.md"))]:
        blocks = list(page_blocks(path.read_text("utf-8")))
        if any(needed == suite for _, needed in blocks):
            name = path.relative_to(CHECKOUT).as_posix()
            yield name, [text for text, needed in blocks if needed in (None, suite)]


def docstrings(suite):
    for path in sorted(PACKAGE.rglob("*.py")):
        module = ".".join(path.relative_to(PACKAGE.parent).with_suffix("").parts)
        for node in ast.walk(ast.parse(path.read_text("utf-8"))):
            if isinstance(node, ast.Module | ast.ClassDef | ast.FunctionDef):
                text = ast.get_docstring(node) or ""
                if ">>>" in text and suite_for([module, *imported_modules(parse(text))]) == suite:
                    yield f"{module}.{getattr(node, 'name', '__doc__')}", [text]


def each_example(suite):
    """Parametrise a test with `example`, which runs in the folder that it is given."""
    found = [*pages(suite), *docstrings(suite)]
    examples = [pytest.param(partial(run_blocks, name, blocks), id=name) for name, blocks in found]
    return pytest.mark.parametrize("example", examples)
