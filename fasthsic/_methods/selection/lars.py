"""Non-negative LARS, which asks for only the redundancies that it cannot do without.

Feature k's score is c_k = r_k - sum_j a_j Q_kj. As Q >= 0 and a >= 0, any part of that sum gives an
upper bound on it. A feature whose bound does not reach the penalty before the next knot cannot
enter there, so the rest of its row of Q is left unknown, and the path is still exact.

Features whose scores reach the penalty together, within `rounding`, are tied. They enter at one
knot in the order of their columns, and one whose weight would then not grow leaves at once. If
there is no room for them all, the rest are shut out, and the path goes on for one more piece to
give the winners their weights. The selection is thus what it would be if each column were better
than the next by a hair.
"""

from dataclasses import dataclass
from typing import Protocol

import numpy as np

from fasthsic._columns.comparisons import Knot

# A weight that grows more slowly than this does so only because of RIDGE.
LEAST_RATE = 1e-7
# Above the error in Q, so that near-duplicates keep the active features' Q positive definite.
RIDGE = 1e-8
# The path ends at this share of its first penalty; below it, errors in the relevance would enter.
LEAST_PENALTY = 4e-6
# A relevance or a weight under these is what rounding leaves of a 0.
LEAST_RELEVANCE = 1e-14
LEAST_WEIGHT = 1e-12
# A column and its mirror image have one kernel, but NHSICs that differ by up to 2e-7 of
# themselves. RIDGE moves any score by its own share of a weight, which is about a relevance.
OWN_ROUNDING = 5e-7
SHARED_ROUNDING = 2 * RIDGE


class Redundancy(Protocol):
    """What is known of Q between all features and those that have entered, in order of entry."""

    known: np.ndarray  # (features, at least entered): lower bounds on Q
    depth: np.ndarray  # (tiers, features): for how many of the entered `known` has each tier

    def reach(self, count: int) -> None:
        """Get ready for questions about the first `count` features."""

    def add_entered(self, feature: int) -> float:
        """Give a feature the next column of `known`, and return Q of it with itself."""

    def tighten(
        self, features: np.ndarray, tier: int, weights: np.ndarray, needs: np.ndarray
    ) -> np.ndarray:
        """Add one tier of more entries to some rows, until `weights` times the gain meets `needs`.

        Returns the gain, as (features, entered).
        """


@dataclass(frozen=True)
class Stop:
    """The path ends where one more than `most_features` would enter, or at `least_penalty`."""

    most_features: float
    least_penalty: float = 0.0


@dataclass(frozen=True, eq=False)
class LassoPath:
    """The regularisation path, which is linear between its knots.

    Attributes
    ----------
    penalties : ndarray of shape (knots,)
        The penalty at each knot, falling.
    features : ndarray of shape (entered,)
        Every column that was ever active, in order of entry.
    coef : ndarray of shape (knots, entered)
        Their weights at each knot.
    """

    penalties: np.ndarray
    features: np.ndarray
    coef: np.ndarray

    def __repr__(self) -> str:
        return (
            f"LassoPath({len(self.penalties)} knots, {len(self.features)} features, "
            f"penalty {self.penalties[0]:.4g} to {self.penalties[-1]:.4g})"
        )


def rounding(relevance: np.ndarray, largest_relevance: float) -> np.ndarray:
    """How far rounding may move the scores of features with this relevance."""
    return OWN_ROUNDING * relevance + SHARED_ROUNDING * largest_relevance


@dataclass(frozen=True, eq=False)
class Solution:
    """A path over some columns, and what tells whether another column would have changed it."""

    path: LassoPath
    last_entrants: np.ndarray  # (knots,): the last column to enter at each knot, or -1
    shuts_out: bool  # whether the last piece leaves out the losers of a tie at its start

    def threat(
        self, columns: np.ndarray, relevance: np.ndarray, scores: np.ndarray, exact: bool = False
    ) -> np.ndarray:
        """A ratio for each column, which is over 1 if the column might change the path.

        `scores`, as (columns, knots), are upper bounds unless `exact`.
        """
        penalties = self.path.penalties
        tied = penalties - rounding(relevance, penalties[0])[:, None]
        # A copy of an active feature stays this close to the penalty, and does not enter.
        passed = penalties + RIDGE + LEAST_RATE * (penalties[0] - penalties)
        ratios = scores / np.where(columns[:, None] < self.last_entrants, tied, passed)
        if exact and self.shuts_out:
            ratios[scores[:, -2] >= tied[:, -2], -1] = 0
        return ratios.max(axis=1)


def _level_tied_weights(weights: np.ndarray, margins: np.ndarray) -> None:
    """Make weights that differ only by rounding equal, so that rounding does not rank them."""
    order = np.argsort(weights)[np.count_nonzero(weights <= LEAST_WEIGHT) :]
    rising = weights[order]
    groups = np.cumsum(np.diff(rising, prepend=rising[:1]) > margins[order])
    weights[order] = (np.bincount(groups, rising) / np.bincount(groups))[groups]


def lars_path(
    relevance: np.ndarray, columns: np.ndarray, redundancy: Redundancy, stop: Stop
) -> Solution:
    """Follow the path for features sorted by falling relevance, which are these columns of X."""
    margins = rounding(relevance, relevance[0])
    limits = {
        "ridge": RIDGE,
        "least_rate": LEAST_RATE,
        "least_weight": SHARED_ROUNDING * relevance[0],
        "own_rounding": OWN_ROUNDING,
    }
    lars = Knot(relevance, columns, margins, redundancy, limits)
    floor = max(stop.least_penalty, LEAST_PENALTY * lars.penalty, LEAST_RELEVANCE)
    if lars.penalty <= floor:
        end = np.array([max(lars.penalty, stop.least_penalty)])
        path = LassoPath(end, np.zeros(0, int), np.zeros((1, 0)))
        return Solution(path, np.array([-1]), False)
    penalties, knots, shuts_out = [lars.penalty], [np.zeros(0)], False
    last_entrants = [lars.enter(np.flatnonzero(relevance + margins >= lars.penalty).tolist())]
    # Real paths have under three knots for each feature; this many mean a cycle.
    for _ in range(1000 + 50 * int(min(stop.most_features, len(relevance)))):
        lars.drop_idle()
        to_drop, to_floor = lars.next_drop(), lars.penalty - floor
        step, tied = lars.next_entry(min(to_drop, to_floor))
        if step > 0:
            if shuts_out:  # stop well before any weight is gone
                step = min(step, to_drop / 2)
            has_dropped = lars.advance(step)
            has_ended = step == to_floor or lars.penalty <= floor
            penalties.append(floor if has_ended else lars.penalty)
            knots.append(lars.coef)
            last_entrants.append(-1)
            if has_ended or shuts_out:
                break
            if has_dropped or not tied:  # a drop goes before an entry that is tied with it
                continue
        if len(lars.active) < stop.most_features:
            last_entrants[-1] = max(last_entrants[-1], lars.enter(tied))
        elif lars.coef[lars.active].min() > LEAST_WEIGHT:
            break
        else:
            lars.shut_out(tied)
            shuts_out = True
    else:
        raise RuntimeError("the LARS path does not end; ask for fewer features or a larger penalty")
    coef = np.zeros((len(knots), len(lars.entered)))
    for row, weights in zip(coef, knots, strict=True):
        row[: len(weights)] = weights
    _level_tied_weights(coef[-1], margins[lars.entered])
    path = LassoPath(np.array(penalties), columns[lars.entered], coef)
    return Solution(path, np.array(last_entrants), shuts_out)


def back_to_enough(path: LassoPath, stop: Stop) -> LassoPath:
    """If a path had enough features, lost one and found no other, end it half way to that drop."""
    positive = path.coef > LEAST_WEIGHT
    pieces = np.flatnonzero((positive[:-1] | positive[1:]).sum(axis=1) >= stop.most_features)
    is_at_penalty = stop.least_penalty > 0 and path.penalties[-1] <= stop.least_penalty
    if positive[-1].sum() >= stop.most_features or is_at_penalty or not len(pieces):
        return path
    penalties, coef = path.penalties[: pieces[-1] + 2].copy(), path.coef[: pieces[-1] + 2].copy()
    penalties[-1], coef[-1] = penalties[-2:].mean(), coef[-2:].mean(axis=0)
    entered = np.flatnonzero(coef.any(axis=0))[-1] + 1
    return LassoPath(penalties, path.features[:entered], coef[:, :entered])
