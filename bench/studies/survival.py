"""Level and power of hsic_screen on censored times, beside Cox's score test.

Run `python bench/studies/survival.py [levels] [power]`; by default both. Rates are divided by the
level, so 1 is exact and less is conservative.
"""

import sys

import numpy as np
from scipy import special, stats

import fasthsic

SEED = 0
COLUMNS = 100
KINDS = [
    lambda rng, latent: latent,
    lambda rng, latent: np.exp(latent),
    lambda rng, latent: rng.binomial(2, special.expit(latent - 1)),
    lambda rng, latent: rng.binomial(1, special.expit(latent - 4)),
]


def censor(events, ends, share):
    """Times and flags, with the ends scaled so that this share of the rows is censored."""
    ends = ends * np.quantile(events / ends, 1 - share)
    return np.c_[np.minimum(events, ends), events <= ends]


def null_design(rng, n, share, follows, has_covariates, is_tied):
    """The columns follow a hidden variable and a covariate, and the hazard only the covariate."""
    hidden, age, site = *rng.normal(size=(2, n)), rng.integers(3, size=n)
    effect = (0.7 * age + 0.2 * age**2 + 0.4 * (site == 1)) * has_covariates
    latent = (hidden + age * has_covariates)[:, None] + rng.normal(size=(n, COLUMNS))
    parts = np.array_split(latent / latent.std(), len(KINDS), axis=1)
    X = np.hstack([kind(rng, part) for kind, part in zip(KINDS, parts, strict=True)])
    ends = np.exp({"nothing": 0, "the columns": hidden, "a covariate": age}[follows])
    events, ends = rng.exponential(np.exp(-effect)), ends * rng.exponential(size=n)
    y = censor(events, ends, share)
    if is_tied:  # as at ten visits, so that a row is at risk for whole intervals
        visits = np.quantile(y[:, 0], np.linspace(0.1, 1, 10))
        ends = visits.searchsorted(ends * np.quantile(events / ends, 1 - share)).clip(0, 9)
        y = np.c_[np.minimum(steps := visits.searchsorted(events), ends), steps <= ends]
    return X, y, np.c_[age, site] if has_covariates else None


def levels(runs=100):
    shares = 0.1, 0.5, 0.9
    print("| n | covariates | censoring follows | ties |", *(f"{s:.0%} censored |" for s in shares))
    rng = np.random.default_rng(SEED)
    for n in 300, 3000:
        for design in [
            ("nothing", False, False),
            ("the columns", False, False),
            ("the columns", False, True),
            ("a covariate", True, False),
            ("the columns", True, False),
        ]:
            cells = []
            for share in shares:
                draws = (null_design(rng, n, share, *design) for _ in range(runs))
                p = np.array(
                    [
                        fasthsic.hsic_screen(X, y, task="survival", covariates=given).pvalue
                        for X, y, given in draws
                    ]
                )
                cells.append(f"{(p < 0.05).mean() / 0.05:.2f} / {(p < 0.001).mean() / 0.001:.1f} |")
            follows, *flags = design
            has_covariates, is_tied = ("yes" if flag else "no" for flag in flags)
            print(f"| {n:,} | {has_covariates} | {follows} | {is_tied} |", *cells, flush=True)


def cox_score_test(x, y):
    """The p-value for one column, without ties."""
    order = np.argsort(-y[:, 0])
    x, is_event, at_risk = x[order], y[order, 1] > 0, np.arange(1, len(x) + 1)
    means = x.cumsum() / at_risk
    variances = np.square(x).cumsum() / at_risk - means**2
    return stats.chi2.sf((x - means)[is_event].sum() ** 2 / variances[is_event].sum(), 1)


HAZARDS = {
    "a line": lambda rng, x: rng.exponential(np.exp(-0.2 * x)),
    "a U": lambda rng, x: rng.exponential(np.exp(-0.25 * x**2)),
    "crossing": lambda rng, x: rng.exponential(size=len(x)) ** np.exp(0.2 * x),
}


def power(n=400, runs=1000):
    print("| hazard | hsic_screen | Cox's score test |")
    rng = np.random.default_rng(SEED)
    for name, times in HAZARDS.items():
        found = []
        for x in rng.normal(size=(runs, n)):
            y = censor(times(rng, x), rng.exponential(size=n), 0.4)
            found.append(
                [fasthsic.hsic_screen(x, y, task="survival").pvalue[0], cox_score_test(x, y)]
            )
        print(f"| {name} |", *(f"{share:.2f} |" for share in np.mean(np.less(found, 0.01), axis=0)))


if __name__ == "__main__":
    studies = {study.__name__: study for study in (levels, power)}
    for name in sys.argv[1:] or studies:
        studies[name]()
