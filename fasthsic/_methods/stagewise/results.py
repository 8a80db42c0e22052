"""The results of a selection in stages and of a search for pairs."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass

import numpy as np

from fasthsic._methods.printing import formatted, table

SHOWN_PAIRS = 10


def _pvalue_text(log_pvalue: float) -> str:
    """Also where the p-value itself underflows."""
    if not log_pvalue < -700:
        return f"{np.exp(log_pvalue):.2g}"
    return f"1e{log_pvalue / np.log(10):.0f}"


@dataclass(frozen=True, eq=False)
class HSICSelectResult:
    """The features that `hsic_select` selected, in their order of entry.

    Attributes
    ----------
    selected : ndarray of shape (m,)
        Column indices.
    names : list of length m
        Their labels in a data frame, else "x0", "x1" and so on.
    pvalue, log_pvalue : ndarray of shape (m,)
        Of each feature or of its pair when it entered, not corrected for the number of tests. The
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
    task : {"regression", "classification"}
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

    @property
    def all_pairs_tested(self) -> bool:
        """False if only those with a member among the strongest columns were, or none."""
        return self.n_pairs_tested == self.n_columns * (self.n_columns - 1) // 2

    def __repr__(self) -> str:
        count = len(self.selected)
        title = f"HSIC selection ({self.task}): {count} of {self.n_columns:,} features"
        if self.n_significant < count:
            title += f", of which {self.n_significant} are significant"
        columns: dict[str, Sequence[object]] = {
            "rank": range(1, count + 1),
            "column": self.selected.tolist(),
            "name": self.names,
            "pvalue": list(map(_pvalue_text, self.log_pvalue)),
        }
        if len(self.pairs):
            columns["partner"] = ["" if name is None else name for name in self.partners]
        lines = [table(title, columns, {"name", "partner"})]
        if self.n_pairs_tested and not self.all_pairs_tested:
            tested = f"{self.n_pairs_tested:,} pairs with a member among the strongest columns"
            lines.append(f"Only the {tested} were tested; hsic_interactions tests all.")
        return "\n".join(lines)


@dataclass(frozen=True, eq=False)
class HSICInteractionsResult:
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
    task : {"regression", "classification"}
    """

    pairs: np.ndarray
    names: list[tuple[Hashable, Hashable]]
    statistic: np.ndarray
    pvalue: np.ndarray
    log_pvalue: np.ndarray
    n_tested: int
    task: str

    def __repr__(self) -> str:
        names = self.names[:SHOWN_PAIRS]
        columns: dict[str, Sequence[object]] = {
            "first": [first for first, _ in names],
            "second": [second for _, second in names],
            "statistic": formatted(self.statistic[:SHOWN_PAIRS], ".4f"),
            "pvalue": list(map(_pvalue_text, self.log_pvalue[:SHOWN_PAIRS])),
        }
        title = (
            f"HSIC interactions ({self.task}): the first {len(names)} of {self.n_tested:,} pairs"
        )
        return table(title, columns, {"first", "second"})
