"""The regression of y on what is selected: a sum of terms, each for one column or for a pair.

A term has only as many functions as the residual asks for. One more curve, along the fit itself,
takes up what a link does to a sum: that of a probability, say. Arrays have one variable to a row.
"""

from collections.abc import Iterator
from functools import cached_property
from typing import NamedTuple

import numpy as np

from fasthsic._methods.stagewise import gains
from fasthsic._methods.stagewise.bases import MOST_CATEGORIES, Basis, products
from fasthsic._methods.stagewise.response import LEAST_SQUARE, Residual, Response, whitened
from fasthsic._smoothing.coordinates import unit_variance
from fasthsic._smoothing.covariates import Covariates
from fasthsic._smoothing.polynomials import polynomials, unit_length
from fasthsic._smoothing.projection import DEPENDENT, Projection
from fasthsic._smoothing.regression import undersmoothed
from fasthsic._smoothing.ridge import eigenpairs
from fasthsic._system.memory import require_memory

Term = tuple[int, ...]  # the columns, in rising order

LEAST_SIZE = {1: 2, 2: 4}  # by a term's columns: lines and parabolas, which the tests look for
# A term has at most one function to so many rows. Categories have no smooth order, so that a few of
# them say little about the rest.
ROWS_PER_CURVE, ROWS_PER_CATEGORY = 16, 4
USUAL_SIZE = 8  # it follows a bend or two, and a column that needs more may have a step
MOST_STEPS = 4  # in one column
LOG_STEP_LEVEL = -14.0  # the best place in a column gives noise this about once in ten thousand
COVARIATE_ROUNDS = 3  # each moves the weights of the terms, which uncovers a little more
# Terms grow while the model takes up the first share of the rows, and enter up to the second.
SHARE_TO_GROW, SHARE_TO_ENTER = 0.3, 0.5
GROWN_BYTES = 128 << 20  # in a larger model, the terms stay at their usual size on average
COPIES = 5  # of the model's functions, at the peak
LEAST_ROBUST = 0.01  # of the plain variance: where a fit is exact, its rows show no noise at all
ROWS_AT_ONCE = 4096  # so that their weighted functions stay in the cache


class Trial(NamedTuple):
    """A term that might enter."""

    log_pvalue: float
    sizes: dict[Term, int]  # its own, and those of its members that are new
    novelty: float  # the share of its first function that lies outside the model


class Model:
    """It starts from `base`, the model of any covariates, and has the extra curve if `link`.

    Attributes
    ----------
    sizes : the terms, with how many functions each has. A pair's members have terms of their own.
    """

    def __init__(
        self, response: Response, base: Projection, covariates: Covariates | None, link: bool
    ) -> None:
        self.response, self.base, self._covariates, self._link = response, base, covariates, link
        self._n, self._sum = response.rows.shape[1], base
        self.sizes: dict[Term, int] = {}
        self._steps: list[tuple[int, float]] = []  # a column, and the value at which y jumps
        self._bases: dict[int, Basis] = {}
        self._unconfounded: dict[int, np.ndarray] = {}

    def _functions(self, term: Term, count: int) -> np.ndarray:
        if len(term) == 1:
            return self._bases[term[0]].functions(count)
        return products(self._bases[term[0]].factors(), self._bases[term[1]].factors(), count)

    def _parts(self) -> Iterator[tuple[Term, np.ndarray]]:
        """All the functions, a term or a step at a time."""
        for term, size in self.sizes.items():
            yield term, self._functions(term, size)
        for column, cut in self._steps:
            yield (column,), self._bases[column].step(cut)

    def _most_functions(self, term: Term) -> int:
        has_categories = any(self._bases[column].categorical for column in term)
        rows = ROWS_PER_CATEGORY if has_categories else ROWS_PER_CURVE
        return max(self._n // rows, LEAST_SIZE[len(term)])

    @property
    def _size(self) -> int:
        return sum(self.sizes.values()) + len(self._steps)

    def _room(self, share: float) -> float:
        """How many more functions fit in this share of the rows that the covariates leave."""
        return share * (self.base.groups.spare_rows - len(self.base.basis)) - self._size

    @property
    def room_to_grow(self) -> float:
        most = max(GROWN_BYTES / (8 * self._n), USUAL_SIZE * (len(self.sizes) + 2))
        return min(self._room(SHARE_TO_GROW), most - self._size)

    @property
    def is_full(self) -> bool:
        """Whether the rows, or y itself, have nothing more to tell."""
        return self._room(SHARE_TO_ENTER) <= 0 or not len(self.residual.white)

    @cached_property
    def _plain(self) -> Residual:
        return Residual(self.response, self._sum)

    @cached_property
    def residual(self) -> Residual:
        """It is a new object whenever the model has changed."""
        plain, curves = self._plain, list[np.ndarray]()
        if self._link and len(self.sizes) > 1 and len(plain.white):
            for ranks in self.response.ranks(self.response.rows - plain.left):
                offer = self._sum.residuals(unit_length(polynomials(ranks, USUAL_SIZE)))
                curves += list(offer[: gains.better_size(offer, 0, plain.white)])
        if not 0 < len(curves) <= self._room(SHARE_TO_ENTER):
            return plain
        return Residual(self.response, self._sum.including(np.array(curves)))

    def _use(self, projection: Projection) -> None:
        self._sum = projection
        for name in ("_plain", "residual"):
            vars(self).pop(name, None)

    def _own_factors(self, column: int) -> np.ndarray:
        """Less what the covariates predict, or the column would borrow their interactions."""
        if self._covariates is None:
            return self._bases[column].factors()
        if column not in self._unconfounded:
            fit = undersmoothed(
                self._covariates.conditions, self._bases[column].factors(), with_nets=False
            ).fit
            self._unconfounded[column] = fit.left
        return self._unconfounded[column]

    def try_term(
        self, members: dict[int, Basis], residual: Residual, most: int = MOST_CATEGORIES
    ) -> Trial:
        """The evidence for a column or a pair in a recent `residual`, given all that has entered.

        Unlike a screen's, it allows for a column that the model nearly determines, and for one that
        varies most in the rows where the model leaves most noise. `most` bounds its functions.
        """
        self._bases = members | {k: b for k, b in self._bases.items() if (k,) in self.sizes}
        self._unconfounded = {k: f for k, f in self._unconfounded.items() if k in self._bases}
        term = tuple(sorted(members))
        most = min(most, self._most_functions(term))
        new = [column for column in term if (column,) not in self.sizes]
        sizes: dict[Term, int] = {(k,): min(LEAST_SIZE[1], self._bases[k].size) for k in new}
        if len(term) == 1:
            offer = self._sum.residuals(self._functions(term, most))
        else:
            offer = self._sum.residuals(
                products(self._own_factors(term[0]), self._own_factors(term[1]), most)
            )
            own = Projection(self._sum.groups, offer[:0])
            for member, size in sizes.items():
                own = own.including(self._sum.residuals(self._functions(member, size)))
            offer = own.residuals(offer)
        size, log_pvalue = gains.surest_size(offer, residual.white, residual.variances)
        sizes[term] = min(max(size, LEAST_SIZE[len(term)]), len(offer))
        return Trial(log_pvalue, sizes, float(offer[0] @ offer[0]))

    def add(self, sizes: dict[Term, int], members: dict[int, Basis]) -> None:
        """Add terms of some columns, or give larger sizes to some that it has."""
        self._bases = members | self._bases
        size = self._size + sum(sizes.values()) + len(self.base.basis)
        require_memory(8.0 * COPIES * size * self._n, "the regression on the selected features")
        added = [self._functions(term, size) for term, size in sizes.items()]
        self.sizes |= dict(zip(sizes, map(len, added), strict=True))
        self._use(self._sum.including(np.concatenate(added)))

    def follow_covariates(self) -> None:
        """Add what else of the covariates predicts the residual, now that more of it shows."""
        for _ in range(COVARIATE_ROUNDS):
            if self._covariates is None or not self.sizes or not len(self.residual.white):
                return
            base = self._covariates.extended(self.base, self.residual.white)
            if base.groups is self.base.groups and len(base.basis) == len(self.base.basis):
                return
            self.base = base
            self._use(base.including(np.concatenate([rows for _, rows in self._parts()])))

    def _grow(self) -> bool:
        larger, room, features = {}, self.room_to_grow, self.residual.white
        for term, size in self.sizes.items() if len(features) else ():
            offer = self._functions(term, min(self._most_functions(term), size + int(max(room, 0))))
            if (more := gains.better_size(offer, size, features) - size) > 0:
                larger[term], room = size + more, room - more
        if larger:
            self.add(larger, {})
        return bool(larger)

    def _add_steps(self) -> bool:
        residual, offers, added = self.residual, [], []
        for (column, *second), size in self.sizes.items():
            basis, count = self._bases[column], sum(step[0] == column for step in self._steps)
            if not second and size >= USUAL_SIZE and count < MOST_STEPS and basis.has_many_values:
                offers.append((column, basis.likeliest_cut(unit_variance(residual.left))))
        if not offers:
            return False
        # Together, since reading the model's basis takes longer than multiplying one row by it.
        steps = self._sum.residuals(np.concatenate([self._bases[k].step(cut) for k, cut in offers]))
        for offer, step in zip(offers, steps[:, None], strict=True):
            log_pvalue = gains.surest_size(step, residual.white, residual.variances)[1]
            if log_pvalue < LOG_STEP_LEVEL and self._room(SHARE_TO_GROW) >= 1:
                self._steps.append(offer)
                added.append(step)
        if added:
            self._use(self._sum.including(np.concatenate(added)))
        return bool(added)

    def refine(self) -> None:
        """Give each term the steps and the curves that the residual now shows it to lack."""
        has_changed = True
        while has_changed and len(self.residual.white):
            has_changed = self._add_steps() | self._grow()

    def _regression(self, basis: np.ndarray) -> gains.Regression:
        """In the `basis` that the terms add to the covariates' model."""
        plain, parts = self._plain, list(self._parts())
        owners = [(term[0], term[-1]) for term, rows in parts for _ in rows]
        functions = np.concatenate([rows for _, rows in parts]) @ basis.T
        del parts
        tamed = self.response.rows - plain.left + plain.clipped
        every = unit_variance(self.base.residuals(np.concatenate([tamed, plain.spreads])))
        rows, spare = whitened(every), max(self._sum.groups.spare_rows - len(self._sum.basis), 1)
        noise = self._sum.residuals(rows) * (self._n / spare) ** 0.5
        variances, axes = eigenpairs(noise @ noise.T / self._n)
        mixing = axes / np.sqrt(np.maximum(variances, LEAST_SQUARE))[:, None]
        sizes, robust = (
            np.sqrt(np.square(mixing @ noise).mean(axis=0)),
            LEAST_ROBUST * np.eye(len(basis)),
        )
        for start in range(0, self._n, ROWS_AT_ONCE):
            weighted = basis[:, start : start + ROWS_AT_ONCE] * sizes[start : start + ROWS_AT_ONCE]
            robust += weighted @ weighted.T
        response = every[: len(tamed)] @ basis.T / self._n**0.5
        return gains.Regression(
            functions, np.array(owners), response, mixing @ rows @ basis.T, robust
        )

    def prune(self, columns: list[int], log_level: float) -> list[int]:
        """Of some columns, drop those that miss a level beside the others."""
        if not columns or len(self.sizes) < 2:
            return []
        basis = self._sum.basis[len(self.base.basis) :]
        regression = self._regression(basis)
        if not (dropped := gains.redundant(regression, columns, log_level)):
            return []
        self.sizes = {t: size for t, size in self.sizes.items() if set(t).isdisjoint(dropped)}
        self._steps = [step for step in self._steps if step[0] not in dropped]
        kept = regression.functions[~np.isin(regression.owners, dropped).any(axis=1)]
        squares, axes = eigenpairs(kept.T @ kept)
        basis = np.concatenate([self.base.basis, axes[squares > DEPENDENT] @ basis])
        self._use(Projection(self.base.groups, basis))
        return dropped
