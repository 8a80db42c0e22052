"""Gaps that follow y. Arrays have one variable to a row.

The rows in which some columns are all present are then a biased sample, in which a sum of their
effects is a sum no more. Inverse probability weights undo that (Horvitz and Thompson 1952).
They cannot where a range of y has no such rows. Truncation bends a sum by a link, so a curve along
the sum is then taken out as well. Unweighted, a false pair enters in nine runs of ten.
"""

import math
from collections.abc import Sequence

import numpy as np

from fasthsic._methods.stagewise.bases import Basis
from fasthsic._methods.stagewise.gains import ChiSquare, ridge_of
from fasthsic._methods.stagewise.response import Residual
from fasthsic._smoothing.polynomials import midranks, polynomials, unit_length

LOG_BIAS_LEVEL = math.log(1e-3)  # a bias that can pass for a pair is far surer
SEPARATE_FUNCTIONS = 16  # of each member, and of the link


def _fit(rows: np.ndarray, design: np.ndarray) -> np.ndarray:
    return ridge_of(design @ design.T).weights(rows @ design.T) @ design


def log_pvalue_reweighted(
    directions: np.ndarray, test: ChiSquare, members: Sequence[Basis], residual: Residual
) -> float:
    """Of a `test` whose fit has these directions, on its members' complete rows. Each of those
    weighs as many rows as it stands for among those with about its y.

    It is minus infinity if the gaps do not follow y.
    """
    masks = [basis.omitted for basis in members if basis.omitted is not None]
    if not masks:
        return -math.inf
    complete, strata = ~np.any(masks, axis=0), residual.response.strata
    share, present = complete.mean(), strata.sums([complete])[0]
    excess = np.square(present - share * strata.counts) @ strata.shares
    pearson = ChiSquare(excess / (share * (1 - share) + 1e-100), len(strata) - 1)
    if pearson.log_pvalue > LOG_BIAS_LEVEL:
        return -math.inf
    roots = np.sqrt(strata.counts / present.clip(1))[strata.codes[complete]]
    separate = [basis.functions[:SEPARATE_FUNCTIONS].on_rows()[:, complete] for basis in members]
    design = np.concatenate([np.full((1, len(roots)), len(complete) ** -0.5), *separate]) * roots
    # Of y itself, since the fit of any column with such gaps is biased too.
    y = residual.span.base.residuals(residual.tamed)
    rows = np.concatenate([directions, y])[:, complete] * roots
    if not present.all():
        sums = _fit(rows[len(directions) :], design) / roots
        links = [unit_length(polynomials(midranks(row), SEPARATE_FUNCTIONS)) for row in sums]
        design = np.concatenate([design, np.concatenate(links) * roots])
    rows -= _fit(rows, design)
    products = rows[: len(directions), None] * rows[len(directions) :]
    squares = np.square(products.sum(axis=2)) / (np.square(products).sum(axis=2) + 1e-100)
    return test._replace(square=min(squares.max(), test.square)).log_pvalue
