"""Every result is a short table, in a terminal and in a notebook, with names as plain text."""

from dataclasses import replace
from xml.etree import ElementTree

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_equal

import fasthsic

rng = np.random.default_rng(0)
NAME = "<script>&\x1b[2J"
X = pd.DataFrame(rng.normal(size=(300, 60))).rename(columns={0: NAME})
y = X[NAME] + np.sign(X[NAME] * X[1])
RESULTS = {
    "screen": lambda: fasthsic.hsic_screen(X, y),
    "separately": lambda: fasthsic.hsic_screen(X, X[[NAME, 1]], separately=True),
    "lasso": lambda: fasthsic.hsic_lasso(X, y, 35),
    "select": lambda: fasthsic.hsic_select(X, y, 40),
    "pairs": lambda: fasthsic.hsic_interactions(X, y),
    "two samples": lambda: fasthsic.mmd_test(X[X[NAME] > 0], X[X[NAME] < 0]),
}


@pytest.mark.parametrize("kind", RESULTS)
def test_a_notebook_shows_the_words_of_the_terminal(kind):
    result = RESULTS[kind]()
    text, page = repr(result), ElementTree.fromstring(result._repr_html_())
    assert "<script>&\\x1b[2J" in text and len(text.splitlines()) <= 33
    assert " ".join(page.itertext()).split() == text.split()


def test_a_screen_counts_what_it_found():
    screen = RESULTS["screen"]()
    assert_equal(screen.to_frame()["qvalue"].to_numpy(), screen.qvalue)
    assert f"60 columns: {np.sum(screen.qvalue < 0.05)} with q < 0.05" in repr(screen)
    assert "and 50 more" in repr(screen)


def test_the_frame_of_a_lasso():
    result = RESULTS["lasso"]()
    frame = result.to_frame()
    assert frame.index.tolist() == result.names
    expected = [result.selected, result.coef, result.relevance[result.selected]]
    assert_equal(frame[["column", "weight", "relevance"]].to_numpy().T, expected)


def test_a_pvalue_that_underflows_is_still_printed():
    result = replace(fasthsic.hsic_test(y, y), pvalue=0.0, log_pvalue=-1000 * np.log(10))
    assert repr(result).splitlines()[2].split()[0] == "1e-1000"


@pytest.mark.parametrize(
    ("pvalues", "words"),
    [((0.051, 0.049), None), ((0.049, 1e-9), "Neither model"), ((0.9, 0.051), "Both models")],
)
def test_a_direction_is_conclusive_if_just_one_model_is_rejected(pvalues, words):
    test = fasthsic.hsic_test(y, y)
    tests = [replace(test, pvalue=p, log_pvalue=np.log(p)) for p in pvalues]
    result = fasthsic.CausalDirectionResult("x", 1.0, *tests)
    assert result.conclusive == (words is None) == ("not conclusive" not in repr(result))
    assert words is None or words in repr(result)
