"""Every column's relevance, and the path: in one pass over X where `solve` alone would make two.

In small blocks noise has a large relevance, so nearly every column needs some redundancies before
it is ruled out. Nearly all of a pass is spent on a column's own kernel, so a few blocks are used to
guess the selected features, and the one full pass also compares each column with those. A wrong
guess costs time, but the path is exact either way. It makes a block lasso up to 1.9 times as fast.
"""

import numpy as np

from fasthsic._columns.blocks import BlockComparison
from fasthsic._columns.comparisons import Comparison, Scores
from fasthsic._columns.targets import WeightedTargets
from fasthsic._input.sources import Source
from fasthsic._methods.selection.lars import LassoPath, Solution, Stop
from fasthsic._methods.selection.working_set import TOLERANCE, solve
from fasthsic._system.extras import progress_bar

PILOT_BLOCKS = 8  # the widest SIMD takes this many at once, so fewer would be no quicker
LEAST_BLOCKS = 8 * PILOT_BLOCKS  # the guess then costs at most an eighth of a pass
MOST_FEATURES = 12  # deeper in the path, the guesses rule out too few columns
LEAST_COLUMNS = 500  # with fewer, solving twice costs more than a second pass
# The guess is made among this share of the columns, and two more for each feature. That is enough
# for a rough ranking to keep the strong ones, and adds little to a pass.
SHORTLIST_SHARE = 0.02
# Each guess adds about a seventh to the pass. One with under this share of the largest weight is
# probably noise, and rules out too few columns to repay that.
LEAST_GUESS_WEIGHT = 0.05


def score_columns(
    source: Source, target: WeightedTargets, estimator: Comparison, progress: bool
) -> Scores:
    """NHSIC between each column and each part of the target."""
    with progress_bar(progress, source.d, "feature") as advance:
        return estimator.against(target.parts, source.d).stream(source, advance)


def score_and_solve(
    source: Source,
    target: WeightedTargets,
    estimator: Comparison,
    stop: Stop,
    progress: bool = False,
) -> tuple[Scores, LassoPath]:
    """Each column's NHSIC with the target's parts, and the path for their weighted sum."""
    if isinstance(estimator, BlockComparison) and _pays_to_look_ahead(source, estimator, stop):
        shortlist, guess, typical = _guess(source, target, estimator, stop)
        # Else most columns are ruled out by their relevance alone.
        if guess.path.penalties[-1] < typical:
            return _solve_in_one_pass(source, target, estimator, stop, shortlist, guess, progress)
    scores = score_columns(source, target, estimator, progress)
    relevance = scores.nhsic @ target.weights
    return scores, solve(source, relevance, estimator, stop, progress, scores.facts).path


def _pays_to_look_ahead(source: Source, estimator: BlockComparison, stop: Stop) -> bool:
    return (
        source.cheap_fetches > 0  # else each of the extra fetches may read all of X
        and source.d >= LEAST_COLUMNS
        and sum(map(len, estimator.groups)) >= LEAST_BLOCKS
        and stop.most_features <= MOST_FEATURES
    )


def _guess(
    source: Source, target: WeightedTargets, estimator: BlockComparison, stop: Stop
) -> tuple[np.ndarray, Solution, float]:
    """The columns most relevant in a few blocks, their path, and the median relevance of all."""
    pilot = BlockComparison([max(estimator.groups, key=len)[:PILOT_BLOCKS]])
    rough = pilot.against(target.parts, source.d).stream(source).nhsic @ target.weights
    count = 2 * int(stop.most_features) + int(SHORTLIST_SHARE * source.d)
    shortlist = np.sort(np.argsort(-rough, kind="stable")[:count])
    parts = source.map(estimator.against(target.parts, source.d).score, shortlist)
    relevance = np.zeros(source.d)
    relevance[shortlist] = np.concatenate([part.nhsic for part in parts]) @ target.weights
    return shortlist, solve(source, relevance, estimator, stop), float(np.median(rough))


def _solve_in_one_pass(
    source: Source,
    target: WeightedTargets,
    estimator: Comparison,
    stop: Stop,
    shortlist: np.ndarray,
    solution: Solution,
    progress: bool,
) -> tuple[Scores, LassoPath]:
    """Extend the `solution` for a shortlist of columns to all of them."""
    weights = solution.path.coef[-1]
    guesses = solution.path.features[weights >= LEAST_GUESS_WEIGHT * weights.max(initial=0)]
    comparison = estimator.against(target.parts, source.d)
    for column in guesses:
        comparison.add_column(source.fetch(np.array([column])), 0, TOLERANCE)
    with progress_bar(progress, source.d, "feature") as advance:
        nhsic, sigma, *_ = comparison.stream(source, advance)
    scores, redundancy = np.hsplit(nhsic, [len(target.parts)])
    relevance, taking_part = scores @ target.weights, np.zeros(source.d, bool)
    taking_part[shortlist] = True
    while True:
        # Leaving out the features that were not guessed gives an upper bound on each score.
        coef = solution.path.coef @ (solution.path.features[:, None] == guesses)
        bounds = relevance[:, None] - redundancy @ coef.T
        may_enter = solution.threat(np.arange(source.d), relevance, bounds) > 1
        if taking_part[may_enter].all():
            return Scores(scores, sigma), solution.path
        taking_part |= may_enter
        solution = solve(source, np.where(taking_part, relevance, 0), estimator, stop, progress)
