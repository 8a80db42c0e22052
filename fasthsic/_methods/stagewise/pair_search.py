"""The pairs and triples that act together on a residual: a scan of many, and a test of the best.

Each of three scans has a share of the level, which Bonferroni's rule divides among its terms.
"""

import math

import numpy as np

from fasthsic._columns.pairs import Binned, count_pairs, strongest_pairs, strongest_triples
from fasthsic._methods.stagewise.model import Term
from fasthsic._methods.stagewise.pair_test import log_pvalues_of_terms
from fasthsic._methods.stagewise.search import Search
from fasthsic._methods.stagewise.shortlist import Shortlist
from fasthsic._system.extras import progress_bar

# The degrees of the polynomials in a column's rank. The first sees products and XOR; the second
# also rings and stripes, in four times as long, and needs half as much evidence again. It
# adds six points of recall.
COARSE, FINE = 2, 4
# The scan understates a pair of correlated columns, but each of those has an effect of its own. So
# all pairs among this many of the first selected columns are tested as well. That finds such a pair
# in 14 runs of 15, and the scan alone in 6.
MOST_SELECTED_TESTED = 12
# For one scan of a selection: pairs times rows times targets. That is 10,000 columns of 1,600 rows.
BUDGET = 8e10
# The same for triples, counted in features, of which a number has two: 100 columns of 1,600 rows.
TRIPLES_BUDGET = 2.2e9
LEAST_ANCHORS = 2  # even past the budget: ranking a column takes far longer than meeting these
# A fine scan is of the pairs with a member among the selected columns, or among so many more that
# are nearest to entering alone. It has this share of the budget.
NEAR_MISSES, FINE_BUDGET = 16, 0.5
FINE_SHARE, COARSE_SHARE, TRIPLES_SHARE = 0.35, 0.5, 0.15  # of the level
SPARE_CANDIDATES, SPARE_TRIPLES = 40, 4  # the scan's order is near the test's, and not the same
# A product of selected columns adds no feature. It enters only to lower the noise, for which its
# -2 log p, which is about its chi-square, must be this share of the rows; in many rows, all would.
# Where y has some, they take the recall from 52% to 67%.
LEAST_INNER_GAIN, MOST_INNER = 0.02, 12


def find_candidates(
    search: Search, anchors: np.ndarray, degree: int, count: int
) -> tuple[np.ndarray, Binned]:
    """About so many pairs with a member in the sorted `anchors`, sorted; and their bins."""
    source, targets = search.source, search.model.residual.locations
    with progress_bar(search.progress, count_pairs(len(anchors), source.d), "pair") as advance:
        pairs = strongest_pairs(search.binned, anchors, degree, targets, count, advance)
    selected = np.sort(np.array(list(search.selection.entries)[:MOST_SELECTED_TESTED], np.intp))
    pairs = np.concatenate([pairs, selected[np.transpose(np.triu_indices(len(selected), 1))]])
    binned = search.binned.read(np.union1d(pairs, anchors[:1]), degree)
    return np.unique(pairs[np.isin(pairs, binned.columns).all(axis=1)], axis=0), binned


class PairSearch:
    """The turn of pairs and triples in a selection, in which noise has the chance `alpha` to enter.

    The budget is for pairs, and holds unless they are `exhaustive`.

    Attributes
    ----------
    n_tested : the pairs of the coarse scan, which has as many as the budget allows.
    """

    def __init__(self, search: Search, alpha: float, exhaustive: bool) -> None:
        self._search, self._alpha, self._exhaustive = search, alpha, exhaustive
        self._tried: set[Term] = set()
        self._scanned: dict[str, set[int]] = {}  # the columns that were selected at each scan
        self._inner = self.n_tested = 0

    def _affordable(self, budget: float) -> int:
        """How many columns can meet all the others within a budget."""
        d, pairs = self._search.source.d, budget / self._search.model.residual.locations.size
        if pairs >= count_pairs(d, d):
            return d
        return max(int(d - math.sqrt(d * (d - 1) - 2 * pairs)), LEAST_ANCHORS)

    def advance(self) -> bool:
        """Whether any term has entered: from a fine scan of a few pairs, or else from a coarse one
        of many, or else from the triples of the strongest columns. A scan is repeated only once
        another column has entered.
        """
        search, selected = self._search, list(self._search.selection.entries)
        if search.model.is_full:
            return False
        for scan in self._fine, self._coarse, self._triples:
            known = self._scanned.get(scan.__name__)
            if known is None or not known.issuperset(selected):
                self._scanned[scan.__name__] = set(selected)
                if scan(self._strongest_first()):
                    return True
        return False

    def _strongest_first(self) -> np.ndarray:
        selected = np.array(list(self._search.selection.entries), np.intp)
        order = np.argsort(self._search.log_pvalues(), kind="stable")
        return np.concatenate([selected, order[~np.isin(order, selected)]])

    def _fine(self, order: np.ndarray) -> bool:
        few = min(
            self._affordable(FINE_BUDGET * BUDGET * (COARSE / FINE) ** 2),
            len(self._search.selection.entries) + NEAR_MISSES,
        )
        return self._scan_pairs(np.sort(order[:few]), FINE, FINE_SHARE)

    def _coarse(self, order: np.ndarray) -> bool:
        anchors = np.sort(order[: self._affordable(math.inf if self._exhaustive else BUDGET)])
        self.n_tested = count_pairs(len(anchors), len(order))
        return self._scan_pairs(anchors, COARSE, COARSE_SHARE)

    def _scan_pairs(self, anchors: np.ndarray, degree: int, share: float) -> bool:
        search = self._search
        count = SPARE_CANDIDATES + len(search.selection.entries) + len(self._tried)
        pairs, binned = find_candidates(search, anchors, degree, count)
        return self._admit(pairs, binned, share / count_pairs(len(anchors), search.source.d))

    def _triples(self, order: np.ndarray) -> bool:
        """Among as many of the first columns in an order as the budget allows."""
        search, targets = self._search, self._search.model.residual.locations
        features = int((6 * TRIPLES_BUDGET / targets.size) ** (1 / 3))
        if search.model.is_full or min(features, len(order)) < 3:
            return False
        binned, sizes = search.binned.read(np.sort(order[:features]), COARSE), np.zeros(len(order))
        sizes[binned.columns] = np.diff(binned.starts)
        count = min(np.count_nonzero(sizes[order].cumsum() <= features), features)
        if np.count_nonzero(sizes[order[:count]]) < 3:
            return False
        binned = search.binned.read(np.sort(order[:count]), COARSE)
        tests = math.comb(len(binned.columns), 3)
        with progress_bar(search.progress, tests, "triple") as advance:
            spare = SPARE_TRIPLES + len(search.selection.entries) + len(self._tried)
            triples = strongest_triples(binned, targets, spare, advance)
        return self._admit(triples, binned, TRIPLES_SHARE / tests)

    def _open(self, terms: list[Term], logs: np.ndarray) -> np.ndarray:
        """A mask of those that may enter.

        Of the terms that differ only in near-copies of columns that are or were selected, just the
        strongest may. That takes the recall from 87% to 93%, with fewer false features.
        """
        model, selection = self._search.model, self._search.selection
        originals, seen = selection.copies.originals(selection.ever_selected), set()
        has_room = self._inner < MOST_INNER and model.room_to_grow > 0
        lowers_noise = -2 * logs > LEAST_INNER_GAIN * self._search.source.n
        is_open = np.zeros(len(terms), bool)
        for place in np.argsort(logs, kind="stable").tolist():
            term = terms[place]
            kin = tuple(sorted(originals.get(column, column) for column in term))
            if term in self._tried or kin in seen:
                is_open[place] = False
            elif selection.entries.keys() >= set(term):
                is_open[place] = has_room and lowers_noise[place]
            else:
                is_open[place] = True
            seen.add(kin)
        return is_open

    def _admit(self, terms: np.ndarray, binned: Binned, share: float) -> bool:
        """Let some candidates enter, each at this share of the level. Return whether any has."""
        model, selection, source = self._search.model, self._search.selection, self._search.source
        log_level, size = math.log(self._alpha * share), len(model.terms)
        tested, logs, shortlist = None, np.zeros(len(terms)), None
        while len(terms) and not model.is_full:
            if tested is not model.residual:
                tested = model.residual
                logs = log_pvalues_of_terms(binned, terms, tested.locations)
            terms, logs = terms[logs < log_level], logs[logs < log_level]
            if not len(terms):
                break
            if not (is_open := self._open(list(map(tuple, terms.tolist())), logs)).any():
                break
            terms, logs = terms[is_open], logs[is_open]
            shortlist = shortlist or Shortlist(source, np.unique(terms))
            # A term that needs fewer new columns goes first, as the others may be its stand-ins.
            before = list(selection.entries)
            best = np.lexsort((logs, -np.isin(terms, before).sum(axis=1)))[0]
            self._tried.add(term := tuple(terms[best].tolist()))
            members = shortlist.members(model.bases, *term)
            if selection.admit(members, float(logs[best]), log_level, tested):
                if len(selection.entries) == len(before):
                    self._inner += 1
                model.refine()
        return len(model.terms) > size
