"""The evidence for a column, a pair or a triple, given the terms that have entered.

A screen's evidence may be for a flaw of the model, which any column that follows a selected one can
help to mend. So a new column counts only by its innovation: what the selected columns cannot
predict of its functions. That of a noisy copy is the noise alone, whatever the model's flaws, if
it loses its original's means first. What the model then takes from it is orthogonal to the
residual.
"""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from fasthsic._methods.stagewise import gains
from fasthsic._methods.stagewise.bases import Basis, Block, Products
from fasthsic._methods.stagewise.gaps import log_pvalue_reweighted
from fasthsic._methods.stagewise.response import Residual
from fasthsic._methods.stagewise.span import Outside, Span

ROWS_PER_BIN = 16  # of the means that an innovation loses, which then cost it 6% of its evidence


class Trial(NamedTuple):
    log_pvalue: float
    size: int  # how many of its functions give that
    novelty: float  # the share of its first function that lies outside the model


def less_means(rows: np.ndarray, original: Basis | None) -> np.ndarray:
    """Less their means in a column's bins, which follow it more closely than its curves do.

    On the flights, it selects 6% fewer columns, and keeps a noisy copy out at 200,000 rows.
    """
    if original is None:
        return rows
    bins = original.coarser(max(len(original.codes) // ROWS_PER_BIN, 1))
    codes = bins.take(original.codes)
    counts = np.bincount(codes).clip(1)
    return np.array([row - (np.bincount(codes, row) / counts).take(codes) for row in rows])


def nearest(coordinates: np.ndarray, span: Span, others: Mapping[int, Basis]) -> Basis | None:
    """Of some columns in a span, the one with a function most like that at `coordinates`."""
    squares = np.square(span.lower @ coordinates[: len(span)])
    best = max(others, key=lambda column: squares[span.places[column,]].max(), default=None)
    return None if best is None else others[best]


class Trials(NamedTuple):
    """Against a recent `residual` of a `span` of the `selected` columns.

    A p-value that misses the level may be left too small.
    """

    span: Span
    selected: Mapping[int, Basis]
    residual: Residual
    log_level: float

    def _fit(self, block: Block, span: Span) -> tuple[Outside, np.ndarray, gains.ChiSquare]:
        outside, white = span.outside(block), self.residual.white
        scores = block.design.products(white)
        if not self.residual.span.starts_with(span):
            white = span.base.residuals(white)
            scores = block.design.products(white) - span.coordinates(white) @ outside.coordinates.T
        return outside, *gains.surest_fit(self.residual.deflated(scores, block), outside.covariance)

    def _along(self, test: gains.ChiSquare, fit: np.ndarray) -> float:
        return test.along(fit, self.residual.white, self.residual.noise)

    def of_column(self, basis: Basis, most: int) -> Trial:
        """With at most so many functions."""
        outside, weights, test = self._fit(basis.functions[:most], self.span)
        size, log_pvalue = weights.shape[1], test.log_pvalue
        if log_pvalue < self.log_level:
            own = basis.functions[:size].design.combine(weights)
            original = nearest(outside.coordinates[0], self.span, self.selected)
            log_pvalue = self._along(test, self.span.residuals(less_means(own, original)))
        return Trial(log_pvalue, size, outside.novelty)

    def of_products(self, members: Mapping[int, Basis], most: int) -> Trial:
        """The same for a pair or a triple, beyond its members' separate effects.

        Every member also loses what the covariates predict, or it would borrow their interactions.
        """
        span, bases = self.span, list(members.values())
        new = {k: b.functions[: b.line + 1] for k, b in members.items() if k not in self.selected}
        products, wider = Products(bases), span.including({(k,): own for k, own in new.items()})
        outside, weights, test = self._fit(products.binned[:most], wider)
        size, factors = weights.shape[1], []
        if test.log_pvalue >= self.log_level:
            return Trial(test.log_pvalue, size, outside.novelty)
        for (column, basis), own in zip(members.items(), products.needs(size), strict=True):
            if column in new:
                original = nearest(wider.first_of((column,)), span, self.selected)
                rows = span.residuals(less_means(own.on_rows(), original))
            else:
                rows = span.base.residuals(own.on_rows())
            factors.append(rows if basis.omitted is None else rows * ~basis.omitted)
        fit = products.combine(weights, factors)
        reweighted = log_pvalue_reweighted(fit, test, bases, self.residual)
        logs = [reweighted, self._along(test, fit := wider.residuals(fit))]
        if groups := self.residual.response.groups:
            logs.append(test.among_groups(fit, wider.residuals(self.residual.white), groups))
        return Trial(max(logs), size, outside.novelty)
