"""The test of a pair of columns, beyond their separate effects, from their table of bins.

The products of the two columns' features lose whatever a sum of one function of each explains, and
the target is regressed on the rest. The chi-square of that regression is lowered to the smaller of
two others, which hold where it does not: one allows for a target whose spread follows either
column, and one for a skewed target in a few rare cells.
"""

import math
from typing import NamedTuple

import numpy as np

from fasthsic._columns.pairs import Binned, anchored
from fasthsic._nulls.distributions import Gamma
from fasthsic._nulls.tilting import Tilting

PAIRS_AT_ONCE = 256  # so that their tables stay in the cache
RIDGE = 1e-9  # in rows: a constant can go to either column, and some bins are empty
# A product that keeps less of its sum of squares, about n, is one of the separate effects. One row
# in a billion keeps more.
LEAST_SHARE = 1e-10


class PairEvidence(NamedTuple):
    share: np.ndarray  # of the target's variance, that the pair explains
    log_pvalue: np.ndarray


def _additive_fit(counts: np.ndarray, sums: np.ndarray) -> np.ndarray:
    """Least squares on row + column, for tables (pairs, k, bins, bins) of sums in cells."""
    per_row, per_column = counts.sum(axis=2) + RIDGE, counts.sum(axis=1) + RIDGE
    shares = counts / per_row[:, :, None]
    normal = per_column[:, None] * np.eye(counts.shape[2]) - counts.transpose(0, 2, 1) @ shares
    row_sums = sums.sum(axis=3)
    cross = sums.sum(axis=2) - row_sums @ shares
    by_column = np.linalg.solve(normal, cross.transpose(0, 2, 1)).transpose(0, 2, 1)
    by_row = row_sums / per_row[:, None] - by_column @ shares.transpose(0, 2, 1)
    return by_row[..., None] + by_column[..., None, :]


def _test_alike(
    first: np.ndarray, second: np.ndarray, tables: np.ndarray, tilting: Tilting, n: int
) -> PairEvidence:
    """For pairs whose members have the features (pairs, j, bins) and (pairs, k, bins)."""
    counts, sums, squares = tables
    products = first[:, :, None, :, None] * second[:, None, :, None, :]
    products = products.reshape(len(counts), -1, *counts.shape[1:])
    fits = _additive_fit(counts, np.concatenate([products * counts[:, None], squares[:, None]], 1))
    products = (products - fits[:, :-1]).reshape(*products.shape[:2], -1)
    counts, sums, spreads = (a.reshape(len(counts), -1) for a in (counts, sums, fits[:, -1]))
    variances, axes = np.linalg.eigh(products * counts[:, None] @ products.transpose(0, 2, 1))
    kept = variances > LEAST_SHARE * n
    roots = np.where(kept, variances, np.inf) ** -0.5
    whitened = (axes * roots[:, None]).transpose(0, 2, 1) @ products
    scores = np.einsum("pkc,pc->pk", whitened, sums)
    length = np.linalg.norm(scores, axis=1)
    direction = np.einsum("pk,pkc->pc", scores, whitened) / np.where(length, length, 1)[:, None]
    direction[counts == 0] = 0
    inflation = np.maximum((counts * direction**2 * np.maximum(spreads, 0)).sum(axis=1), 1)
    square = np.minimum(length**2 / inflation, tilting.deviance(length, direction, counts))
    # Shuffling gives a sum n / (n - 1) times the variance that independent draws do.
    null = Gamma(np.maximum(kept.sum(axis=1), 1) / 2, 2 * n / (n - 1))
    return PairEvidence(length**2 / n, np.asarray(null.log_tail(square)))


def evidence_of_pairs(binned: Binned, pairs: np.ndarray, targets: np.ndarray) -> PairEvidence:
    """Of each pair (count, 2) of columns, for the target that it explains most surely.

    The `targets` are rows of mean 0 and variance 1. The p-values allow for their number.
    """
    places, n = np.searchsorted(binned.columns, pairs), targets.shape[1]
    starts, sizes = binned.starts[places], np.diff(binned.starts)[places]
    features, tiltings = binned.features[:, :-1].astype(np.float64), list(map(Tilting, targets))
    found = np.zeros((2, len(targets), len(pairs)))
    for j, k in np.unique(sizes, axis=0).tolist():
        alike = np.flatnonzero((sizes == (j, k)).all(axis=1))
        for some in np.array_split(alike, math.ceil(len(alike) / max(PAIRS_AT_ONCE // j // k, 1))):
            first = features[starts[some, :1] + np.arange(j)]
            second = features[starts[some, 1:] + np.arange(k)]
            for number, (target, tilting) in enumerate(zip(targets, tiltings, strict=True)):
                tables = binned.tables(places[some], target)
                found[:, number, some] = _test_alike(first, second, tables, tilting, n)
    share, log_pvalue = found[:, found[1].argmin(axis=0), np.arange(len(pairs))]
    return PairEvidence(share, np.minimum(log_pvalue + math.log(len(targets)), 0))


def log_pvalues_of_terms(binned: Binned, terms: np.ndarray, targets: np.ndarray) -> np.ndarray:
    """Of pairs, or of triples: the pair of the last two, against the targets times the first."""
    if terms.shape[1] == 2:
        return evidence_of_pairs(binned, terms, targets).log_pvalue
    logs = np.zeros(len(terms))
    for anchor in np.unique(terms[:, 0]):
        own = terms[:, 0] == anchor
        products = anchored(binned, int(binned.columns.searchsorted(anchor)), targets)
        logs[own] = evidence_of_pairs(binned, terms[own, 1:], products).log_pvalue
    return logs
