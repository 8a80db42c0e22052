"""The selected columns: what may enter, and what has to leave."""

import math
from collections import Counter
from typing import NamedTuple

from fasthsic._methods.stagewise.bases import Basis
from fasthsic._methods.stagewise.gains import evidence_needed
from fasthsic._methods.stagewise.model import USUAL_SIZE, Model
from fasthsic._methods.stagewise.response import Residual
from fasthsic._methods.stagewise.shortlist import Shortlist

# A feature is there for good once this many, and as many as came before it, have followed it. So
# the first few of a long selection need not wait for its end.
LOOKAHEAD = 16
MOST_DROPS = 2  # a column that is dropped so often stays out, so that the stages end
LEAST_NOVELTY = 0.5  # with less, a column is mostly a copy of those in the model
RIVAL_FUNCTIONS = 4  # a near-copy's finer ones would only fill in what the other's curves miss


class Entry(NamedTuple):
    log_pvalue: float
    partner: int | None = None


class Selection:
    """Alone, a column needs a log p-value under `log_level` to enter.

    Attributes
    ----------
    entries : the selected columns, in their order of entry.
    settled : how many of the first can no longer be dropped.
    refused : the columns that the model has turned down since it last lost one.
    """

    def __init__(self, model: Model, log_level: float) -> None:
        self.model, self.log_level = model, log_level
        self.entries: dict[int, Entry] = {}
        self.settled, self._refusals = 0, 0
        self.refused: set[int] = set()
        self._drops: Counter[int] = Counter()

    @property
    def unsettled(self) -> list[int]:
        return list(self.entries)[self.settled :]

    @property
    def _banned(self) -> set[int]:
        return {column for column, count in self._drops.items() if count >= MOST_DROPS}

    def admit(
        self, members: dict[int, Basis], log_pvalue: float, log_level: float, residual: Residual
    ) -> bool:
        """Add a column or a pair that has passed a level against a `residual`, unless a second
        look, by the model, finds it a stand-in for what is there. A level of 1 admits all.
        """
        if log_level and not self._banned.isdisjoint(members):
            return False
        trial = self.model.try_term(members, residual, USUAL_SIZE)
        if trial.log_pvalue >= log_level:
            trial = self.model.try_term(members, residual)
        if trial.novelty < LEAST_NOVELTY and trial.log_pvalue < log_level < 0:
            self.model.refine()  # it may only offer a finer basis for what is there
            trial = self.model.try_term(members, self.model.residual)
        # Each refusal raises the bar, lest one of many stand-ins get in by luck.
        needed = evidence_needed(log_level, trial.novelty) - 2 * math.log1p(self._refusals)
        if log_level and trial.log_pvalue >= max(needed, log_level):
            self._refusals += 1
            return False
        self.model.add(trial.sizes, members)
        for column in members:
            partner = next((other for other in members if other != column), None)
            self.entries.setdefault(column, Entry(log_pvalue, partner))
        return True

    def _add_rivals(self, shortlist: Shortlist) -> dict[int, tuple[int, Entry]]:
        """For each column, the near-copy that improves the fit most, if it does so at all.

        What tells near-copies apart may have been lost in the noise when one of them entered, and a
        screen hardly sees it once that one is in the model.
        """
        model, residual, rivals = self.model, self.model.residual, {}
        copies = shortlist.near_copies(self.unsettled, [*self.entries, *self._banned])
        for column, others in copies.items():
            members = [shortlist.members(other) for other in others]
            logs = [model.try_term(one, residual, RIVAL_FUNCTIONS).log_pvalue for one in members]
            if (least := min(logs)) < self.log_level / 2:
                best = logs.index(least)
                size = max(model.sizes[column,], RIVAL_FUNCTIONS)
                model.add({(column,): size, (others[best],): size}, members[best])  # on equal terms
                rivals[column] = others[best], Entry(least)
        return rivals

    def settle(self, shortlist: Shortlist | None = None) -> None:
        """Refine the model, and drop what the other columns have made redundant."""
        model = self.model
        model.refine()
        rivals = self._add_rivals(shortlist) if shortlist and not model.is_full else {}
        columns = [*self.unsettled, *(rival for rival, _ in rivals.values())]
        dropped = model.prune(columns, self.log_level)
        # A rival that has displaced no column needed the evidence of any other newcomer.
        weak = [
            rival
            for column, (rival, entry) in rivals.items()
            if column not in dropped and rival not in dropped and entry.log_pvalue >= self.log_level
        ]
        dropped += model.prune(weak, -math.inf)
        if dropped or rivals:
            self._drops.update(dropped)
            self.refused, listed = self._banned, []
            for column, entry in self.entries.items():
                listed += [(column, entry), rivals.get(column, (column, entry))]
            self.entries = {k: self._repartnered(k, e) for k, e in listed if k not in dropped}
            model.refine()
        model.follow_covariates()
        self.settled = max(self.settled, (len(self.entries) - LOOKAHEAD) // 2)

    def _repartnered(self, column: int, entry: Entry) -> Entry:
        """With another partner, or none, if its own has been dropped."""
        partners = [k for term in self.model.sizes if column in term for k in term if k != column]
        if entry.partner is None or entry.partner in partners:
            return entry
        return Entry(entry.log_pvalue, partners[0] if partners else None)
