"""The pairs that act together on a residual: a scan of many, and a test of the best."""

import math

import numpy as np

from fasthsic._columns.pairs import Levels, count_pairs, read_levels, strongest_pairs
from fasthsic._methods.stagewise.pair_test import evidence_of_pairs
from fasthsic._methods.stagewise.search import Search
from fasthsic._methods.stagewise.shortlist import Shortlist
from fasthsic._system.extras import progress_bar

# The scan's order is near the test's, and not the same. So it hands on twice as many pairs as are
# wanted, and this many more.
SPARE_CANDIDATES = 100
# The scan understates a pair of correlated columns, but each of those has an effect of its own. So
# all pairs among this many of the first selected columns are tested as well.
MOST_SELECTED_TESTED = 16
# For one scan of a selection: pairs times rows times targets, which two cores do in a second.
BUDGET = 2e10
LEAST_ANCHORS = 8  # even past the budget: ranking a column takes far longer than meeting these
SELECTED_SHARE = 0.4  # of the level for pairs, that which goes to the few with a selected member
# A pair of selected columns adds no feature. It enters only to lower the noise, and to keep its
# members' neighbours from standing in for it; in many rows, all pairs would.
MOST_INNER_PAIRS = 12


def find_candidates(search: Search, anchors: np.ndarray, wanted: int) -> tuple[np.ndarray, Levels]:
    """Pairs (count, 2) with a member in the sorted `anchors`, in rising order; and their levels."""
    source, count = search.source, 2 * wanted + SPARE_CANDIDATES
    with progress_bar(search.progress, count_pairs(len(anchors), source.d), "pair") as advance:
        pairs = strongest_pairs(source, anchors, search.model.residual.locations, count, advance)
    selected = np.sort(np.array(list(search.selection.entries)[:MOST_SELECTED_TESTED], np.intp))
    pairs = np.concatenate([pairs, selected[np.transpose(np.triu_indices(len(selected), 1))]])
    levels = read_levels(source, np.union1d(pairs, anchors[:1]))
    return np.unique(pairs[np.isin(pairs, levels.columns).all(axis=1)], axis=0), levels


class PairSearch:
    """The turn of pairs in a selection, in which noise has the chance `alpha` to enter.

    Attributes
    ----------
    n_tested : the pairs of the widest scan, which has as many as the budget allows.
    """

    def __init__(self, search: Search, alpha: float) -> None:
        self._search, self._alpha = search, alpha
        self._tried: set[tuple[int, int]] = set()
        self._inner = self.n_tested = 0

    def _affordable(self) -> int:
        """How many columns can meet all the others within the budget."""
        d, pairs = self._search.source.d, BUDGET / self._search.model.residual.locations.size
        if pairs >= count_pairs(d, d):
            return d
        return min(max(int(d - math.sqrt(d * (d - 1) - 2 * pairs)), LEAST_ANCHORS), d)

    def advance(self) -> bool:
        """Whether any pair has entered. Those with a selected member, which are few, go first."""
        search, selected = self._search, list(self._search.selection.entries)
        if search.model.is_full or len(selected) == np.isfinite(search.marginal).sum():
            return False
        count = self._affordable()
        share = SELECTED_SHARE if 0 < 2 * len(selected) < count else 0
        if share and self._scan(np.sort(selected), share):
            return True
        self.n_tested, logs = count_pairs(count, search.source.d), search.log_pvalues().copy()
        logs[selected] = logs.min() - np.arange(len(selected), 0, -1)  # first, in their order
        return self._scan(np.sort(np.argsort(logs, kind="stable")[:count]), 1 - share)

    def _is_open(self, pair: tuple[int, int]) -> bool:
        search = self._search
        has_room = self._inner < MOST_INNER_PAIRS and search.model.room_to_grow > 0
        is_inner = all(column in search.selection.entries for column in pair)
        return pair not in self._tried and (has_room or not is_inner)

    def _scan(self, anchors: np.ndarray, share: float) -> bool:
        model, selection, source = self._search.model, self._search.selection, self._search.source
        log_level = math.log(self._alpha * share / count_pairs(len(anchors), source.d))
        terms = len(model.sizes)
        pairs, levels = find_candidates(
            self._search, anchors, len(selection.entries) + len(self._tried)
        )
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
