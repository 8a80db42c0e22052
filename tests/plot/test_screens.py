"""Manhattan, QQ and volcano plots draw the screen's own numbers, at any size."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_equal
from scipy.stats import chi2

import fasthsic
from fasthsic import plot

rng = np.random.default_rng(0)
X = rng.normal(size=(400, 60))
X[:, 59] = 1
FRAME = pd.DataFrame(X, columns=[f"$\\bad{k}$\n" for k in range(60)])
SCREEN = fasthsic.hsic_screen(FRAME, X[:, 5] - X[:, 25] + X[:, 45] ** 2)
HEIGHTS = -SCREEN.log_pvalue / np.log(10)


def points(ax):
    return [line.get_xydata() for line in ax.lines if line.get_marker() == "o"]


def with_pvalues(pvalue):
    spread = rng.normal(0, 0.1, len(pvalue))
    arrays = {"statistic": spread**2, "correlation": spread, "sign": np.sign(spread)}
    return replace(SCREEN, pvalue=pvalue, log_pvalue=np.log(pvalue), names=None, **arrays)


def test_manhattan(ax):
    assert plot.manhattan(SCREEN, alpha=0.01, ax=ax) is ax
    assert dict(np.concatenate(points(ax)).tolist()) == dict(enumerate(HEIGHTS))
    assert_equal(points(ax)[-1][:, 0], [5, 25, 45])
    assert ax.lines[-1].get_ydata()[0] == pytest.approx(-np.log10(0.01 / 60))
    assert {text.get_text() for text in ax.texts} == {f"$\\bad{k}$\\n" for k in (5, 25, 45)}


def test_chromosomes_lie_end_to_end_in_their_order_of_appearance(ax):
    chromosome, position = np.tile(["2", "10", r"$\bad$"], 20), rng.permutation(60) * 1e6
    plot.manhattan(SCREEN, chromosome=chromosome, position=position, ax=ax)
    drawn = np.concatenate(points(ax))
    expected = HEIGHTS[np.lexsort([position, np.arange(60) % 3])]
    assert_equal(drawn[np.argsort(drawn[:, 0]), 1], expected)
    assert [label.get_text() for label in ax.get_xticklabels()] == ["2", "10", r"$\bad$"]


def test_qq_leaves_out_constant_columns(ax):
    assert plot.qq(SCREEN, ax=ax) is ax
    assert_equal(points(ax)[0][:, 1], np.sort(HEIGHTS[:59])[::-1])
    assert points(ax)[0][29, 0] == pytest.approx(np.log10(2))


@pytest.mark.parametrize("factor", [1, 1.5])
def test_the_inflation_factor(factor, ax):
    statistics = factor * chi2.ppf((np.arange(10_001) + 0.5) / 10_001, 1)
    title = plot.qq(with_pvalues(chi2.sf(statistics, 1)), ax=ax).get_title()
    assert title == f"inflation {factor:.2f} ({factor:.2f} at p = 0.1)"


def test_volcano_colours_by_the_trend(ax):
    assert plot.volcano(SCREEN, alpha=0.001, ax=ax) is ax
    for drawn, k in zip(points(ax)[1:], (5, 25, 45), strict=True):
        assert_equal(drawn, [[SCREEN.correlation[k], HEIGHTS[k]]])


@pytest.mark.parametrize("draw", [plot.manhattan, plot.qq, plot.volcano])
def test_many_columns_are_thinned_but_keep_their_peaks(draw, ax):
    pvalue = rng.random(300_000)
    pvalue[[7, 200_000]] = 1e-30, 1e-20
    heights = np.concatenate(points(draw(with_pvalues(pvalue), ax=ax)))[:, 1]
    assert len(heights) < 100_000
    assert_allclose(np.sort(heights)[-2:], [20, 30])


@pytest.mark.parametrize("draw", [plot.manhattan, plot.qq, plot.volcano])
def test_separate_targets(draw, ax):
    screen = fasthsic.hsic_screen(X, pd.DataFrame({"a": X[:, 0], "b": X[:, 1]}), separately=True)
    highest = np.concatenate(points(draw(screen, target="b", ax=ax)))[:, 1].max()
    assert highest == pytest.approx(-screen.log_pvalue[1, 1] / np.log(10), rel=1e-12)
    with pytest.raises(ValueError, match="such as 'a', 'b'; got None"):
        draw(screen)
    with pytest.raises(ValueError, match="not run with separately"):
        draw(SCREEN, target="a")


def test_wrong_arguments():
    with pytest.raises(ValueError, match="chromosome must have one entry for each of the 60"):
        plot.manhattan(SCREEN, chromosome=[1, 2])
    with pytest.raises(ValueError, match="position has a missing"):
        plot.manhattan(SCREEN, position=np.full(60, np.nan))
    with pytest.raises(ValueError, match="no correlations"):
        plot.volcano(fasthsic.hsic_screen(X, X[:, :2]))
    with pytest.raises(TypeError, match="drawn by manhattan, qq and volcano"):
        plot.path(SCREEN)
