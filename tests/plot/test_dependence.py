"""`plot.dependence` draws what pandas, least squares and SciPy work out from the same rows."""

import numpy as np
import pandas as pd
import polars
import pytest
import scipy.sparse
import scipy.stats
from numpy.testing import assert_allclose, assert_equal

from fasthsic import plot
from fasthsic._methods.measures import profiles

rng = np.random.default_rng(0)
N = 3000
z, noise = rng.normal(size=(2, N))
dose = rng.binomial(2, 1 / (1 + np.exp(-z)))  # confounded by z
site = rng.choice([r"$\bad$", "north", "south"], N)
FRAME = pd.DataFrame({r"$\z$": z, "dose": dose, "site": site})


def means(ax):
    return ax.containers[-1].lines[0].get_ydata().astype(float)


def ticks(ax):
    return [label.get_text() for label in ax.get_xticklabels()]


@pytest.mark.parametrize(
    "container", [pd.DataFrame, lambda f: f.astype({"site": "category"}), polars.from_pandas]
)
def test_means_and_intervals_by_label_without_the_missing_rows(container, ax):
    frame = FRAME.assign(site=FRAME.site.where(np.arange(N) % 7 > 0))
    y = pd.Series(noise + (site == "north"), name=r"$\y$").where(np.arange(N) % 5 > 0)
    assert plot.dependence(container(frame), y, "site", ax=ax) is ax
    by_site = y.groupby(frame.site)
    assert ticks(ax) == list(by_site.groups) and ax.get_ylabel() == y.name
    assert_allclose(means(ax), by_site.mean())
    lengths = [np.ptp(bar[:, 1]) for bar in ax.containers[-1].lines[2][0].get_segments()]
    assert_allclose(lengths, 2 * 1.96 * by_site.sem())
    assert f"without {N - by_site.count().sum()} " in ax.get_title("right")


@pytest.mark.parametrize("column", FRAME.columns)
def test_kept_gaps_are_a_bin(column, ax):
    plot.dependence(FRAME[column].where(noise < 1), noise, nan_policy="keep", ax=ax)
    assert ticks(ax)[-1] == "missing" and means(ax)[-1] == pytest.approx(noise[noise >= 1].mean())


def test_a_curve_without_its_wild_and_coded_rows(ax):
    x = np.concatenate([[-9999] * 30, [7] * 20, z[50:]])
    plot.dependence(x, z**2, missing_value=7, ax=ax)
    parts = np.array_split(np.sort(z[50:]) ** 2, len(means(ax)))
    assert_allclose(means(ax), [part.mean() for part in parts], atol=0.03)
    assert "without 50 " in ax.get_title("right")


@pytest.mark.parametrize("most", [N, N // 2])
def test_covariates_leave_the_columns_own_effect(most, ax, monkeypatch):
    monkeypatch.setattr(profiles, "MOST_ADJUSTED", most)
    y = 3 * z + z**2 + (dose == 1) + noise / 10
    plot.dependence(FRAME, y, "dose", covariates=z, ax=ax)
    assert_allclose(np.diff(means(ax)), [1, -1], atol=0.03)
    assert np.average(means(ax), weights=np.bincount(dose)) == pytest.approx(y.mean())


def test_a_column_that_the_covariates_determine_is_flat(ax):
    plot.dependence(site, noise + (site == "north"), covariates=site, ax=ax)
    assert np.ptp(means(ax)) < 1e-9


def test_the_share_of_the_later_of_two_classes(ax):
    y = np.where(z + noise > 0, r"$\well$", r"$\ill$")
    plot.dependence(scipy.sparse.csr_array(np.c_[z, dose]), y, "x1", ax=ax)
    assert_allclose(means(ax), pd.Series(z + noise > 0).groupby(dose).mean())
    assert ax.get_ylabel() == r"share with y = $\well$"


def test_a_number_is_shown_in_each_of_many_classes(ax):
    plot.dependence(FRAME, site, 0, ax=ax)
    assert_allclose(means(ax), FRAME.groupby("site")[r"$\z$"].mean())


def test_labels_against_many_classes_are_shares(ax):
    plot.dependence(dose, site, categorical=True, ax=ax)
    heights = [[bar.get_height() for bar in bars] for bars in ax.containers]
    assert_allclose(heights, pd.crosstab(site, dose, normalize="columns"))


def test_rare_labels_share_a_bin(ax):
    labels = np.minimum(rng.geometric(0.1, N), 40)
    plot.dependence(labels, noise, categorical=True, ax=ax)
    others = ~np.isin(labels, list(map(int, ticks(ax)[:-1])))
    assert len(ticks(ax)) == 20 and means(ax)[-1] == pytest.approx(noise[others].mean())


def test_a_pair_is_a_heat_map(ax):
    plot.dependence(FRAME, noise, ("dose", "site"), ax=ax)
    expected = pd.crosstab(site, dose, noise, aggfunc="mean")
    assert_allclose(ax.images[0].get_array(), expected)


def test_a_pair_shows_the_commonest_of_many_classes(ax):
    plot.dependence(FRAME, site, [1, 2], ax=ax)
    colours = [patch.get_facecolor() for patch in ax.patches]
    assert_allclose(ax.images[0].get_array()[:, 0], colours)


def test_a_position_is_a_map(ax):
    position = rng.random((N, 2))
    plot.dependence(position[:, 0] + 5 * z, position, covariates=z, ax=ax)
    assert_equal(ax.collections[0].get_offsets().data, position)
    assert np.corrcoef(ax.collections[0].get_array(), position[:, 0])[0, 1] > 0.98


def test_many_positions_are_averaged(ax):
    position = rng.random((6000, 2))
    hexagons = plot.dependence(position[:, 1], position, ax=ax).collections[0]
    assert_allclose(hexagons.get_array(), hexagons.get_offsets()[:, 1], atol=0.06)


def censored(log_hazard):
    times, ends = rng.exponential([np.exp(-log_hazard), np.full(N, 2)]).round(2)
    return np.column_stack([np.minimum(times, ends), times <= ends])


def test_kaplan_meier_curves(ax):
    y = censored(z)
    plot.dependence(dose, y, task="survival", ax=ax)
    for k, line in enumerate(ax.lines):
        times, events = y[dose == k].T
        curve = scipy.stats.ecdf(scipy.stats.CensoredData.right_censored(times, events == 0)).sf
        assert_allclose(line.get_xydata()[1:], np.c_[curve.quantiles, curve.probabilities])
    assert len(ax.lines) == 3


def test_adjusted_curves_have_the_columns_own_hazard_ratio(ax):
    plot.dependence(
        dose, censored(z + np.log(2) * (dose == 1)), task="survival", covariates=z, ax=ax
    )
    hazards = [-np.log(np.interp(0.5, *line.get_data())) for line in ax.lines]
    assert_allclose(hazards, [0.5, 1, 0.5], rtol=0.15)


def test_curves_of_a_pair(ax):
    plot.dependence(FRAME, censored(z), [0, "site"], task="survival", ax=ax)
    assert len(ax.get_legend().get_texts()) == 6


@pytest.mark.parametrize("x", [np.ones(N), np.exp(2 * z), rng.poisson(0.1, N), 1e15 + dose])
def test_awkward_columns(x, ax):
    assert np.isfinite(means(plot.dependence(x, np.exp(2 * noise), ax=ax))).all()


def test_bins_leave_room_beside_a_common_value_and_pool_rare_ones():
    sparse = np.where(z > 1.5, noise**2, 0)
    codes = profiles.quantile_bins(sparse, 10)
    assert_equal(codes == 0, sparse == 0)
    assert codes.max() >= 3
    for least, count in (9, 3), (10, 4):
        values = np.repeat([0, 1, 2, 3], [500, 500, least, least])
        assert profiles.quantile_bins(values, 10).max() + 1 == count


@pytest.mark.parametrize(
    ("y", "columns", "message"),
    [
        (z, None, "one or two of the 3 columns"),
        (z, "age", "'age', which is neither"),
        (z, 3, "3, which is neither"),
        (np.c_[z, z, z], 0, "y has 3 columns"),
        (np.c_[z, noise], [0, 1], "one column where y is a position"),
        (z[1:], 0, "same number of rows"),
    ],
)
def test_wrong_arguments(y, columns, message):
    with pytest.raises(ValueError, match=message):
        plot.dependence(FRAME, y, columns)
