"""Families of confounders, from which each draw takes a new one at random.

A family returns Z (n, d) and a function of it. X and Y are both that function, scaled to variance
1, plus noises of their own: whatever one regression misses, the other misses too.
"""

import numpy as np
from scipy.special import softmax


def _directions(rng, d, count):
    directions = rng.normal(size=(d, count))
    return directions / np.linalg.norm(directions, axis=0)


def waves(rng, n, d):
    """Three plane waves, of frequencies from 0.5 to 2."""
    Z = rng.normal(size=(n, d))
    phases = Z @ _directions(rng, d, 3) * rng.uniform(0.5, 2, 3) + rng.uniform(0, 7, 3)
    return Z, np.sin(phases) @ rng.normal(size=3)


def nets(rng, n, d):
    """A net with eight hidden units."""
    Z = rng.normal(size=(n, d))
    return Z, np.tanh(1.5 * Z @ _directions(rng, d, 8) + rng.normal(size=8)) @ rng.normal(size=8)


def quadrics(rng, n, d):
    """A quadratic form as it is, or levelled off, or as stretched and rotated rings."""
    Z = rng.normal(size=(n, d))
    axes = np.linalg.qr(rng.normal(size=(d, d)))[0] * rng.uniform(0.6, 1.4, d)
    squares = ((Z - 0.3 * rng.normal(size=d)) @ axes) ** 2
    form = squares @ rng.choice([-1, 1], d)
    shapes = form, np.tanh((form - form.mean()) / form.std()), np.cos(2 * squares.sum(1) ** 0.5)
    return Z, shapes[rng.integers(3)]


def trees(rng, n, d):
    """Three products of two or three thresholds."""
    Z, effect = rng.normal(size=(n, d)), np.zeros(n)
    for _ in range(3):
        columns = rng.choice(d, min(d, rng.integers(2, 4)), replace=False)
        sides = rng.choice([-1, 1], len(columns))
        inside = (Z[:, columns] * sides > rng.uniform(-1, 0.5, len(columns))).all(axis=1)
        effect += rng.choice([-1, 1]) * rng.uniform(1, 2) * inside
    return Z, effect


def seasons(rng, n, d):
    """Time, with a trend and 3 to n / 20 cycles that have a harmonic, beside smooth columns."""
    Z = np.column_stack([np.arange(n), rng.normal(size=(n, d - 1))])
    angle = 2 * np.pi * Z[:, 0] / n * np.exp(rng.uniform(np.log(3), np.log(n / 20)))
    season = np.sin(angle + rng.uniform(0, 7)) + 0.3 * np.sin(2 * angle + rng.uniform(0, 7))
    return Z, season + rng.normal() * Z[:, 0] / n + np.tanh(Z[:, 1:]) @ rng.normal(0, 0.4, d - 1)


def codes(rng, n, d):
    """Integer codes in every other column, with effects alone and, for the first two, in pairs."""
    Z, effect = rng.normal(size=(n, d)), np.zeros(n)
    for k in range(0, d, 2):
        count = rng.integers(10, n // 5) if k == 0 and d == 1 else rng.integers(3, 40 // (k + 1))
        Z[:, k] = rng.integers(count, size=n)
        effect += rng.normal(size=count)[Z[:, k].astype(int)]
    if d > 2:
        effect += rng.normal(0, 0.5, (40, 40))[*Z[:, [0, 2]].T.astype(int)] + np.sin(Z[:, 1])
    return Z, effect


def towns(rng, n, d):
    """A decay with the distance to the nearest of four centres, among correlated columns."""
    Z = rng.normal(size=(n, d)) + 0.6 * rng.normal(size=(n, 1))
    distances = np.linalg.norm(Z[:, None] - rng.normal(size=(4, d)), axis=2)
    return Z, np.exp(-distances.min(axis=1) / rng.uniform(0.5, 2))


def rates(rng, n, d):
    """Two saturating rates, each of a product of powers of skewed, positive columns."""
    Z = rng.gamma(rng.uniform(0.7, 3, d), size=(n, d))
    doses = np.exp(np.log(Z) @ (rng.uniform(1, 3, 2) * _directions(rng, d, 2)))
    return Z, doses / (doses + np.median(doses, axis=0) * rng.lognormal(size=2)) @ rng.normal(
        size=2
    )


def mixtures(rng, n, d):
    """Five populations of unequal size. Each has a line, weighted by how likely it is at a row."""
    centres, widths = rng.normal(0, 2, (5, d)), rng.uniform(0.3, 0.8, (5, d))
    members = rng.choice(5, n, p=rng.dirichlet(np.full(5, 3)))
    Z = centres[members] + widths[members] * rng.normal(size=(n, d))
    offsets = Z[:, None] - centres
    lines = rng.normal(size=5) + (offsets * rng.normal(0, d**-0.5, (5, d))).sum(axis=2)
    return Z, (softmax(-np.square(offsets / widths).sum(axis=2) / 2, axis=1) * lines).sum(axis=1)


def spirals(rng, n, d):
    """One to three twisted arms in a random plane, among columns with heavy tails."""
    Z = rng.standard_t(5, (n, d))
    place = Z @ _directions(rng, d, 2) @ [1, 1j] + rng.normal(0, 0.3, 2) @ [1, 1j]
    angle = rng.integers(1, 4) * np.angle(place) + rng.uniform(0.5, 2) * np.abs(place)
    return Z, np.tanh(np.abs(place)) * np.cos(angle + rng.uniform(0, 7))


def mosaics(rng, n, d):
    """A level for the nearest of five centres: steps at many angles."""
    Z = rng.normal(size=(n, d))
    nearest = np.linalg.norm(Z[:, None] - rng.normal(size=(5, d)), axis=2).argmin(axis=1)
    return Z, rng.normal(size=5)[nearest]


def tariffs(rng, n, d):
    """A rate for each of three to six bands of one score, times another score up to a cap."""
    Z = rng.uniform(-1, 1, (n, d)) * rng.uniform(1, 3, d)
    score, amount = (Z @ _directions(rng, d, 2)).T
    bands = np.searchsorted(np.quantile(score, np.sort(rng.random(rng.integers(2, 6)))), score)
    return Z, rng.uniform(0.3, 1.5, 6)[bands] * (2 + np.minimum(amount, rng.normal()))


def echoes(rng, n, d):
    """Fading rings around two sources, among columns of which each bends with the one before."""
    Z = rng.normal(size=(n, d))
    for k in range(1, d):
        Z[:, k] = 0.7 * Z[:, k] + np.sin(rng.uniform(0.5, 2) * Z[:, k - 1] + rng.uniform(0, 7))
    distances = np.linalg.norm(Z[:, None] - Z[:2], axis=2)
    return Z, (np.cos(rng.uniform(1.5, 3.5, 2) * distances) / (1 + distances)).sum(axis=1)


FAMILIES = [waves, nets, quadrics, trees, seasons, codes, towns, rates, mixtures, spirals, mosaics]
FAMILIES += [tariffs, echoes]  # written, and first run, once the test's tuning was final


def confounded(family, rng, n, d):
    """X, Y and Z, with noise of 0.5 to 1 times the confounder's deviation."""
    Z, effect = family(rng, n, d)
    x, y = effect / (effect.std() or 1) + rng.uniform(0.5, 1) * rng.normal(size=(2, n))
    return x, y, Z
