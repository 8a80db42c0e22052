"""Least squares on blocks of functions, by the normal equations. Arrays have one variable to a row.

With F the functions and M the projection off the covariates' model, it keeps the Cholesky factor of
FMF' + RIDGE I, which gains a few rows for each new block. Nothing has the size of F.
"""

from collections.abc import Collection, Hashable, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy.linalg import blas

from fasthsic._columns.pairs import Design
from fasthsic._methods.stagewise.bases import Block
from fasthsic._methods.stagewise.gains import RIDGE, ridge_of
from fasthsic._smoothing.projection import Projection
from fasthsic._system.memory import require_memory

ROWS_AT_ONCE = 8  # functions that are written out, to lose what the covariates explain
GRAM_COPIES = 5  # at the peak, which is in backward elimination


class Outside(NamedTuple):
    """Some functions, split into their part in a span and the rest."""

    coordinates: np.ndarray  # of the first
    covariance: np.ndarray  # of the second

    @property
    def novelty(self) -> float:
        """The share of the first function that lies outside."""
        return max(float(self.covariance[0, 0]), 0)


@dataclass(frozen=True, eq=False)
class Span:
    """That of `base` and of some `blocks`.

    Attributes
    ----------
    places : for each block, the rows of `lower` that its functions have.
    """

    base: Projection
    blocks: Mapping[Hashable, Block] = field(default_factory=dict)
    places: Mapping[Hashable, np.ndarray] = field(default_factory=dict)
    lower: np.ndarray = field(default_factory=lambda: np.empty((0, 0), order="F"))

    def __len__(self) -> int:
        return len(self.lower)

    @property
    def spare_rows(self) -> int:
        return self.base.spare_rows - len(self)

    @property
    def _has_covariates(self) -> bool:
        """Without them the base only centres, and the functions are centred already."""
        return self.base.spare_rows < len(self.base.groups.codes) - 1

    @cached_property
    def design(self) -> Design:
        return Design(self.blocks.values(), len(self.base.groups.codes))

    @cached_property
    def _order(self) -> np.ndarray:
        return np.concatenate([np.empty(0, np.intp), *self.places.values()])

    def _solve(self, rows: np.ndarray, transposed: bool) -> np.ndarray:
        if not rows.size:
            return rows
        return blas.dtrsm(1.0, self.lower, rows.T, lower=True, trans_a=transposed).T

    def _in_order(self, products: np.ndarray) -> np.ndarray:
        ordered = np.empty(products.shape)
        ordered[:, self._order] = products
        return ordered

    def products(self, values: np.ndarray) -> np.ndarray:
        """With each function, of rows that are orthogonal to the base."""
        return self._in_order(self.design.products(values))

    def coordinates(self, values: np.ndarray) -> np.ndarray:
        """In an orthonormal basis, of rows that are orthogonal to the base."""
        return self._solve(self.products(values), False)

    def combine(self, weights: np.ndarray) -> np.ndarray:
        rows = self.design.combine(weights[:, self._order])
        return self.base.residuals(rows) if self._has_covariates else rows

    def first_of(self, key: Hashable) -> np.ndarray:
        """The coordinates of a block's first function."""
        return self.lower[self.places[key][0]]

    def starts_with(self, other: "Span") -> bool:
        """Whether it has the other's base and blocks, so that its residuals are the other's too."""
        has_blocks = all(self.blocks.get(key) is block for key, block in other.blocks.items())
        return has_blocks and self.base is other.base

    def residuals(self, values: np.ndarray) -> np.ndarray:
        left = self.base.residuals(values)
        if len(self):
            left -= self.combine(self._solve(self.coordinates(left), True))
        return left

    def outside(self, block: Block) -> Outside:
        if not self._has_covariates:
            cross, gram = block.products(self.design), block.gram
        else:
            cross, gram = np.empty((len(block), len(self))), np.empty((len(block), len(block)))
            for first in range(0, len(block), ROWS_AT_ONCE):
                some = slice(first, first + ROWS_AT_ONCE)
                rows = self.base.residuals(block[some].on_rows())
                cross[some], gram[some] = self.design.products(rows), block.design.products(rows)
        coordinates = self._solve(self._in_order(cross), False)
        return Outside(coordinates, gram - coordinates @ coordinates.T)

    def including(self, blocks: Mapping[Hashable, Block]) -> "Span":
        """With more blocks. One that replaces another must start with that one's functions."""
        span = self
        for key, block in blocks.items():
            old = span.places.get(key, np.empty(0, np.intp))
            if len(block) <= len(old):
                continue
            size = len(span) + len(block) - len(old)
            require_memory(8.0 * GRAM_COPIES * size**2, "the regression on the selected features")
            new, lower = span.outside(block[len(old) :]), np.zeros((size, size), order="F")
            lower[: len(span), : len(span)] = span.lower
            lower[len(span) :] = np.hstack([new.coordinates, ridge_of(new.covariance).lower])
            places = {**span.places, key: np.append(old, np.arange(len(span), size))}
            span = Span(span.base, {**span.blocks, key: block}, places, lower)
        return span

    def only(self, keys: Collection[Hashable]) -> "Span":
        """With some of its blocks, in this order."""
        if not keys:
            return Span(self.base)
        rows = self.lower[np.concatenate([self.places[key] for key in keys])]
        ends = np.cumsum([len(self.places[key]) for key in keys])
        places = dict(zip(keys, np.split(np.arange(len(rows)), ends[:-1]), strict=True))
        lower = ridge_of(rows @ rows.T - RIDGE * np.eye(len(rows))).lower
        return Span(self.base, {key: self.blocks[key] for key in keys}, places, lower)
