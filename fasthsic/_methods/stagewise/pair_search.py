"""The pairs that act together on a residual: a scan of many, and a test of the best."""

import math

import numpy as np

from fasthsic._columns.pairs import Levels, count_pairs, read_levels, strongest_pairs
from fasthsic._methods.stagewise.pair_test import evidence_of_pairs
from fasthsic._methods.stagewise.search import Search
from fasthsic._methods.stagewise.shortlist import Shortlist
from fasthsic._system.extras import progress_bar

# The degrees of the polynomials in a column's rank. The first sees products and XOR; the second
# also rings and stripes, in four times as long, and needs half as much evidence again.
COARSE, FINE = 2, 4
# The scan understates a pair of correlated columns, but each of those has an effect of its own. So
# all pairs among this many of the first selected columns are tested as well.
MOST_SELECTED_TESTED = 12
# For one scan of a selection: pairs times rows times targets, which two cores do in a second.
BUDGET = 2e10
LEAST_ANCHORS = 2  # even past the budget: ranking a column takes far longer than meeting these
# A fine scan is of the pairs with a member among the selected columns, or among so many more that
# are nearest to entering alone. It has these shares of the budget, and of the level for pairs.
NEAR_MISSES, FINE_BUDGET, FINE_SHARE = 16, 0.5, 0.4
SPARE_CANDIDATES = 40  # the scan's order is near the test's, and not the same
# A pair of selected columns adds no feature. It enters only to lower the noise, and to keep its
# members' neighbours from standing in for it; in many rows, all pairs would.
MOST_INNER_PAIRS = 12


def find_candidates(
    search: Search, anchors: np.ndarray, degree: int, count: int
) -> tuple[np.ndarray, Levels]:
    """About so many pairs with a member in the sorted `anchors`, sorted; and their levels."""
    source, targets = search.source, search.model.residual.locations
    with progress_bar(search.progress, count_pairs(len(anchors), source.d), "pair") as advance:
        pairs = strongest_pairs(source, anchors, degree, targets, count, advance)
    selected = np.sort(np.array(list(search.selection.entries)[:MOST_SELECTED_TESTED], np.intp))
    pairs = np.concatenate([pairs, selected[np.transpose(np.triu_indices(len(selected), 1))]])
    levels = read_levels(source, np.union1d(pairs, anchors[:1]), degree)
    return np.unique(pairs[np.isin(pairs, levels.columns).all(axis=1)], axis=0), levels


class PairSearch:
    """The turn of pairs in a selection, in which noise has the chance `alpha` to enter.

    Attributes
    ----------
    n_tested : the pairs of the coarse scan, which has as many as the budget allows.
    """

    def __init__(self, search: Search, alpha: float) -> None:
        self._search, self._alpha = search, alpha
        self._tried: set[tuple[int, int]] = set()
        self._inner = self.n_tested = 0

    def _affordable(self, budget: float) -> int:
        """How many columns can meet all the others within a budget."""
        d, pairs = self._search.source.d, budget / self._search.model.residual.locations.size
        if pairs >= count_pairs(d, d):
            return d
        return max(int(d - math.sqrt(d * (d - 1) - 2 * pairs)), LEAST_ANCHORS)

    def advance(self) -> bool:
        """Whether any pair has entered, from a fine scan of a few, or else a coarse one of many."""
        search, selected = self._search, list(self._search.selection.entries)
        if search.model.is_full or len(selected) == np.isfinite(search.marginal).sum():
            return False
        order = np.argsort(search.log_pvalues(), kind="stable")
        order = np.concatenate([np.array(selected, np.intp), order[~np.isin(order, selected)]])
        few = min(
            self._affordable(FINE_BUDGET * BUDGET * (COARSE / FINE) ** 2),
            len(selected) + NEAR_MISSES,
        )
        if self._scan(np.sort(order[:few]), FINE, FINE_SHARE):
            return True
        anchors = np.sort(order[: self._affordable(BUDGET)])
        self.n_tested = count_pairs(len(anchors), len(order))
        return self._scan(anchors, COARSE, 1 - FINE_SHARE)

    def _is_open(self, pair: tuple[int, int]) -> bool:
        search = self._search
        has_room = self._inner < MOST_INNER_PAIRS and search.model.room_to_grow > 0
        is_inner = all(column in search.selection.entries for column in pair)
        return pair not in self._tried and (has_room or not is_inner)

    def _scan(self, anchors: np.ndarray, degree: int, share: float) -> bool:
        model, selection, source = self._search.model, self._search.selection, self._search.source
        log_level = math.log(self._alpha * share / count_pairs(len(anchors), source.d))
        terms, count = (
            len(model.sizes),
            SPARE_CANDIDATES + len(selection.entries) + len(self._tried),
        )
        pairs, levels = find_candidates(self._search, anchors, degree, count)
        tested, logs, shortlist = None, np.zeros(len(pairs)), None
        while not model.is_full:
            if tested is not model.residual:
                tested = model.residual
                logs = evidence_of_pairs(levels, pairs, tested.locations).log_pvalue
            is_open = np.array([self._is_open((a, b)) for a, b in pairs.tolist()], bool)
            if not (passes := is_open & (logs < log_level)).any():
                break
            pairs, logs = pairs[passes], logs[passes]
            shortlist = shortlist or Shortlist(source, np.unique(pairs))
            # A pair that needs fewer new columns goes first, as the others may be its stand-ins.
            before = list(selection.entries)
            best = np.lexsort((logs, -np.isin(pairs, before).sum(axis=1)))[0]
            a, b = pairs[best].tolist()
            self._tried.add((a, b))
            if selection.admit(shortlist.members(a, b), float(logs[best]), log_level, tested):
                self._inner += len(selection.entries) == len(before)
                model.refine()
        return len(model.sizes) > terms
