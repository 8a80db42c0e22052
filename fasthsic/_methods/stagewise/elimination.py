"""Backward elimination, by Wald's test of each column. Arrays have one variable to a row.

For a column's coefficients b, and their block C of the inverse Gram matrix, the chi-square is
b' C^-1 b. `gains.ChiSquare.along` then lowers it to allow for unequal noise.
"""

from collections.abc import Hashable, Mapping
from typing import NamedTuple

import numpy as np
from scipy.linalg import lapack

from fasthsic._methods.stagewise import gains
from fasthsic._methods.stagewise.response import LEAST_SQUARE, Residual, whitened
from fasthsic._methods.stagewise.span import Span
from fasthsic._smoothing.coordinates import unit_variance
from fasthsic._smoothing.ridge import Ridge, eigenpairs

# Where y has next to no noise, a near-copy of a column can mend the last error of that one's curve.
# So one with less than the first share outside the others must explain the second share of y.
NEAR_COPY, LEAST_EXPLAINED = 0.05, 1e-4
LEAST_ROBUST = 0.01  # of the plain variance: where a fit is exact, its rows show no noise at all


class Regressand(NamedTuple):
    """What a span is to explain. All of it is orthogonal to the base."""

    response: np.ndarray  # y, with outliers pulled in, in rows of length 1
    rows: np.ndarray  # y and its spread, mixed so that their noise is white
    noise: gains.Noise  # as each sample shows it

    @classmethod
    def of(cls, residual: Residual) -> "Regressand":
        span, tamed = residual.span, residual.tamed
        every = unit_variance(span.base.residuals(np.concatenate([tamed, residual.spreads])))
        rows, n = whitened(every), tamed.shape[1]
        noise = span.residuals(rows) * (n / max(span.spare_rows, 1)) ** 0.5
        variances, axes = eigenpairs(noise @ noise.T / n)
        mixing = axes / np.sqrt(np.maximum(variances, LEAST_SQUARE))[:, None]
        shown = LEAST_ROBUST + np.square(mixing @ noise).mean(axis=0, keepdims=True)
        noise_shown = gains.Noise(shown, residual.response.groups)
        return cls(every[: len(tamed)] / n**0.5, mixing @ rows, noise_shown)


def wald_tests(
    span: Span, regressand: Regressand, owners: Mapping[int, list[Hashable]]
) -> tuple[np.ndarray, np.ndarray]:
    """For each column, which `owners` gives with its blocks: its log p-value, and the share of its
    first function that lies outside the others'.

    The robust variance is taken along the column's own part of the fit.
    """
    root = lapack.dtrtri(span.lower, lower=True)[0]
    inverse, (logs, novelty) = root.T @ root, np.zeros((2, len(owners)))
    weights, of_response = (span.products(rows) @ inverse for rows in regressand[1::-1])
    noise = regressand.rows - span.combine(weights)
    for place, keys in enumerate(owners.values()):
        own = np.concatenate([span.places[key] for key in keys])
        # The covariance of its functions, once they have lost what the others explain.
        unique = Ridge(inverse[np.ix_(own, own)]).whitening()
        covariance = unique.T @ unique
        scores, novelty[place] = weights[:, own] @ covariance, covariance[0, 0]
        explained = np.square(of_response[:, own] @ unique.T).sum()
        if novelty[place] >= NEAR_COPY or explained > LEAST_EXPLAINED:
            fit = span.combine(scores @ inverse[own])
            test = gains.chi_square(scores, covariance)
            logs[place] = test.along(fit, noise + fit, regressand.noise)
    return logs, novelty
