"""Screens with groups=: against their definition in dense NumPy, and on designs with donors."""

import pickle

import numpy as np
import pandas as pd
import pytest
from input.test_sources import STORES, counts
from scipy import optimize, special, stats
from threadpoolctl import threadpool_limits

from fasthsic import hsic_screen, hsic_test, mmd_test
from fasthsic._input import sources
from fasthsic._input.opening import open_source
from fasthsic._input.tables import read_table
from fasthsic._methods.selection.arguments import Options, read_problem
from fasthsic._methods.selection.group_model import GroupedRows
from fasthsic._methods.selection.group_screen import moderated

pytestmark = pytest.mark.filterwarnings("error::UserWarning")


def least_squares(A, b, weights=None):
    """The residuals of the columns of b, and the coefficients."""
    roots = np.ones((len(A), 1)) if weights is None else np.sqrt(weights)[:, None]
    coefficients = np.linalg.lstsq(A * roots, b * roots, rcond=1e-9)[0]
    return b - A @ coefficients, coefficients


def dense_slopes(x, T, Z, sizes, noise, shifts):
    """The fields of each slope of group responses x on the columns of T, given those of Z."""
    x, T, Z, shifts, sizes = (a[sizes > 1e-9] for a in (x[:, None], T, Z, shifts, sizes))
    count, both = len(x), np.c_[Z, T]
    freedom = count - np.linalg.matrix_rank(both, 1e-6)
    excess = sizes @ least_squares(both, x, sizes)[0][:, 0] ** 2 / freedom - noise
    tau2 = max(excess, 0) * (count - 1) / (sizes.sum() - sizes @ sizes / sizes.sum())
    w = 1 / (tau2 + noise / sizes)
    w, e = w / w.mean(), least_squares(both, x, w)[0][:, 0]
    for a in least_squares(Z, T, w)[0].T:
        information = w @ a**2
        c = w * a / information
        yield {
            "estimate": c @ x[:, 0],
            "information": information,
            "variance": w @ e**2 / freedom,
            "inflation": max(c**2 @ e**2 * information / np.mean(w * e**2), 1),
            "least": information * c**2 @ (noise / sizes),
            "shared": noise * np.sum((c @ shifts) ** 2),
            "freedom": max(1, freedom * min(np.mean(w**2) / (information * c @ c) ** 2, 1)),
        }


@pytest.mark.parametrize("gaps", [False, True])
@pytest.mark.parametrize("given", [False, True])
@pytest.mark.parametrize("kind", ["quantity", "classes"])
@pytest.mark.parametrize("count", [30, 300])  # the core sums 128 groups at a time
def test_slopes_match_the_definition(kind, given, gaps, count):
    rng = np.random.default_rng(0)
    group = rng.permutation(np.repeat(np.arange(count), rng.integers(1, 25, count)))
    n, members = len(group), 1.0 * (group[:, None] == np.arange(count))
    depth, age = rng.normal(size=n), rng.normal(size=count)[group]
    y = rng.normal(size=count)[group] + rng.normal(size=n)
    y = y if kind == "quantity" else np.digitize(y, [-0.5, 0.5])
    x = rng.poisson(np.exp(0.5 * rng.normal(size=count)[group] + 0.3 * depth + 0.1 * y)).astype(
        float
    )
    seen = ((rng.random(n) > 0.2) & (group != 3)) | (not gaps)
    covariates = pd.DataFrame({"depth": depth, "age": age, "site": (group % 3).astype(str)})
    options = Options("auto", None, "omit", None)
    source, target, _, table, _ = read_problem(
        np.where(seen, x, np.nan), y, covariates if given else None, None, 4, options
    )
    rows = GroupedRows(read_table(group, "groups", as_labels=True), table)
    fitted = rows.fit_target(target)
    (facts,), (found,) = source.map(rows.design([fitted], "omit"), np.arange(1))[0]

    ranks = 2 * (stats.rankdata(x[seen]) - 0.5) / seen.sum() - 1
    q, r = np.linalg.qr(np.c_[np.ones(seen.sum()), x[seen], ranks**2, ranks**3])
    features, E, Q = (q * np.sign(r.diagonal()))[:, 1:] * len(q) ** 0.5, members[seen], rows.within
    left, coefficients = least_squares(np.c_[E, Q.basis.T[seen]], features)
    noise = (left**2).sum(axis=0) / (len(left) - E.any(axis=0).sum() - len(Q.basis))
    means = coefficients[:count] - rows.shifts.T @ coefficients[count:]
    blocks = rows.between.groups.codes
    Z = np.c_[blocks[:, None] == np.unique(blocks), rows.between.basis.T]
    np.testing.assert_allclose(facts["noise"], noise, rtol=1e-5)
    for j in range(3):
        between = dense_slopes(means[:, j], fitted.means.T, Z, E.sum(0), noise[j], rows.shifts.T)
        for k, expected in enumerate(between):
            t = least_squares(E, fitted.within[k, seen, None])[0][:, 0]
            sizes, none = t**2 @ E, np.empty((count, 0))
            own = (t * left[:, j]) @ E / np.maximum(sizes, 1e-20)
            (within,) = dense_slopes(own, np.ones((count, 1)), none, sizes, noise[j], none)
            for part, fields in enumerate([expected, within]):
                got = [found[part, k, j][name] for name in fields]
                np.testing.assert_allclose(got, list(fields.values()), rtol=1e-4, atol=1e-6)


def test_one_column_of_two_values_is_a_t_test_on_the_groups_means():
    rng = np.random.default_rng(0)
    donor = np.repeat(np.arange(12), 200)
    x = rng.random(2400) < rng.uniform(0.2, 0.6, 12)[donor] + 0.15 * (donor < 6)
    means, found = x.reshape(12, -1).mean(axis=1), hsic_screen(x, donor < 6, groups=donor)
    assert found.pvalue[0] == pytest.approx(stats.ttest_ind(means[:6], means[6:]).pvalue, rel=0.03)
    assert found.correlation[0] == pytest.approx(np.corrcoef(x, donor < 6)[0, 1])
    assert found.statistic[0] == pytest.approx(found.correlation[0] ** 2)
    assert (found.null[0], found.n[0], found.sigma[0]) == ("student", 2400, pytest.approx(x.std()))
    later = np.arange(2400) % 2 == 1  # and a paired one, where y varies within them
    x = rng.random(2400) < 0.3 + later * rng.uniform(-0.15, 0.4, 12)[donor]
    paired = stats.ttest_rel(*x.reshape(12, -1, 2).mean(axis=1).T).pvalue
    assert hsic_screen(x, later, groups=donor).pvalue[0] == pytest.approx(paired, rel=0.05)


def test_variances_are_moderated_as_by_smyth_but_for_outliers():
    rng, freedom = np.random.default_rng(0), np.full(20_000, 4.0)
    variances, ties = 10 / rng.chisquare(10, 20_000) * rng.chisquare(freedom) / 4, freedom / 8
    logs = np.log(2 * variances) - special.digamma(2)
    excess = logs.var() - special.polygamma(1, 2)
    half = optimize.brentq(lambda x: special.polygamma(1, x) - excess, 0.1, 100)
    expected = (4 * variances + 2 * np.exp(logs.mean() + special.digamma(half))) / (4 + 2 * half)
    variances[0] = 1000
    shrunk, total = moderated(variances, freedom, ties)
    assert np.median(np.abs(shrunk / expected - 1)) < 0.03 and 12 < np.median(total) < 14.5
    assert shrunk[0] == pytest.approx(1000, rel=0.01)
    assert moderated(variances[1:6], freedom[:5], ties[:5])[1].max() < freedom[:5].sum() / 2


def test_four_donors_against_four():
    rng = np.random.default_rng(0)
    donor = np.repeat(np.arange(8), 200)
    ill, depth = donor < 4, rng.lognormal(0, 0.3, 1600)
    means = rng.lognormal(0, 1, 1200) * rng.lognormal(0, 0.2, (8, 1200))[donor] * depth[:, None]
    means[ill, :100] *= 1.8
    means[ill, 100:200] *= rng.choice([0.1, 1.9], (800, 100))
    cells = rng.poisson(means * rng.gamma(5, 0.2, means.shape))
    screen = hsic_screen(cells, ill, covariates=np.log(depth), groups=donor)
    found = screen.to_frame().qvalue.to_numpy() < 0.05
    assert found[:100].mean() >= 0.45 and found[100:200].mean() >= 0.7 and found[200:].sum() <= 14
    assert (screen.sign[:100][found[:100]] == 1).all()
    with threadpool_limits(1):
        alone = hsic_screen(cells, ill, covariates=np.log(depth), groups=donor)
    assert (alone.log_pvalue == screen.log_pvalue).all()


def few_cells_from_the_ill(rng, d):
    donor = np.repeat(np.arange(12), [30] * 3 + [300] * 9)
    return rng.poisson(rng.lognormal(0, 0.1, (12, d))[donor]), donor < 3, None, donor


def five_donors_of_unequal_depths(rng, d):
    donor = np.repeat(np.arange(5), [100, 150, 300, 200, 400])
    depth = rng.normal(size=len(donor)) / 2 + (donor < 2)
    means = rng.lognormal(0, 0.2, (5, d))[donor] * rng.lognormal(-1, 1, d)
    return rng.poisson(means * np.exp(depth)[:, None]), donor < 2, depth, donor


def paired_samples(rng, d):
    sample = np.repeat(np.arange(8), rng.integers(20, 200, 8))
    X = 3 * rng.normal(size=(4, d))[sample // 2] + rng.normal(size=(8, d))[sample] / 2
    return X + rng.normal(size=X.shape), sample % 2, (sample // 2).astype(str), sample


def each_donor_responds(rng, d):
    sample = np.repeat(np.arange(12), 50)
    X = rng.normal(size=(12, d))[sample] + rng.normal(size=(600, d))
    return X, sample % 2, None, sample // 2


def ages_at_visits(rng, d):
    """The cohort's effect differs from that of growing older."""
    subject, born = np.repeat(np.arange(150), 3), rng.uniform(-2, 2, 150)
    X = (born[:, None] ** 2 + rng.normal(size=(150, d)))[subject] + rng.normal(size=(450, d))
    y = (born**2 + rng.normal(size=150))[subject] + rng.normal(size=450)
    return X, y, born[subject] + rng.uniform(0, 0.1, 450), subject


def labels_of_the_donors(rng, d):
    donor = np.repeat(np.arange(6), 50)
    return rng.integers(2, size=(6, d))[donor], donor < 3, None, donor


def rare_variants_and_rare_cases(rng, d):
    subject = np.repeat(np.arange(500), 2)
    return rng.binomial(2, 0.005, (500, d))[subject], subject < 10, None, subject


def gaps_follow_y(rng, d):
    X, y, _, donor = few_cells_from_the_ill(rng, d)
    lost = (rng.random((12, d)) < 0.2)[donor] | (rng.random(X.shape) < 0.7 * y[:, None])
    return np.where(lost, np.nan, X), y, None, donor


def batches_span_donors(rng, d):
    """Each donor has two batches, but none has one of each pair."""
    donor = np.repeat(np.arange(16), 40)
    batch = 2 * (donor < 8) + rng.integers(2, size=640)
    X = rng.normal(size=(4, d))[batch] + rng.normal(size=(16, d))[donor] / 3
    return X + rng.normal(size=X.shape), np.isin(donor, [*range(7), 15]), batch.astype(str), donor


@pytest.mark.parametrize(
    "design",
    [
        few_cells_from_the_ill,
        five_donors_of_unequal_depths,
        paired_samples,
        each_donor_responds,
        ages_at_visits,
        labels_of_the_donors,
        rare_variants_and_rare_cases,
        gaps_follow_y,
        batches_span_donors,
    ],
)
def test_the_level_holds(design):
    X, y, covariates, groups = design(np.random.default_rng(0), 2000)
    pvalues = hsic_screen(X, y, covariates=covariates, groups=groups, nan_policy="omit").pvalue
    assert np.mean(pvalues < 0.05) <= 0.065 and np.sum(pvalues < 0.001) <= 5


def test_many_groups_agree_with_hsic_test():
    rng, subject = np.random.default_rng(0), np.repeat(np.arange(200), 3)
    y = rng.normal(size=200)[subject]
    X = rng.normal(size=(200, 12))[subject] + rng.normal(size=(600, 12))
    X += np.outer(y, np.linspace(0, 0.4, 12))
    alone = [hsic_test(x, y, groups=subject).log_pvalue for x in X.T]
    assert np.corrcoef(hsic_screen(X, y, groups=subject).log_pvalue, alone)[0, 1] > 0.9


def test_targets_of_every_kind_and_columns_of_every_kind():
    rng, subject = np.random.default_rng(0), np.repeat(np.arange(40), 20)
    y, noise = rng.normal(size=40)[subject] + rng.normal(size=800), rng.normal(size=(4, 800))
    X = pd.DataFrame({"line": y + noise[0], "bowl": y**2 + noise[1], "noise": noise[2]})
    X["label"] = np.where(y + noise[3] > 0, "a", rng.choice([*"bcdefg"], 800))
    X["many"] = pd.Categorical(np.where(y > 1, 0, rng.integers(50, size=800)))
    X["gaps"], X["constant"] = np.where(y + noise[3] > 1, np.nan, noise[2]), 1
    for target in y, np.c_[y, noise[0][::-1]], np.digitize(y, [-1, 0, 1]):
        found = hsic_screen(X, target, groups=subject, nan_policy="keep")
        assert (found.pvalue < 1e-4).tolist() == [True, True, False, True, True, True, False]
        assert (found.pvalue[-1], found.statistic[-1], found.sign[3]) == (1, 0, 0)
    assert hsic_screen(X, y, groups=subject, nan_policy="omit").pvalue[5] > 0.01
    with pytest.raises(ValueError, match=r"X has NaN .* column 'gaps'"):
        hsic_screen(X, y, groups=subject)


@pytest.mark.parametrize("name", STORES)
def test_every_store_gives_the_dense_answer(name, tmp_path, monkeypatch):
    monkeypatch.setattr(sources, "CHUNK_COLUMNS", 64)
    (X, y), groups = counts(), np.arange(150) % 15
    expected = hsic_screen(X, y, covariates=X[:, 9], groups=groups)
    found = hsic_screen(STORES[name](X, tmp_path), y, covariates=X[:, 9], groups=groups)
    np.testing.assert_allclose(found.log_pvalue, expected.log_pvalue, rtol=1e-3, atol=1e-3)


def test_separate_targets_missing_labels_and_workers(monkeypatch):
    rng, donor = np.random.default_rng(0), np.repeat(np.arange(10), 30)
    y = pd.DataFrame({"ill": donor < 5, "dose": rng.normal(size=300), "age": donor**1.5})
    y.loc[::7, "age"] = np.nan
    X, depth = rng.normal(size=(300, 20)), rng.normal(size=300)
    labels = np.where(np.arange(300) % 50 == 0, None, donor.astype(str))
    options, run = {"covariates": depth, "groups": labels, "nan_policy": "omit"}, sources.Source.map
    expected = [hsic_screen(X, y[name], **options) for name in y]

    def on_a_worker(source, function, *arguments, **options):
        function(open_source(X[: source.n]).read(slice(None)), np.arange(1))
        return run(source, pickle.loads(pickle.dumps(function)), *arguments, **options)

    monkeypatch.setattr(sources.Source, "map", on_a_worker)
    found = hsic_screen(X, y, separately=True, **options)
    np.testing.assert_allclose(found.pvalue.T, [each.pvalue for each in expected], rtol=1e-5)
    assert found.n[0].tolist() == [294, 294, 252]


def test_errors_name_the_cause():
    rng, donor = np.random.default_rng(0), np.repeat(np.arange(6), 20)
    X, ill = rng.normal(size=(120, 3)), donor < 3
    for y, options, message in [
        (ill, {"groups": ill}, "groups must have at least 3 different labels; got 2"),
        (donor < 2, {"groups": donor // 2}, "too few groups to test: .* leave 1 degrees"),
        (donor, {"groups": donor}, "too few groups to test: y varies within 0 of the 6"),
        (ill, {"groups": donor, "covariates": rng.normal(size=(6, 4))[donor]}, "too few groups"),
        (ill, {"groups": donor, "covariates": ill}, "determine y, [^.]*$"),
        (X[:, 0], {"groups": donor, "covariates": X[:, 0] > 9, "sigma_y": 1}, "cannot go with"),
        (ill, {"covariates": donor.astype(str)}, "determine y.* nests within y.* groups="),
        (ill, {"covariates": donor}, "determine y.* groups="),
        (ill, {"covariates": donor.astype(str), "groups": donor}, "groups= and not as a covar"),
        (ill, {"groups": donor[1:]}, "groups has 119"),
        (ill, {"groups": np.where(ill, np.nan, donor)}, "groups has NaN"),
    ]:
        with pytest.raises(ValueError, match=message):
            hsic_screen(X, y, **options)


def test_two_samples_of_donors():
    rng, donor = np.random.default_rng(0), np.repeat(np.arange(6), 40)
    A, B = rng.normal(size=(2, 6, 4))[:, donor] / 2 + rng.normal(size=(2, 240, 4))
    apart, shifted = (donor, donor + 6), B + 3 * np.eye(4)[2]
    assert mmd_test(A, B).pvalue < 0.001 and mmd_test(A, B, groups=apart).pvalue > 0.05
    found = mmd_test(A, shifted, groups=apart)
    assert found.pvalue < 0.001 and found.columns.sign[2] == 1
    assert mmd_test(A[:, 2], shifted[:, 2], groups=apart).pvalue < 0.001
    screen = hsic_screen(np.r_[A, shifted], np.arange(480) >= 240, groups=np.r_[apart])
    assert (found.columns.pvalue == screen.pvalue).all()


def test_two_samples_match_labels_and_check_them():
    rng, donor = np.random.default_rng(0), np.repeat(np.arange(6), 100)
    A, B = 2 * rng.normal(size=(6, 2))[donor] + rng.normal(size=(2, 600, 2))
    B, names = B + 0.7 * np.eye(2)[0], np.array([*"abcdef"])[donor]
    assert mmd_test(A, B, groups=(donor, donor + 6)).pvalue > 0.05
    paired = mmd_test(A, B[::-1], groups=[pd.Series(names, dtype="category"), names[::-1]])
    assert paired.pvalue < 0.01
    lost = np.where(np.arange(600) < 10, None, names)
    assert mmd_test(A, B, groups=(names, lost), nan_policy="omit").n == 1190
    for groups, error, message in [
        (donor, TypeError, "groups must be a pair"),
        ((donor, donor[1:]), ValueError, r"groups\[1\] must have one label for each of the 600"),
        ((donor, names), ValueError, "the groups of A and B must hold the same kind"),
        ((names, lost), ValueError, r"groups\[1\] has NaN"),
        ((donor * 0, donor * 0 + 1), ValueError, "at least 3 different labels"),
    ]:
        with pytest.raises(error, match=message):
            mmd_test(A, B, groups=groups)
