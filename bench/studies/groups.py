"""Screens with groups=: their level, their power beside pseudobulk, and their time.

Run `python bench/studies/groups.py [level] [power] [selection] [two_samples] [time]`; by
default all.
"""

import sys
import time as clock

import numpy as np
from independence import print_head, print_row
from scipy import optimize, sparse, special, stats

from fasthsic import hsic_interactions, hsic_screen, hsic_select, mmd_test

SEED = 1000
COUNTS = (6, 12, 40, 1000)


def sized(rng, count, follow=None):
    """Each row's group. There are about 1,200 rows, or four to a group."""
    sizes = rng.lognormal(0, 0.5, count) * (1 if follow is None else np.where(follow, 0.1, 1))
    return np.repeat(
        np.arange(count), np.ceil(sizes / sizes.mean() * max(1200 / count, 4)).astype(int)
    )


def two_conditions(rng, count):
    group = sized(rng, count)
    return group, group % 2 == 0, None, 0


def sizes_follow_y(rng, count):
    ill = np.arange(count) < max(count // 4, 2)
    group = sized(rng, count, ill)
    return group, ill[group], None, 0


def three_conditions(rng, count):
    group = sized(rng, count)
    return group, group % 3, None, 0


def repeated_quantity(rng, count):
    group = sized(rng, count)
    return group, rng.normal(size=count)[group] + rng.normal(size=len(group)), None, 0


def paired(rng, count):
    """Each donor responds in its own way."""
    sample = sized(rng, 2 * count)
    return sample // 2, sample % 2 == 0, None, sample


def paired_samples(rng, count):
    sample = sized(rng, count)
    return sample, sample % 2 == 0, (sample // 2).astype(str), sample // 2


def confounded(rng, count):
    """By a covariate of the groups and one of the rows."""
    group, age = sized(rng, count), rng.normal(size=count)
    ill = np.argsort(np.argsort(age + rng.normal(size=count))) >= count // 2
    depth = 0.7 * ill[group] + rng.normal(size=len(group))
    return group, ill[group], np.c_[age[group], depth], 0


DESIGNS = {
    "two conditions": two_conditions,
    "a quarter are ill, with a tenth of the rows": sizes_follow_y,
    "three conditions": three_conditions,
    "a quantity, measured repeatedly": repeated_quantity,
    "paired, by donor": paired,
    "paired, by sample given the donor": paired_samples,
    "two confounders": confounded,
}


def columns(rng, group, covariates, other, d):
    """Normal, log-normal, counts, rare counts, and genotypes of the groups; some with gaps."""
    n, spread = len(group), rng.lognormal(-1.2, 0.7, d)
    level = spread * rng.standard_normal((group.max() + 1, d))[group]
    if np.ndim(other):
        level += spread * rng.standard_normal((other.max() + 1, d))[other]
    if covariates is not None and covariates.dtype == float:
        level += 0.3 * covariates.sum(axis=1, keepdims=True)
    X = level + rng.standard_normal((n, d))
    X[:, 1::5] = np.exp(X[:, 1::5])
    X[:, 2::5] = rng.poisson(np.exp(level[:, 2::5]) * rng.lognormal(0.5, 1, d // 5))
    X[:, 3::5] = rng.poisson(np.exp(level[:, 3::5]) * 0.03)
    X[:, 4::5] = rng.binomial(2, rng.uniform(0.05, 0.5, d // 5), (group.max() + 1, d // 5))[group]
    X[:, : d // 5][rng.random((n, d // 5)) < 0.2] = np.nan
    return X


def level(draws=20, d=1000):
    """The rates of rejection at 0.05 and 0.001 over those levels. Brackets have the worst kind of
    column at 0.05.
    """
    print_head("design", *(f"{count:,} groups" for count in COUNTS))
    for seed, (name, design) in enumerate(DESIGNS.items(), SEED):
        cells = []
        for count in COUNTS:
            rng, pvalues = np.random.default_rng([seed, count]), []
            for _ in range(draws):
                group, y, covariates, other = design(rng, count)
                X = columns(rng, group, covariates, other, d)
                found = hsic_screen(X, y, covariates=covariates, groups=group, nan_policy="omit")
                pvalues.append(found.pvalue.reshape(-1, 5))
            pvalues = np.concatenate(pvalues)
            rates = np.mean(pvalues <= 0.05, axis=0) / 0.05
            cells.append(
                f"{rates.mean():.2f} ({rates.max():.2f}) / {np.mean(pvalues <= 1e-3) * 1e3:.1f}"
            )
        print_row(name, *cells)


def moderated_t(counts, donor, ill, depth):
    """Smyth's, on the logarithms of pseudobulk over depth, with a quadratic trend in the mean."""
    members = donor == np.arange(len(ill))[:, None]
    logs = np.log((members.astype(float) @ counts + 0.5) / (members @ depth)[:, None])
    a, b, freedom = logs[ill], logs[~ill], len(ill) - 2
    variances = (len(a) * a.var(axis=0) + len(b) * b.var(axis=0)) / freedom
    own = np.log(variances * freedom / 2) - special.digamma(freedom / 2)
    trend = np.polyval(np.polyfit(logs.mean(axis=0), own, 2), logs.mean(axis=0))
    excess = max(np.var(own - trend, ddof=3) - special.polygamma(1, freedom / 2), 1e-4)
    half = optimize.brentq(lambda x: special.polygamma(1, x) - excess, 1e-3, 1e6)
    shrunk = (freedom * variances + 2 * np.exp(trend + special.digamma(half))) / (
        freedom + 2 * half
    )
    t = (a.mean(axis=0) - b.mean(axis=0)) / np.sqrt(shrunk * (1 / len(a) + 1 / len(b)))
    return 2 * stats.t.sf(np.abs(t), freedom + 2 * half)


def power(draws=10):
    """At q < 0.05, among 1,200 genes of which 100 change in mean and 100 in shape."""
    print_head("donors", "fold", "test", "changes of mean", "changes of shape", "false genes")
    for seed, (half, fold) in enumerate([(4, 1.8), (8, 1.3), (8, 1.5), (8, 1.8)], SEED):
        rng, found = np.random.default_rng(seed), []
        donor, ill = np.repeat(np.arange(2 * half), 200), np.arange(2 * half) < half
        for _ in range(draws):
            depth = rng.lognormal(0, 0.3, len(donor))
            means = rng.lognormal(0, 1, 1200) * rng.lognormal(0, 0.2, (2 * half, 1200))[donor]
            means[ill[donor], :100] *= fold
            means[ill[donor], 100:200] *= rng.choice([0.1, 1.9], (200 * half, 100))
            counts = rng.poisson(means * depth[:, None] * rng.gamma(5, 0.2, means.shape))
            ours = hsic_screen(counts, ill[donor], covariates=np.log(depth), groups=donor).pvalue
            pvalues = [ours, moderated_t(counts, donor, ill, depth)]
            found.append(stats.false_discovery_control(pvalues, axis=1) < 0.05)
        for name, own in zip(("`hsic_screen`", "moderated t"), np.mean(found, axis=0), strict=True):
            rates = (
                f"{own[:100].mean():.2f}",
                f"{own[100:200].mean():.2f}",
                f"{own[200:].sum():.1f}",
            )
            print_row(f"{half} and {half}", str(fold), name, *rates)


def selection(draws=40, d=50):
    """The shares of draws of noise in which hsic_select selects a column, and in which
    hsic_interactions has a pair under 0.05 over their number.
    """
    print_head("design", *(f"{count:,} groups" for count in COUNTS))
    for seed, (name, design) in enumerate(DESIGNS.items(), SEED):
        cells = []
        for count in COUNTS:
            rng, found = np.random.default_rng([seed, count]), []
            for _ in range(draws):
                group, y, covariates, other = design(rng, count)
                X = columns(rng, group, covariates, other, d)
                options = {"covariates": covariates, "groups": group, "nan_policy": "omit"}
                pairs = hsic_interactions(X, y, 1, **options)
                selected = hsic_select(X, y, **options).selected
                found.append([len(selected) > 0, pairs.pvalue[0] * pairs.n_tested < 0.05])
            cells.append(" / ".join(f"{share:.0%}" for share in np.mean(found, axis=0)))
        print_row(name, *cells)


def two_samples(draws=200):
    """The share of true nulls that `mmd_test` rejects at 0.05, in five columns."""
    print_head("design", *(f"{count:,} groups" for count in COUNTS[:3]))
    for seed, design in enumerate((two_conditions, sizes_follow_y, paired), SEED):
        rng, cells = np.random.default_rng(seed), []
        for count in COUNTS[:3]:
            rejected = 0
            for _ in range(draws):
                group, y, _, other = design(rng, count)
                X = np.nan_to_num(columns(rng, group, None, other, 5))
                A, B = np.flatnonzero(y)[::3], np.flatnonzero(~y)[::3]
                rejected += mmd_test(X[A], X[B], groups=(group[A], group[B])).pvalue <= 0.05
            cells.append(f"{rejected / draws:.1%}")
        print_row(next(name for name in DESIGNS if DESIGNS[name] is design), *cells)


def seconds(*arguments, **options):
    times = []
    for _ in range(2):
        start = clock.perf_counter()
        hsic_screen(*arguments, **options)
        times.append(clock.perf_counter() - start)
    return f"{min(times):.2f} s"


def time():
    """Groups have unequal sizes, which cost the most."""
    print_head("screen", "without groups", "with them")
    rng = np.random.default_rng(SEED)
    rows = [np.flatnonzero(rng.random(100_000) < 0.05) for _ in range(100)] * 50
    starts, rows = np.cumsum([0, *map(len, rows)]), np.concatenate(rows, dtype=np.int32)
    cells = sparse.csc_array((rng.geometric(0.6, len(rows)).astype(np.float32), rows, starts))
    donor, depth = rng.integers(24, size=100_000), rng.normal(size=100_000)
    normal = rng.standard_normal((2000, 10_000), np.float32).T
    dose, own = rng.normal(size=10_000), rng.normal(size=(5000, 5))
    jobs = {
        "100,000 cells, 5,000 sparse genes, 24 donors, depth": (cells, donor < 12, donor, depth)
    }
    for count in 50, 1000, 5000:
        groups = np.sort(np.append(np.arange(count), rng.integers(count, size=10_000 - count)))
        name = f"10,000 x 2,000 in {count:,} groups"
        jobs[f"{name}, two conditions"] = normal, groups % 2, groups, None
        jobs[f"{name}, a quantity that varies within them"] = normal, dose, groups, None
    jobs["the last, given five numbers of each group"] = normal, dose, groups, own[groups]
    for name, (X, y, groups, covariates) in jobs.items():
        plain = seconds(X, y, covariates=covariates)
        print_row(name, plain, seconds(X, y, covariates=covariates, groups=groups))


if __name__ == "__main__":
    for study in sys.argv[1:] or ["level", "power", "selection", "two_samples", "time"]:
        globals()[study]()
