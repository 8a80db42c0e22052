"""The stages of a selection among single columns.

A pass ranks every column against the residual. The best are held in memory, tested, and enter a few
at a time, each time against a new residual. The model is then refined and pruned, and there is
another pass. Nothing here depends on how many features are wanted, except when it stops.
"""

import math
from collections.abc import Iterator
from functools import partial

import numpy as np

from fasthsic._columns.comparisons import Chunk
from fasthsic._columns.null_sums import ColumnNulls
from fasthsic._columns.on_nodes import OnNodes
from fasthsic._columns.targets import Target
from fasthsic._input.sources import WORKING_BYTES
from fasthsic._methods.selection.arguments import Problem
from fasthsic._methods.selection.covariates import (
    adjust_rungs,
    as_targets,
    check_left,
    conditions_of,
)
from fasthsic._methods.selection.ladder import Ladder, make_ladder
from fasthsic._methods.selection.one_scale import RESAMPLING
from fasthsic._methods.selection.significance import significance_of
from fasthsic._methods.stagewise.model import Model
from fasthsic._methods.stagewise.response import Response
from fasthsic._methods.stagewise.selection import LOOKAHEAD, Entry, Selection
from fasthsic._methods.stagewise.shortlist import Shortlist
from fasthsic._nulls.moments import many_tails
from fasthsic._smoothing.groups import Groups
from fasthsic._smoothing.projection import Projection
from fasthsic._system.extras import progress_bar

# Columns that are held: so many, if they fit, and as many more as are selected. Testing them then
# takes about as long as the rest of a step.
SHORTLIST, LEAST_SHORTLIST = 256, 32
# So many first passes have one bandwidth, which finds most features in half the time. The stages
# end only after a pass with them all.
QUICK_PASSES = 2
BATCH_SHARE = 8  # a step adds one feature, and one more for each so many that are selected
FIRST_STAGE = LOOKAHEAD + 10  # entries, after which the first five settle; later stages double
PASS_GROWTH = 1.4  # past significance, X is read again when the selection has grown by this factor


def _rough_log_pvalues(target: OnNodes, chunk: Chunk, columns: np.ndarray) -> np.ndarray:
    """The least analytic one among each column's rungs, which is enough to rank the columns."""
    sums, logs = target.on_ladder(chunk, columns), np.zeros(len(columns))
    ((y, _),) = sums.target_sides
    for useful, x, product in zip(sums.useful, sums.sides, sums.products[0], strict=True):
        tails = many_tails(sums.rows, np.where(useful, product, np.nan), x.table, y.table)
        logs = np.minimum(logs, tails.log_pvalue)
    return logs


class Search:
    """A column needs a p-value under `level`. An `additive` model is a sum on y's own scale.

    Attributes
    ----------
    marginal : what `log_pvalues` gave before any column was selected.
    """

    def __init__(self, problem: Problem, level: float, additive: bool, progress: bool) -> None:
        self.source, self._target, _, covariates = problem
        self.conditions, self.progress, n = conditions_of(covariates), progress, self.source.n
        base = Projection(Groups.single(n), np.empty((0, n)))
        if self.conditions is not None:
            (adjusted,) = adjust_rungs(self._target, self.conditions, 0, False, False).values()
            assert adjusted.covariates and isinstance(adjusted.covariates.model, Projection)
            base = adjusted.covariates.model
        self.model = Model(Response(self._target, additive), base, self.conditions, not additive)
        if self.conditions is not None:  # its robust fit may leave less than the screen's did
            check_left(self.model.residual.white, 0)
        self.selection = Selection(self.model, math.log(level))
        found = significance_of(self.source, [Ladder(self._ladder().base)], progress)
        self._is_constant, self._tested = found.sigma[0] == 0, self.model.residual
        self._logs = self.marginal = np.where(self._is_constant, np.inf, found.log_pvalue[0])
        self._passes, self._is_thorough = 1, self.conditions is not None

    def _ladder(self) -> Ladder:
        left, gaps = self.model.residual.features, self.source.allows_missing
        if self.conditions is not None:
            (adjusted,) = as_targets([left], self.conditions, self.model.base)
            return Ladder(ColumnNulls(adjusted, RESAMPLING.n_resamples, gaps))
        # Classes as they are have exact tails, on which a rare column depends.
        is_plain = self.model.response.is_classes and not self.model.sizes
        target = self._target if is_plain else Target("linear", left.T)
        return make_ladder(target, None, gaps, 0, True)

    def _pass(self) -> np.ndarray:
        ladder, d = self._ladder(), self.source.d
        self._passes += 1
        self._is_thorough = self._passes > QUICK_PASSES or not ladder.on_nodes
        if self._is_thorough and ladder.on_nodes:
            rank = partial(_rough_log_pvalues, OnNodes([ladder.base]))
            with progress_bar(self.progress, d, "feature") as advance:
                logs = np.concatenate(self.source.map(rank, np.arange(d), advance=advance))
        else:
            logs = significance_of(self.source, [Ladder(ladder.base)], self.progress).log_pvalue[0]
        return np.where(self._is_constant, np.inf, logs)

    def log_pvalues(self) -> np.ndarray:
        """Rough ones of every column against the residual, and infinity for a constant.

        It takes a pass over X, unless the last one serves.
        """
        if self._tested is not self.model.residual:
            self._tested, self._logs = self.model.residual, self._pass()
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
        count = int(np.clip(WORKING_BYTES // (8 * self.source.n), LEAST_SHORTLIST, SHORTLIST))
        best = np.argsort(logs, kind="stable")[: count + len(self.selection.entries)]
        unsettled = np.array(self.selection.unsettled, np.intp)
        return Shortlist(self.source, np.union1d(best[np.isfinite(logs[best])], unsettled))

    def _steps(self, shortlist: Shortlist, log_level: float, enough: float) -> bool:
        """Let held columns enter until none passes the level, or `enough` are selected. Return
        whether any has entered.
        """
        model, selection, columns = self.model, self.selection, shortlist.columns
        before, tested, logs = len(selection.entries), None, np.zeros(len(columns))
        while len(selection.entries) < enough and not model.is_full:
            if tested is not model.residual:
                found = significance_of(shortlist.source, [self._ladder()], False)
                tested, logs = model.residual, found.log_pvalue[0]
            size = 1 + len(selection.entries) // BATCH_SHARE
            if not (batch := shortlist.batch(self._open(logs, columns), log_level, size)):
                break
            for column, log_pvalue in batch.items():
                if not selection.admit(shortlist.members(column), log_pvalue, log_level, tested):
                    selection.refused.add(column)
            if tested is not model.residual:
                model.follow_covariates()
        return len(selection.entries) > before

    def significant(self) -> Iterator[None]:
        """Select until no column is significant, with a pause whenever the selection settles."""
        selection, level = self.selection, self.selection.log_level
        while shortlist := self._shortlist():
            residual, refused = self.model.residual, len(selection.refused)
            while self._steps(shortlist, level, 2 * len(selection.entries) + FIRST_STAGE):
                selection.settle(shortlist)
                yield
            if residual is self.model.residual and refused == len(selection.refused):
                if self._is_thorough:
                    return
                self._passes = QUICK_PASSES
                self._tested, self._logs = self.model.residual, self._pass()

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
