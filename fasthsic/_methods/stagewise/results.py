"""The results of a selection in stages and of a search for pairs."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from fasthsic._methods.printing import (
    MOST_FEATURES,
    MOST_TESTS,
    Printed,
    Summary,
    formatted,
    pvalue_text,
    rest_of,
)
from fasthsic._system.extras import require

if TYPE_CHECKING:
    from pandas import DataFrame

SHOWN_NAMES = 3


def _listed(names: Sequence[Hashable], most: int) -> str:
    rest = f" and {len(names) - most:,} more" if len(names) > most else ""
    return ", ".join(map(str, names[:most])) + rest


@dataclass(frozen=True, eq=False, repr=False)
class HSICSelectResult(Printed):
    """The features that `hsic_select` selected, in their order of entry.

    Attributes
    ----------
    selected : ndarray of shape (m,)
        Column indices.
    names : list of length m
        Their labels in a data frame, else "x0", "x1" and so on.
    pvalue, log_pvalue : ndarray of shape (m,)
        Of each feature or of its term when it entered, not corrected for the number of tests. The
        natural logarithm stays finite where `pvalue` underflows to 0. Both are NaN for features
        that `n_features` asked for after the rows had nothing more to tell.
    partners : list of length m
        For a feature that entered as one of a pair, the name of the other; else None.
    pairs : ndarray of shape (pairs, 2)
        Those pairs, as column indices, the smaller first.
    n_significant : int
        How many of the first features passed `alpha`: all, unless `n_features` asked for more.
    n_columns : int
        Of X.
    n_pairs_tested : int
        It is 0 if pairs were not asked for, or if the selection ended before their turn.
    task : {"regression", "classification", "survival"}
    terms : list of tuples
        The indices of one, two or three columns that act together, in order of entry.
    gain : ndarray of shape (m,)
        The share of y's variance that each feature added to the regression on those before it, on
        the rows that it was fitted to. The members of a pair or a triple share its gain evenly.
        It is of what the covariates leave, on the regression's scale: logarithmic if y is skewed.
    stand_ins : list of m lists
        The names of the columns that could replace each feature, the nearest first: those whose
        ranks have an r^2 over 0.5 with its own. They may be selected too.

    Notes
    -----
    `terms`, `gain` and `stand_ins` are None in a result that version 0.2.0 pickled.
    """

    selected: np.ndarray
    names: list[Hashable]
    pvalue: np.ndarray
    log_pvalue: np.ndarray
    partners: list[Hashable | None]
    pairs: np.ndarray
    n_significant: int
    n_columns: int
    n_pairs_tested: int
    task: str
    terms: list[tuple[int, ...]] | None = None
    gain: np.ndarray | None = None
    stand_ins: list[list[Hashable]] | None = None

    @property
    def all_pairs_tested(self) -> bool:
        """False if only those with a member among the strongest columns were, or none."""
        return self.n_pairs_tested == self.n_columns * (self.n_columns - 1) // 2

    def _companions(self) -> list[list[Hashable]]:
        """For each feature, those with which it is in a term."""
        if self.terms is None:
            return [[] if name is None else [name] for name in self.partners]
        names = dict(zip(self.selected.tolist(), self.names, strict=True))
        others: dict[int, dict[int, Hashable]] = {column: {} for column in names}
        for term in self.terms:
            for column in term:
                others[column] |= {k: names[k] for k in term if k != column}
        return [list(own.values()) for own in others.values()]

    def _loci(self) -> np.ndarray:
        """For each feature, the rank of the first that a chain of stand-ins links it to."""
        loci, firsts = np.arange(1, len(self.names) + 1), dict[Hashable, int]()
        for place, own in enumerate(self.stand_ins or ()):
            for name in (self.names[place], *own):
                both = loci[[firsts.setdefault(name, place), place]]
                loci[loci == both.max()] = both.min()
        return loci

    def to_frame(self) -> "DataFrame":
        """A pandas frame with a row for each feature, by name.

        Besides the arrays it has `acts_with`, the features that share a term with it, and `locus`.
        Features that stand in for each other or share a stand-in, such as markers that are linked
        to one cause, have one locus: the rank of the first of them.
        """
        pandas = require("pandas", "pandas")
        fields = {
            "column": self.selected,
            "pvalue": self.pvalue,
            "log_pvalue": self.log_pvalue,
            "gain": self.gain,
            "acts_with": self._companions(),
            "locus": self._loci(),
            "stand_ins": self.stand_ins,
        }
        return pandas.DataFrame(fields, pandas.Index(self.names, name="name", tupleize_cols=False))

    def _summary(self) -> Summary:
        count = len(self.selected)
        title = f"HSIC selection ({self.task}): {count} of {self.n_columns:,} features"
        if self.n_significant < count:
            title += f", of which {self.n_significant} are significant"
        columns: dict[str, Sequence[object]] = {
            "rank": range(1, count + 1),
            "column": self.selected.tolist(),
            "name": self.names,
            "pvalue": list(map(pvalue_text, self.log_pvalue)),
        }
        if self.gain is not None:
            columns["gain"] = formatted(self.gain, ".3f")
        if len(set(loci := self._loci().tolist())) < count:
            columns["locus"] = loci
        for heading, names in ("acts with", self._companions()), ("stand-ins", self.stand_ins):
            if names and any(names):
                columns[heading] = [_listed(own, SHOWN_NAMES) for own in names]
        columns = {heading: cells[:MOST_FEATURES] for heading, cells in columns.items()}
        notes = rest_of(count, MOST_FEATURES)
        if self.n_pairs_tested and not self.all_pairs_tested:
            tested = f"{self.n_pairs_tested:,} pairs with a member among the strongest columns"
            notes.append(f"Only the {tested} were tested; interactions='all' tests every pair.")
        return Summary(title, columns, {"name", "acts with", "stand-ins"}, notes)


@dataclass(frozen=True, eq=False, repr=False)
class HSICInteractionsResult(Printed):
    """The pairs that `hsic_interactions` found, least p-value first.

    Attributes
    ----------
    pairs : ndarray of shape (n_pairs, 2)
        Column indices, the smaller first.
    names : list of n_pairs tuples
        Their labels in a data frame, else "x0", "x1" and so on.
    statistic : ndarray of shape (n_pairs,)
        The share that each pair explains of what the separate effects leave of y, from 0 to 1.
    pvalue, log_pvalue : ndarray of shape (n_pairs,)
        Not corrected for the number of pairs. The natural logarithm stays finite where `pvalue`
        underflows to 0.
    n_tested : int
        The number of all pairs.
    task : {"regression", "classification", "survival"}
    """

    pairs: np.ndarray
    names: list[tuple[Hashable, Hashable]]
    statistic: np.ndarray
    pvalue: np.ndarray
    log_pvalue: np.ndarray
    n_tested: int
    task: str

    def to_frame(self) -> "DataFrame":
        """A pandas frame with a row for each pair: its two names, and the arrays."""
        fields = {
            "first": [first for first, _ in self.names],
            "second": [second for _, second in self.names],
            "statistic": self.statistic,
            "pvalue": self.pvalue,
            "log_pvalue": self.log_pvalue,
        }
        return require("pandas", "pandas").DataFrame(fields)

    def _summary(self) -> Summary:
        names = self.names[:MOST_TESTS]
        columns: dict[str, Sequence[object]] = {
            "first": [first for first, _ in names],
            "second": [second for _, second in names],
            "statistic": formatted(self.statistic[:MOST_TESTS], ".4f"),
            "pvalue": list(map(pvalue_text, self.log_pvalue[:MOST_TESTS])),
        }
        title = (
            f"HSIC interactions ({self.task}): the first {len(names)} of {self.n_tested:,} pairs"
        )
        return Summary(title, columns, {"first", "second"})
