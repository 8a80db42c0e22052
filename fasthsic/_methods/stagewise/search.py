"""The stages of a selection among single columns.

A pass ranks every column against the residual. The best are held in memory, tested, and enter a few
at a time, each time against a new residual. The model is then refined and pruned, and there is
another pass. Nothing here depends on how many features are wanted, except when it stops.
"""

import math
from collections.abc import Iterator

import numpy as np

from fasthsic._gram.bandwidths import BASE
from fasthsic._input.sources import Source
from fasthsic._methods.selection.arguments import Problem
from fasthsic._methods.selection.group_model import GroupedRows
from fasthsic._methods.selection.group_screen import screen_by_group
from fasthsic._methods.selection.null_model import (
    check_left,
    fit_target,
    model_of_features,
    residual_features,
)
from fasthsic._methods.selection.significance import Screen, Significance
from fasthsic._methods.selection.strata import find_strata, strata_along
from fasthsic._methods.stagewise.copies import Copies
from fasthsic._methods.stagewise.differences import best_difference
from fasthsic._methods.stagewise.model import Model
from fasthsic._methods.stagewise.response import Response
from fasthsic._methods.stagewise.selection import LOOKAHEAD, Entry, Selection
from fasthsic._methods.stagewise.shortlist import Shortlist, capacity
from fasthsic._smoothing.covariates import Covariates
from fasthsic._smoothing.projection import Projection

# A step adds one feature, and one more for each so many that are selected: 1.6x as fast for 80.
BATCH_SHARE = 8
FIRST_STAGE = LOOKAHEAD + 10  # entries, after which the first five settle; later stages double
PASS_GROWTH = 1.4  # past significance, X is read again when the selection has grown by this factor


class Search:
    """A column needs a p-value under `level`. An `additive` model is a sum on y's own scale.

    `with_pairs` says whether pairs will be scanned.

    Attributes
    ----------
    marginal : what `log_pvalues` gave before any column was selected.
    """

    def __init__(
        self, problem: Problem, level: float, *, additive: bool, with_pairs: bool, progress: bool
    ) -> None:
        self.source, self._target, self.progress = problem.source, problem.target, progress
        self._by_group = GroupedRows(problem.groups, problem.covariates) if problem.groups else None
        self.groups = self._by_group.groups if self._by_group else None
        response = Response(self._target, additive, self.groups)
        if self._by_group:  # a model that followed y would take up the groups' own means
            covariates, base = None, self._by_group.on_rows
        elif covariates := Covariates.of(problem.covariates):
            base = residual_features(self._target, covariates).model or covariates.model
        else:
            base = Projection.of_mean(self.source.n)
        self.has_covariates = base.spare_rows < self.source.n - 1
        self.model = Model(response, base, covariates, not additive)
        if self.has_covariates:  # its robust fit may leave less than the screen's did
            check_left(self.model.residual.white, 0)
        copies = Copies(self.source, with_pairs)
        self.binned, self.selection = copies.binned, Selection(self.model, copies, math.log(level))
        self._differenced: set[int] | None = None  # the selected columns, at the last such search
        found = self._test(self.source, progress)
        self._tested = self.model.residual
        self._is_constant = (found.sigma[0] == 0) & (found.log_pvalue[0] == 0)  # gaps may vary
        self._logs = self.marginal = np.where(self._is_constant, np.inf, found.log_pvalue[0])
        copies.note(self._logs)

    def _test(self, source: Source, progress: bool = False) -> Significance:
        """The screen of some columns against the residual."""
        model, shared = self.model, self.model.base if self.has_covariates else None
        if self._by_group:
            residuals = model.residual.features if model.terms else None
            by_group = self._by_group.fit_target(self._target, residuals)
            return screen_by_group(source, self._by_group, [by_group], progress)
        if self._target.kernel != "gaussian" and not model.terms and not shared:
            # Classes as they are have exact tails, on which a rare column depends.
            return Screen(source, [fit_target(self._target, None)]).run(source, progress)
        strata = None
        if model.residual.hazards is not None:
            strata = strata_along(model.residual.hazards, model.base.spare_rows)
        elif shared:
            strata = find_strata(shared, model.response.distribution(model.residual))
        target = model_of_features(
            {BASE: model.residual.features}, shared, len(model.base.basis), strata
        )
        return Screen(source, [target], shared).run(source, progress)

    def log_pvalues(self) -> np.ndarray:
        """Of every column against the residual, and infinity for a constant.

        It takes a pass over X, unless the last one serves.
        """
        if self._tested is not self.model.residual:
            logs = self._test(self.source, self.progress).log_pvalue[0]
            self._tested = self.model.residual
            self._logs = np.where(self._is_constant, np.inf, logs)
            self.selection.copies.note(self._logs)
        return self._logs

    def _open(self, logs: np.ndarray, columns: np.ndarray) -> np.ndarray:
        """The log p-values of some columns, with infinity for those that cannot enter."""
        is_closed = np.isin(columns, [*self.selection.entries, *self.selection.refused])
        return np.where(is_closed, np.inf, logs)

    def _shortlist(self) -> Shortlist | None:
        """None if no column can enter."""
        if self.model.is_full:
            return None
        logs = self._open(self.log_pvalues(), np.arange(self.source.d))
        if np.isinf(logs.min()):
            return None
        count = capacity(self.source) + len(self.selection.entries)
        best = np.argsort(logs, kind="stable")[:count]
        return Shortlist(self.source, np.sort(best[np.isfinite(logs[best])]))

    def _steps(self, shortlist: Shortlist, log_level: float, enough: float) -> bool:
        """Let held columns enter until none passes the level, or `enough` are selected. Return
        whether any has entered.
        """
        model, selection, columns = self.model, self.selection, shortlist.columns
        before, tested, logs = len(selection.entries), None, np.zeros(len(columns))
        while len(selection.entries) < enough and not model.is_full:
            if self.groups:  # variances are shrunk towards those of all columns, not of the best
                tested, logs = model.residual, self.log_pvalues()[columns]
            elif tested is not model.residual:
                tested, logs = model.residual, self._test(shortlist.source).log_pvalue[0]
            size = 1 + len(selection.entries) // BATCH_SHARE
            if not (batch := shortlist.batch(self._open(logs, columns), log_level, size)):
                break
            for column, log_pvalue in batch.items():
                members = shortlist.members(model.bases, column)
                if not selection.admit(members, log_pvalue, log_level, tested):
                    selection.refused.add(column)
            if tested is not model.residual:
                model.follow_covariates()
        return len(selection.entries) > before

    def _difference(self) -> bool:
        """Let the best difference of near-copies enter, and return whether there is one.

        It is sought among the near-copies of the selected columns, and then the strongest others,
        and again only once another column has entered.
        """
        model, selection = self.model, self.selection
        if self._differenced is not None and self._differenced.issuperset(selection.entries):
            return False
        self._differenced = set(selection.entries)
        copies = list(selection.copies.originals(selection.entries))
        is_copy = np.isin(np.arange(self.source.d), copies)
        order = np.lexsort((self._logs, ~is_copy))
        order = order[np.isfinite(self._logs[order]) & ~self.source.categorical[order]]
        order = order[~np.isin(order, [*selection.entries, *selection.banned])]
        if not len(columns := np.sort(order[: capacity(self.source)])) or model.is_full:
            return False
        singles, pairs = columns[is_copy[columns]], selection.copies.among(columns)
        if not len(columns := np.union1d(singles, pairs)):
            return False
        shortlist, find = Shortlist(self.source, columns), columns.searchsorted
        places, log_pvalue = best_difference(
            shortlist.lines(), find(singles), find(pairs), model.residual, selection.log_level
        )
        selection.admit_on_trial(shortlist.members({}, *columns[places].tolist()), log_pvalue)
        return bool(places)

    def settle(self) -> Iterator[None]:
        """With a pause after each round, until no near-copy enters."""
        while self.selection.settle(self.source):
            yield
        yield

    def significant(self) -> Iterator[None]:
        """Select until no column is significant, with a pause whenever the selection settles."""
        selection, level = self.selection, self.selection.log_level
        while shortlist := self._shortlist():
            residual, refused = self.model.residual, len(selection.refused)
            while self._steps(shortlist, level, 2 * len(selection.entries) + FIRST_STAGE):
                yield from self.settle()
            if residual is self.model.residual and refused == len(selection.refused):
                if self.groups or not self._difference():
                    return
                yield from self.settle()

    def extend(self, count: int) -> None:
        """Go on to at least `count` features, significant or not.

        When the residual has nothing more to tell, the rest follow in the order of `marginal`.
        """
        entries = self.selection.entries
        self.selection.refused = set()
        while len(entries) < count and (shortlist := self._shortlist()):
            if not self._steps(shortlist, 0.0, min(count, PASS_GROWTH * len(entries) or 1)):
                break
        rest = np.argsort(self.marginal, kind="stable")
        for column in rest[~np.isin(rest, list(entries))][: max(count - len(entries), 0)].tolist():
            entries[column] = Entry(math.nan)
