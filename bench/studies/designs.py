"""Random designs for a screen, which cross the kinds of column, target, covariates and storage.

Behind each column and behind y is a latent variable: the covariates' effect, which they share, plus
noise of its own. So a column is independent of y given the covariates, unless it is one of the
planted ones, whose latent variable also follows y's noise.
"""

from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy import sparse, special


def _copies(rng, latent, frequency):
    return rng.binomial(2, special.expit(special.logit(frequency) + latent))


# Each is a function of a generator and of the latent variable, whose variance is 1 to 10.
COLUMNS = {
    "normal": lambda rng, latent: latent,
    "skewed": lambda rng, latent: np.exp(2 * latent / latent.std()),
    "counts": lambda rng, latent: rng.poisson(np.exp(latent / 3 + rng.normal(size=len(latent.T)))),
    "genotypes": lambda rng, latent: _copies(rng, latent, rng.uniform(0.1, 0.5, len(latent.T))),
    "dosages": lambda rng, latent: (
        (_copies(rng, latent, 0.3) + rng.normal(0, 0.1, latent.shape)).clip(0, 2).round(3)
    ),
    "rare": lambda rng, latent: 1 * (latent > np.quantile(latent, 1 - len(latent) ** -0.5)),
    "labels": lambda rng, latent: np.floor(latent) % 7,
}
TARGETS = {
    "normal": lambda rng, latent: latent,
    "skewed": lambda rng, latent: np.exp(latent),
    "counts": lambda rng, latent: rng.poisson(np.exp(latent / latent.std())),
    "censored at a limit": lambda rng, latent: np.maximum(latent, np.median(latent)),
    "zero-inflated": lambda rng, latent: (rng.random(len(latent)) < 0.5) * np.exp(latent / 2),
    "two classes": lambda rng, latent: latent > np.median(latent),
    "five classes": lambda rng, latent: latent.argsort().argsort() * 5 // len(latent),
    "rare class": lambda rng, latent: latent > np.quantile(latent, 1 - len(latent) ** -0.5),
    "positions": lambda rng, latent: np.c_[
        special.ndtr(latent / latent.std()), rng.random(len(latent))
    ],
}


def _censored(rng, latent):
    """The follow-up is independent of all else; survival.py has follow-up that is not."""
    events = rng.exponential(np.exp(-latent / 2))
    ends = rng.exponential(size=len(latent))
    ends *= np.quantile(events / ends, rng.uniform(0.1, 0.9))
    return np.c_[np.minimum(events, ends), events <= ends]


def _curve(rng, z):
    shapes = z, np.sin(1.5 * z), z**2, np.abs(z), np.tanh(2 * z), np.exp(z / 2)
    return shapes[rng.integers(len(shapes))]


def _curved(rng, n):
    z = rng.normal(size=(rng.integers(1, 4), n))
    shown = np.exp(z) if rng.random() < 0.3 else z  # such as a depth, without its logarithm
    return shown.T, sum(_curve(rng, row) for row in z)


def _codes(rng, n):
    count = rng.integers(2, max(min(n // 15, 40), 3))
    codes = rng.permutation(np.arange(n) % count)
    return codes, rng.normal(size=count)[codes]


def _labels(rng, n):
    codes, effect = _codes(rng, n)
    return codes.astype(str), effect


def _products(rng, n):
    (a, b), label = rng.normal(size=(2, n)), rng.permutation(np.arange(n) % 3)
    effects = a * rng.normal(size=3)[label], a * b, np.sin(1.5 * a) * (label == 0)
    effect = effects[rng.integers(3)] + _curve(rng, b) / 2 + rng.normal(size=3)[label] / 2
    return pd.DataFrame({"a": a, "b": b, "label": label.astype(str)}), effect


def _many(rng, n):
    z = rng.normal(size=(n, min(int(n * rng.uniform(0.1, 0.5)), 60)))
    return z, z.sum(axis=1)


# Each gives the covariates, and their effect.
COVARIATES = {
    "none": lambda rng, n: (None, np.zeros(n)),
    "curved": _curved,
    "labels": _labels,
    "integer codes": _codes,
    "products": _products,
    "many": _many,
}
GAPS = "none", "none", "at random", "following y"
STORES = {
    "dense": np.ascontiguousarray,
    "float32, by columns": lambda X: np.asfortranarray(X, np.float32),
    "sparse": sparse.csr_array,
}
PLANTED = 20  # the first columns: half follow y's noise, and half its square
PLANTED_SCORE = 14.0  # their slope on that, times the root of n


class Design(NamedTuple):
    n: int
    column: str
    target: str
    covariates: str
    on_spreads: bool  # whether the covariates also act on the noise's deviation
    gaps: str
    store: str
    groups: int = 0  # how many, each with an intercept of its own in y and in every column

    def __str__(self):
        given = self.covariates + " on spreads" * self.on_spreads
        rows = f"{self.n:,}" + f" in {self.groups:,} groups" * bool(self.groups)
        return f"{rows} | {self.column} | {self.target} | {given} | {self.gaps} | {self.store}"


def random_design(rng, most_rows=100_000, censored=False, grouped=False):
    """A third of the designs have no covariates. Rows are even on a logarithmic scale."""

    def one_of(kinds):
        return list(kinds)[rng.integers(len(kinds))]

    least = 60 if censored or grouped else 20
    n = round(least * (most_rows / least) ** rng.random())
    covariates = "none" if rng.random() < 1 / 3 else one_of(list(COVARIATES)[1:])
    on_spreads = covariates != "none" and rng.random() < 0.5
    column, target = one_of(COLUMNS), one_of(TARGETS)
    target = "censored times" if censored else target
    design = Design(n, column, target, covariates, on_spreads, one_of(GAPS), one_of(STORES))
    return design._replace(groups=min(one_of([6, 12, 40, 1000]), n // 4)) if grouped else design


def draw(rng, design, nulls):
    """X, y and the options of a screen. X has the planted columns, and then so many others."""
    n, d = design.n, PLANTED + nulls
    covariates, effect = COVARIATES[design.covariates](rng, n)
    effect = (effect - effect.mean()) / (effect.std() or 1)
    spread = np.exp(0.5 * np.tanh(effect) * design.on_spreads)
    noise, own = rng.normal(size=n), rng.normal(size=(n, d))
    group = None
    if design.groups:  # of unequal sizes
        sizes = rng.dirichlet(np.full(design.groups, 3.0))
        group = rng.permutation(np.r_[: design.groups, rng.choice(len(sizes), n, p=sizes)][:n])
        noise = (noise + rng.normal(size=design.groups)[group]) / 2**0.5
        own += rng.uniform(0, 1, d) * rng.normal(size=(design.groups, d))[group]
    shapes = np.repeat([noise, (noise**2 - 1) / 2**0.5], PLANTED // 2, axis=0)
    own[:, :PLANTED] += min(PLANTED_SCORE / n**0.5, 1) * shapes.T
    latent = rng.uniform(0.2, 2.5) * effect + spread * noise
    X = COLUMNS[design.column](rng, effect[:, None] * rng.uniform(0, 3, d) + spread[:, None] * own)
    y = TARGETS.get(design.target, _censored)(rng, latent)
    if design.gaps != "none":
        # They follow y as it is seen, or they would tell more of it than the covariates do.
        seen = np.reshape(y, (n, -1))[:, :1]
        chance = 0.1 if design.gaps == "at random" else 0.05 + 0.3 * (seen > np.median(seen * 1.0))
        X = np.where(rng.random(X.shape) < chance, np.nan, X)
    options = {
        "task": "classification" if "class" in design.target else "regression",
        "categorical": design.column == "labels",
        "covariates": covariates,
        "nan_policy": "omit",
    }
    if design.target == "censored times":
        options["task"] = "survival"
    if design.groups:
        options["groups"] = group
    return STORES[design.store](X), y, options
