"""The selected columns: what may enter, and what has to leave.

It is stepwise regression (Efroymson 1960) at the level of a Bonferroni correction. A column enters
if a screen and then the regression pass it, and leaves if Wald's test no longer does.
"""

import math
from collections import Counter
from typing import NamedTuple

import numpy as np

from fasthsic._input.sources import Source
from fasthsic._methods.stagewise.bases import Basis
from fasthsic._methods.stagewise.copies import Copies
from fasthsic._methods.stagewise.gains import evidence_needed
from fasthsic._methods.stagewise.model import USUAL_SIZE, Model, Term
from fasthsic._methods.stagewise.response import Residual
from fasthsic._methods.stagewise.shortlist import Shortlist, capacity

# A feature is there for good once this many, and as many as came before it, have followed it. So
# the first few of a long selection need not wait for its end.
LOOKAHEAD = 16
MOST_DROPS = 2  # a column that is dropped so often stays out, so that the stages end
# With less, a column is mostly a copy of those in the model, which is then refined before it is
# judged. On the flights, that selects a tenth fewer columns.
LEAST_NOVELTY = 0.5
SWAP_FUNCTIONS = 4  # a near-copy's finer ones would only fill in what the other's curves miss
LEAST_COPIES, MOST_COPIES = 2, 8  # of one column, the nearest: each is held, and costs a trial
LESS_NOISE = 0.95  # they get another once the noise has fallen to this share


class Entry(NamedTuple):
    log_pvalue: float
    partners: Term = ()


class Selection:
    """Alone, a column needs a log p-value under `log_level` to enter.

    Attributes
    ----------
    entries : the selected columns, in their order of entry.
    settled : how many of the first can no longer be dropped.
    refused : the columns that the model has turned down since it last lost one.
    """

    def __init__(self, model: Model, copies: Copies, log_level: float) -> None:
        self.model, self.copies, self.log_level = model, copies, log_level
        self.entries: dict[int, Entry] = {}
        self.settled = 0
        self.refused: set[int] = set()
        self._drops: Counter[int] = Counter()
        self._noise_at_trial: dict[int, float] = {}  # of each column's near-copies

    @property
    def unsettled(self) -> list[int]:
        return list(self.entries)[self.settled :]

    @property
    def ever_selected(self) -> list[int]:
        return [*self.entries, *(column for column in self._drops if column not in self.entries)]

    @property
    def banned(self) -> set[int]:
        return {column for column, count in self._drops.items() if count >= MOST_DROPS}

    def admit(
        self, members: dict[int, Basis], log_pvalue: float, log_level: float, residual: Residual
    ) -> bool:
        """Add a term that has passed a level against a `residual`, unless a second look, by the
        model, finds it a stand-in for what is there. A level of 1 admits all.
        """
        if log_level and not self.banned.isdisjoint(members):
            return False
        least = evidence_needed(log_level, 1) or -math.inf
        trial = self.model.try_term(members, residual, least, USUAL_SIZE)
        if trial.log_pvalue >= log_level:  # all its functions add two points of recall
            trial = self.model.try_term(members, residual, least)
        if trial.novelty < LEAST_NOVELTY and trial.log_pvalue < log_level < 0:
            self.model.refine()  # it may only offer a finer basis for what is there
            trial = self.model.try_term(members, self.model.residual, least)
        needed = evidence_needed(log_level, trial.novelty)
        if self.model.response.groups and len(members) > 1:  # a scan's evidence counts rows
            log_pvalue, needed = max(log_pvalue, trial.log_pvalue), log_level
        if log_level and trial.log_pvalue >= max(needed, log_level):
            return False
        self.model.add(members, trial.size)
        for column in members:
            partners = tuple(other for other in members if other != column)
            self.entries.setdefault(column, Entry(log_pvalue, partners))
        return True

    def admit_on_trial(self, members: dict[int, Basis], log_pvalue: float) -> None:
        """Add some columns, each with its line. It is for `settle` to drop them."""
        for column, basis in members.items():
            self.model.add({column: basis}, 0)
            self.entries[column] = Entry(log_pvalue)

    def _open_copies(self, most: int) -> dict[int, list[int]]:
        """For each unsettled column whose near-copies are due a trial, those that may enter and are
        nearer to it than to any other; about so many in all.
        """
        noise, known = float(np.square(self.model.residual.clipped).sum()), self._noise_at_trial
        due = [k for k in self.unsettled if noise < LESS_NOISE * known.get(k, math.inf)]
        known |= dict.fromkeys(due, noise)
        originals, banned = self.copies.originals(self.entries), self.banned
        found = {
            column: [k for k in own if originals.get(k) == column and k not in banned]
            for column, own in self.copies.of(due).items()
        }
        each = np.clip(most // max(sum(map(bool, found.values())), 1), LEAST_COPIES, MOST_COPIES)
        return {column: own[:each] for column, own in found.items() if own}

    def _add_swaps(self, source: Source) -> dict[int, tuple[int, Entry]]:
        """For each column, the near-copy that improves the fit most, if it does so at all.

        What tells near-copies apart may have been lost in the noise when one of them entered, and a
        screen hardly sees it once that one is in the model. Swaps take the recall from 74% to 85%.
        """
        model, residual, swaps = self.model, self.model.residual, {}
        needed = evidence_needed(self.log_level, 1)
        if not (copies := self._open_copies(capacity(source))):
            return {}
        shortlist = Shortlist(source, np.sort(np.concatenate(list(copies.values()))))
        for column, others in copies.items():
            bases = shortlist.members({}, *others)
            least, best = min(
                (model.try_term({k: bases[k]}, residual, needed, SWAP_FUNCTIONS).log_pvalue, k)
                for k in others
            )
            if least < needed:
                size = max(model.size((column,)), SWAP_FUNCTIONS)
                model.add({column: model.bases[column]}, size)  # on equal terms
                model.add({best: bases[best]}, size)
                swaps[column] = best, Entry(least)
        return swaps

    def settle(self, source: Source) -> bool:
        """Refine the model, try the near-copies, and drop what the other columns have made
        redundant. Return whether a near-copy has entered.
        """
        model = self.model
        model.refine()
        swaps = {} if model.is_full or model.response.groups else self._add_swaps(source)
        columns = [*self.unsettled, *(copy for copy, _ in swaps.values())]
        dropped = model.prune(columns, self.log_level)
        # A copy that has displaced no column needed the evidence of any other newcomer.
        weak = [
            copy
            for column, (copy, entry) in swaps.items()
            if column not in dropped and copy not in dropped and entry.log_pvalue >= self.log_level
        ]
        dropped += model.prune(weak, -math.inf)
        if dropped or swaps:
            self._drops.update(dropped)
            self.refused, listed = self.banned, []
            for column, entry in self.entries.items():
                copy, own = swaps.get(column, (column, entry))
                if column in dropped:  # the copy's own p-value is only for what it added
                    own = own._replace(log_pvalue=min(own.log_pvalue, entry.log_pvalue))
                listed += [(column, entry), (copy, own)]
            self.entries = {k: self._repartnered(k, e) for k, e in listed if k not in dropped}
            model.refine()
        model.follow_covariates()
        self.settled = max(self.settled, (len(self.entries) - LOOKAHEAD) // 2)
        return any(copy in self.entries for copy, _ in swaps.values())

    def _repartnered(self, column: int, entry: Entry) -> Entry:
        """With other partners, or none, if one of its own has been dropped."""
        terms = [term for term in self.model.terms if column in term and len(term) > 1]
        if not entry.partners or tuple(sorted((column, *entry.partners))) in terms:
            return entry
        return Entry(entry.log_pvalue, tuple(k for term in terms[:1] for k in term if k != column))

    def terms(self, columns: list[int]) -> list[Term]:
        """Among the first few columns: those that entered alone, and the products, each after its
        last member. A column whose partners are not among them counts as alone.
        """
        ranks = {column: k for k, column in enumerate(columns)}
        products = [t for t in self.model.terms if len(t) > 1 and ranks.keys() >= set(t)]
        joined = {k for term in products for k in term if self.entries[k].partners}
        alone: list[Term] = [(column,) for column in columns if column not in joined]
        return sorted(alone + products, key=lambda term: max(ranks[k] for k in term))
