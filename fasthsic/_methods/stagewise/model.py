"""The regression of y on what is selected: a sum of terms, each for one, two or three columns.

A term has only as many functions as the residual asks for. One more curve, along the fit itself,
takes up what a link does to a sum: that of a probability, say. Without it, a link passes for about
one product a run. Arrays have one variable to a row.
"""

from collections.abc import Hashable
from functools import cached_property
from typing import NamedTuple

import numpy as np

from fasthsic._columns.pairs import Design
from fasthsic._methods.stagewise import gains
from fasthsic._methods.stagewise.bases import MOST_BINS, Basis, Block, Products, curves
from fasthsic._methods.stagewise.elimination import Regressand, wald_tests
from fasthsic._methods.stagewise.response import Residual, Response
from fasthsic._methods.stagewise.span import Span
from fasthsic._methods.stagewise.trial import Trial, Trials
from fasthsic._smoothing.coordinates import unit_variance
from fasthsic._smoothing.covariates import Covariates
from fasthsic._smoothing.projection import Projection
from fasthsic._system.memory import require_memory

Term = tuple[int, ...]  # the columns, in rising order

# A term has at most one function to so many rows. Categories have no smooth order, so that a few of
# them say little about the rest.
ROWS_PER_CURVE, ROWS_PER_CATEGORY = 16, 4
USUAL_SIZE = 8  # it follows a bend or two, and a column that needs more may have a step
MOST_STEPS = 4  # in one column; where y has steps, they take the recall from 82% to 98%
LOG_STEP_LEVEL = -14.0  # the best place in a column gives noise this about once in ten thousand
COVARIATE_ROUNDS = 3  # each moves the weights of the terms, which uncovers a little more
# Terms grow while the model takes up the first share of the rows, and enter up to the second.
SHARE_TO_GROW, SHARE_TO_ENTER = 0.3, 0.5
GROWN_SIZE = 1500  # in a larger model, the terms stay at their usual size on average
BYTES_A_ROW = 40  # of a term: its bins, its line and square, and its order


class Step(NamedTuple):
    """The key of a column's step among the blocks of a span, where a term is its own key."""

    term: Term
    number: int


class Model:
    """It starts from `base`, the model of any covariates, and has the extra curve if `link`.

    Attributes
    ----------
    bases : those of the selected columns.
    terms : each with all the functions that it may have. A product's members are terms too.
    """

    def __init__(
        self, response: Response, base: Projection, covariates: Covariates | None, link: bool
    ) -> None:
        self.response, self._covariates, self._link = response, covariates, link
        self._n, self._span = response.rows.shape[1], Span(base)
        self.bases: dict[int, Basis] = {}
        self.terms: dict[Term, Block] = {}

    @property
    def base(self) -> Projection:
        return self._span.base

    def size(self, term: Term) -> int:
        return len(self._span.blocks[term])

    def _sizes(self, bases: list[Basis]) -> range:
        """Those that a term may have. The least has the lines and parabolas that tests look for."""
        least = bases[0].line + 1 if len(bases) == 1 else 2 ** len(bases)
        rows = ROWS_PER_CATEGORY if any(basis.categorical for basis in bases) else ROWS_PER_CURVE
        return range(least, max(self._n // rows, least) + 1)

    def _room(self, share: float) -> float:
        """How many more functions fit in this share of the rows that the covariates leave."""
        return share * self.base.spare_rows - len(self._span)

    @property
    def room_to_grow(self) -> float:
        most = max(GROWN_SIZE, USUAL_SIZE * (len(self.terms) + 2))
        return min(self._room(SHARE_TO_GROW), most - len(self._span))

    @property
    def is_full(self) -> bool:
        """Whether the rows, or y itself, have nothing more to tell."""
        return self._room(SHARE_TO_ENTER) <= 0 or not len(self.residual.white)

    @cached_property
    def _plain(self) -> Residual:
        return Residual(self.response, self._span)

    @cached_property
    def residual(self) -> Residual:
        """It is a new object whenever the model has changed."""
        plain, span = self._plain, self._span
        if self._link and len(self.terms) > 1 and len(plain.white):
            for number, ranks in enumerate(self.response.ranks(plain.rows - plain.left)):
                offer = curves(ranks, USUAL_SIZE)
                scores = plain.deflated(offer.design.products(plain.white), offer)
                size = gains.better_size(scores, self._span.outside(offer).covariance, 0, self._n)
                span = span.including({number: offer[:size]})
        if not 0 < len(span) - len(self._span) <= self._room(SHARE_TO_ENTER):
            return plain
        return Residual(self.response, span)

    def _use(self, span: Span) -> None:
        self._span = span
        for name in ("_plain", "residual"):
            vars(self).pop(name, None)

    def try_term(
        self,
        members: dict[int, Basis],
        residual: Residual,
        log_level: float,
        most: int = MOST_BINS[1],
    ) -> Trial:
        """The evidence for some columns together in a recent `residual`, given what has entered.

        Unlike a screen's, it allows for a column that the model nearly determines, and for one that
        varies most in the rows where the model leaves most noise. `most` bounds its functions.
        A p-value that misses the level may be too small.
        """
        bases, trials = list(members.values()), Trials(self._span, self.bases, residual, log_level)
        most = min(most, self._sizes(bases)[-1])
        if len(bases) == 1:
            return trials.of_column(bases[0], most)
        return trials.of_products(dict(sorted(members.items())), most)

    def add(self, members: dict[int, Basis], size: int) -> None:
        """Add the term of some columns, or give it a larger size; and those of its members."""
        need = BYTES_A_ROW * self._n * (len(self.terms) + len(members))
        require_memory(float(need), "the regression on the selected features")
        self.bases = members | self.bases
        term, blocks = tuple(sorted(members)), dict[Hashable, Block]()
        for own in dict.fromkeys([*((column,) for column in term), term]):
            bases = [self.bases[column] for column in own]
            sizes = self._sizes(bases)
            if own not in self.terms:
                every = bases[0].functions if len(own) == 1 else Products(bases).functions
                self.terms[own] = every[: sizes[-1]]
            blocks[own] = self.terms[own][: max(size, sizes[0]) if own == term else sizes[0]]
        self._use(self._span.including(blocks))

    def follow_covariates(self) -> None:
        """Add what else of the covariates predicts the residual, now that more of it shows.

        It keeps out up to ten false features a run.
        """
        for _ in range(COVARIATE_ROUNDS):
            if self._covariates is None or not self.terms or not len(self.residual.white):
                return
            base = self._covariates.extended(self.base, self.residual.white)
            if base.spare_rows == self.base.spare_rows:
                return
            self._use(Span(base).including(self._span.blocks))

    def _larger_terms(self) -> dict[Hashable, Block]:
        larger, room, first = dict[Hashable, Block](), int(max(self.room_to_grow, 0)), 0
        scores = Design(self.terms.values(), self._n).products(self.residual.white)
        for term, every in self.terms.items():
            size = self.size(term)
            most = min(len(every), size + room)
            own, gram = scores[:, first : first + most], every.gram[:most, :most]
            own = self.residual.deflated(own, every)
            if (better := gains.better_size(own, gram, size, self._n)) > size:
                larger[term], room = every[:better], room - (better - size)
            first += len(every)
        return larger

    def _steps(self) -> dict[Hashable, Block]:
        residual, offers = self.residual, dict[Hashable, Block]()
        left = unit_variance(residual.left)
        for column, basis in self.bases.items():
            free = (Step((column,), k) for k in range(MOST_STEPS))
            step = next((key for key in free if key not in self._span.blocks), None)
            if step and basis.has_many_values and self.size((column,)) >= USUAL_SIZE:
                offers[step] = basis.likeliest_step(left)
        if not offers or self._room(SHARE_TO_GROW) < 1:
            return {}
        rows = self._span.residuals(np.concatenate([step.on_rows() for step in offers.values()]))
        for key, row in zip(list(offers), rows[:, None], strict=True):
            test = gains.chi_square(scores := residual.white @ row.T, row @ row.T)
            if (
                test.square < gains.LEAST_FLAW * self._n
                or test.along(scores * row, residual.white, residual.noise) >= LOG_STEP_LEVEL
            ):
                del offers[key]
        return offers

    def refine(self) -> None:
        """Give each term the steps and the curves that the residual now shows it to lack."""
        while len(self.residual.white):
            if steps := self._steps():
                self._use(self._span.including(steps))
            if len(self.residual.white) and (larger := self._larger_terms()):
                self._use(self._span.including(larger))
            elif not steps:
                return

    def _blocks_of(self, column: int) -> list[Hashable]:
        """Its own term comes first."""
        terms = {key: key.term if isinstance(key, Step) else key for key in self._span.blocks}
        return [key for key, term in terms.items() if isinstance(term, tuple) and column in term]

    def prune(self, columns: list[int], log_level: float) -> list[int]:
        """Of some columns, drop those that miss a level beside the others.

        The weakest goes first, and of equals the later. It removes five in six false features.
        """
        if not columns or len(self.terms) < 2:
            return []
        columns, dropped, regressand = list(columns), [], Regressand.of(self._plain)
        while columns:
            owners = {column: self._blocks_of(column) for column in columns}
            logs, novelty = wald_tests(self._span, regressand, owners)
            needed = [gains.evidence_needed(log_level, own) for own in novelty]
            if not len(failing := np.flatnonzero(logs >= needed)[::-1]):
                break
            dropped.append(column := columns.pop(failing[logs[failing].argmax()]))
            del self.bases[column]
            self.terms = {term: every for term, every in self.terms.items() if column not in term}
            self._use(self._span.only([k for k in self._span.blocks if k not in owners[column]]))
        return dropped

    def shares(self, columns: list[int]) -> np.ndarray:
        """Of y, that each of some columns adds to those before it. A product's is split evenly."""
        ranks, shares = {column: k for k, column in enumerate(columns)}, np.zeros(len(columns))
        owners: dict[Hashable, list[int]] = {}
        for column in self.bases:
            for key in self._blocks_of(column):
                owners.setdefault(key, []).append(ranks.get(column, len(columns)))
        keys = [key for key, own in owners.items() if max(own) < len(columns)]
        span = self._span.only(sorted(keys, key=lambda key: (max(owners[key]), len(owners[key]))))
        y = unit_variance(self.base.residuals(self._plain.tamed))
        squares = np.square(span.coordinates(y)).mean(axis=0) / self._n
        for key, places in span.places.items():
            shares[owners[key]] += squares[places].sum() / len(owners[key])
        return shares
