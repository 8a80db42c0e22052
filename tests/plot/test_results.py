"""What each picture draws is the result's own numbers."""

import numpy as np
import pandas as pd
import polars
import pytest
import scipy.sparse
from matplotlib import pyplot
from numpy.testing import assert_allclose, assert_equal

import fasthsic
from fasthsic import plot

rng = np.random.default_rng(0)
X = rng.normal(size=(120, 40))
FRAME = pd.DataFrame(X, columns=[rf"_$\bad{k}$" for k in range(40)])
RESULT = fasthsic.hsic_lasso(FRAME, X[:, :4].sum(axis=1), 12)


def legend(ax):
    return [text.get_text() for text in ax.get_legend().get_texts()]


def test_selection_has_a_bar_for_each_step(ax):
    result = fasthsic.hsic_select(FRAME, X[:, 0] + 2 * np.sign(X[:, 1] * X[:, 2]), 4)
    assert plot.selection(result, ax=ax) is ax and result.n_significant == 3
    widths = [bar.get_width() for bar in ax.patches]
    assert_allclose(widths, [result.gain[0], result.gain[1:3].sum(), result.gain[3]])
    assert ax.get_yticklabels()[1].get_text() == " & ".join(FRAME.columns[1:3])
    assert len({bar.get_facecolor() for bar in ax.patches[:2]}) == 1
    assert ax.patches[2].get_facecolor() != ax.patches[1].get_facecolor()


def test_the_last_bar_of_a_long_selection_holds_the_rest(ax):
    result = fasthsic.hsic_select(X, X[:, 0] + X[:, 1], 35, interactions=False)
    widths = [bar.get_width() for bar in plot.selection(result, ax=ax).patches]
    assert len(widths) == 30 and sum(widths) == pytest.approx(result.gain.sum())


def test_nothing_selected(ax):
    assert not plot.selection(fasthsic.hsic_select(X[:, 1:], X[:, 0]), ax=ax).patches


def test_path(ax):
    assert plot.path(RESULT, ax=ax) is ax
    assert len(ax.lines) == len(RESULT.path.features) and ax.xaxis_inverted()
    assert legend(ax) == RESULT.names[:10]
    assert_equal([line.get_ydata()[-1] for line in ax.lines[-10:]], RESULT.coef[:10])
    assert_equal(ax.lines[0].get_xdata(), RESULT.path.penalties)


def test_relevance(ax):
    assert plot.relevance(RESULT, ax=ax) is ax
    assert_equal(ax.lines[0].get_ydata(), RESULT.relevance)
    marked = np.concatenate([line.get_xydata() for line in ax.lines[1:]])
    assert dict(marked.tolist()) == {k: RESULT.relevance[k] for k in RESULT.selected}
    assert legend(ax) == [*RESULT.names[:10], "2 more"]


@pytest.mark.parametrize("draw", [plot.path, plot.relevance])
def test_an_empty_selection(draw, ax):
    assert draw(fasthsic.hsic_lasso(X, X[:, 0], penalty=2), ax=ax).get_legend() is None


@pytest.mark.parametrize("container", [np.asarray, pd.DataFrame, scipy.sparse.coo_array])
def test_redundancy_puts_like_columns_together(container, ax):
    copies = np.tile(X[:, :3], 3) + 0.1 * X[:, 3:12]
    assert plot.redundancy(container(copies), [[7, 0, 1], [3, 4, 0]], ax=ax) is ax
    order = [int(label.get_text().lstrip("x")) for label in ax.get_yticklabels()]
    assert sorted(order) == [0, 1, 3, 4, 7] and np.count_nonzero(np.diff(np.mod(order, 3))) == 1
    assert_allclose(ax.images[0].get_array(), fasthsic.nhsic_matrix(copies[:, order]), atol=1e-5)


def test_redundancy_of_some_columns_with_labels_and_gaps(ax):
    columns = {"a": [None, *X[1:, 0]], "b": X[:, 1], "sign": np.where(X[:, 0] > 0, "+", "-")}
    frame = polars.DataFrame(columns)
    shown = plot.redundancy(frame, [0, 2], nan_policy="omit", ax=ax).images[0].get_array()
    expected = fasthsic.nhsic_matrix(frame, nan_policy="omit")["sign"][0]
    assert shown[0, 1] == pytest.approx(expected, abs=1e-5)


@pytest.mark.parametrize("data", [X[:, 0], FRAME.iloc[:, :3]])
def test_redundancy_of_one_column_and_of_odd_names(data, ax):
    assert_equal(plot.redundancy(data, ax=ax).images[0].get_array().diagonal(), 1)


TESTS = {
    **{
        null: lambda null=null: fasthsic.hsic_test(X[:, 0], X[:, 1], null=null, rng=0)
        for null in ("pearson3", "spectral", "gamma", "permutation")
    },
    "many columns": lambda: fasthsic.hsic_test(X[:, :20], X[:, 20:], null="gamma"),
    "tiny scale": lambda: fasthsic.hsic_test(
        X[:, 0] / 1e12, X[:, 1], kernel_x="linear", multiscale=False
    ),
    "two by two": lambda: fasthsic.hsic_test(X[:, 0] > 0, X[:, 1] > 0),
    "joint": lambda: fasthsic.joint_hsic_test(*X.T[:3]),
}


@pytest.mark.parametrize("name", TESTS)
def test_the_area_beyond_the_observed_value_is_the_pvalue(name, ax):
    result = TESTS[name]()
    assert plot.null_distribution(result, ax=ax) is ax
    density, edges, _ = ax.patches[0].get_data()
    below = np.concatenate([[0], np.cumsum(density * np.diff(edges))])
    place = np.searchsorted(edges, result.statistic)
    assert below[-1] == pytest.approx(1, abs=0.003) and np.count_nonzero(density) > 5
    assert 1 - below[place] - 0.003 <= result.pvalue <= 1 - below[place - 1] + 0.003
    assert ax.lines[0].get_xdata()[0] == result.statistic


def test_a_ladder_names_the_rung_that_is_shown(ax):
    x = np.linspace(-2, 2, 100)
    result = fasthsic.hsic_test(x, np.sin(9 * x) > 0)
    assert result.rung == (1 / 27, 1)
    assert "1/27 and 1 times" in plot.null_distribution(result, ax=ax).get_title()


def test_a_far_value_leaves_the_null_visible(ax):
    x = rng.normal(size=5000)
    result = fasthsic.hsic_test(x, x)
    plot.null_distribution(result, ax=ax)
    assert ax.get_xlim()[1] < result.statistic / 10 and "p = 1e-" in legend(ax)[1]


def test_a_constant_variable_and_a_new_figure():
    pyplot.switch_backend("Agg")
    ax = plot.null_distribution(fasthsic.hsic_test(np.ones(9), X[:9, 0]))
    assert ax is pyplot.gca() and legend(ax)[1] == "observed: 0, p = 1"
    pyplot.close(ax.figure)


def test_wrong_arguments():
    with pytest.raises(TypeError, match=r"must come from a test.* drawn by path and relevance"):
        plot.null_distribution(RESULT)
    with pytest.raises(ValueError, match="indices from 0 to 39"):
        plot.redundancy(X, [40])
