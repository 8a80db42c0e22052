"""A short path of the block estimator in one pass over X, where `solve` alone would make two.

In small blocks noise has a large relevance, so nearly every column needs some redundancies before
it is ruled out. Nearly all of a pass is spent on a column's own kernel, so a few blocks are used to
guess the selected features, and the one full pass also compares each column with those. A wrong
guess costs time, but the path is exact either way.
"""

from collections.abc import Sequence

import numpy as np

from fasthsic._columns.comparisons import BlockComparison
from fasthsic._columns.targets import Target
from fasthsic._input.sources import Source
from fasthsic._methods.selection.lars import LassoPath
from fasthsic._methods.selection.working_set import TOLERANCE, solve

PILOT_BLOCKS = 8
MOST_FEATURES = 12  # deeper in the path, the guesses rule out too few columns
SHORTLIST_SHARE = 0.02
LEAST_COLUMNS = 500


def pays_to_look_ahead(d: int, blocks: np.ndarray, n_features: int) -> bool:
    return d >= LEAST_COLUMNS and len(blocks) >= 8 * PILOT_BLOCKS and n_features <= MOST_FEATURES


def solve_in_one_pass(
    source: Source,
    blocks: np.ndarray,
    targets: Sequence[Target],
    weights: np.ndarray,
    n_features: int,
) -> tuple[np.ndarray, LassoPath]:
    """Each column's NHSIC with the targets, and the path for their weighted sum as relevance."""
    estimator = BlockComparison([blocks])
    comparison = estimator.against(targets)
    rough = BlockComparison([blocks[:PILOT_BLOCKS]]).against(targets).stream(source) @ weights
    shortlist = np.argsort(-rough, kind="stable")[
        : 2 * n_features + int(SHORTLIST_SHARE * source.d)
    ]
    relevance, taking_part = np.zeros(source.d), np.zeros(source.d, bool)
    relevance[shortlist] = comparison(source.fetch(shortlist), np.arange(len(shortlist))) @ weights
    taking_part[shortlist] = True
    path = solve(source, relevance, estimator, n_features, 0.0, False)

    guesses = path.features
    for feature in guesses:
        comparison.add_column(source.fetch(np.array([feature])), 0, TOLERANCE)
    scores, redundancy = np.hsplit(comparison.stream(source), [len(targets)])
    relevance = scores @ weights
    while True:
        # Leaving out the features that were not guessed gives an upper bound on each score.
        coef = path.coef @ (path.features[:, None] == guesses)
        may_enter = (relevance[:, None] - redundancy @ coef.T > path.penalties).any(axis=1)
        if taking_part[may_enter].all():
            return scores, path
        taking_part |= may_enter
        path = solve(source, np.where(taking_part, relevance, 0), estimator, n_features, 0.0, False)
