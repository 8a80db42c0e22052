"""Non-negative LARS, which asks for only the redundancies that it cannot do without.

Feature k's score is c_k = r_k - sum_j a_j Q_kj. As Q >= 0 and a >= 0, any part of that sum gives an
upper bound on it. A feature whose bound does not reach the penalty before the next knot cannot
enter there, so the rest of its row of Q is left unknown, and the path is still exact.
"""

from dataclasses import dataclass
from typing import Protocol

import numpy as np

# A score that nears the penalty more slowly than this is a copy of the active features'.
STALLED = 1e-7
# Above the error in Q, so that near-duplicates keep the active block positive definite.
RIDGE = 1e-8
# The path ends at this share of its first penalty; below it, errors in the relevance would enter.
LEAST_PENALTY = 4e-6
FRONT_RUNNERS = 6


class Redundancy(Protocol):
    """What is known of Q. Columns are slots: the features that have entered, in order."""

    known: np.ndarray  # (features, at least slots): lower bounds on Q
    depth: np.ndarray  # (tiers, features): how many slots have each tier in `known`

    def add_slot(self, feature: int) -> float:
        """Give a feature the next column, and return Q of it with itself."""

    def tighten(self, features: np.ndarray, tier: int | None) -> None:
        """Complete one tier of some rows, or all tiers."""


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


class _Lars:
    def __init__(self, relevance: np.ndarray, redundancy: Redundancy) -> None:
        self.relevance, self.redundancy = relevance, redundancy
        self.penalty = float(relevance[0])
        self.slots: list[int] = []
        self.active: list[int] = []  # slots
        self.barred = np.zeros(len(relevance), bool)
        self.gram = np.zeros((32, 32))
        self.motion = np.zeros((0, 2))  # the slots' weights, and their rates as the penalty falls
        self.watched = min(64, len(relevance))  # the rest have a relevance below the penalty

    def enter(self, feature: int) -> None:
        if feature not in self.slots:
            slot = len(self.slots)
            if slot == len(self.gram):
                self.gram = np.pad(self.gram, (0, slot))
            self.gram[slot, :slot] = self.gram[:slot, slot] = self.redundancy.known[feature, :slot]
            self.gram[slot, slot] = self.redundancy.add_slot(feature) + RIDGE
            self.slots.append(feature)
            self.motion = np.concatenate([self.motion, [[0.0, 0.0]]])
        self.active.append(self.slots.index(feature))
        self.barred[feature] = True

    def aim(self) -> None:
        """Set the rates at which all active scores fall with the penalty."""
        active = np.array(self.active)
        gram = self.gram.take(active, axis=0).take(active, axis=1)
        self.motion[active, 1] = np.linalg.solve(gram, np.ones(len(active)))

    def next_drop(self) -> tuple[float, int]:
        """How far the penalty falls before a weight reaches 0, and its slot."""
        falling = (self.motion[:, 1] < 0).nonzero()[0]
        if not len(falling):
            return np.inf, -1
        steps = self.motion[falling, 0] / -self.motion[falling, 1]
        return float(steps.min()), int(falling[steps.argmin()])

    def _steps_to_enter(self, features: slice | np.ndarray) -> np.ndarray:
        """Lower bounds on how far the penalty falls before each feature enters."""
        explained, slope = self.motion.T @ self.redundancy.known[features, : len(self.slots)].T
        gap = np.maximum(explained + (self.penalty - self.relevance[features]), 0)
        closing = 1 - slope
        return np.divide(gap, closing, out=np.full(len(gap), np.inf), where=closing > STALLED)

    def next_entry(self, longest: float) -> tuple[float, int]:
        """The step to the next entry and its feature, or `longest` and -1 if that comes first."""
        best, start = (longest, -1), 0
        while True:
            best = self._best_among(start, self.watched, best)
            start = self.watched
            if start == len(self.relevance) or self.relevance[start] <= self.penalty - best[0]:
                return best
            self.watched = min(start + 32 + start // 4, len(self.relevance))

    def _best_among(self, start: int, stop: int, best: tuple[float, int]) -> tuple[float, int]:
        steps = self._steps_to_enter(slice(start, stop))
        steps[self.barred[start:stop]] = np.inf
        if not start:  # the likeliest few give a step that rules out most of the others
            count = min(FRONT_RUNNERS, stop)
            likeliest = steps.argpartition(count - 1)[:count]
            likeliest = likeliest[steps[likeliest] < best[0]]
            best = min(best, self._settle(np.sort(likeliest), None, best[0])[1])
            steps[likeliest] = np.inf
        contenders = (steps <= best[0]).nonzero()[0] + start
        for tier in range(len(self.redundancy.depth)):
            contenders, nearest = self._settle(contenders, tier, best[0])
        return min(best, nearest)

    def _settle(
        self, features: np.ndarray, tier: int | None, longest: float
    ) -> tuple[np.ndarray, tuple[float, int]]:
        """Tighten the bounds; return the features that may still enter, and the nearest."""
        if not len(features):
            return features, (np.inf, -1)
        self.redundancy.tighten(features, tier)
        steps = self._steps_to_enter(features)
        nearest = steps.argmin()
        return features[steps <= longest], (float(steps[nearest]), int(features[nearest]))


def lars_path(
    relevance: np.ndarray, redundancy: Redundancy, most_features: float, least_penalty: float
) -> LassoPath:
    """Follow the path for features sorted by falling relevance.

    It stops at `least_penalty`, or at the knot where one more than `most_features` would enter.
    """
    lars = _Lars(relevance, redundancy)
    floor = max(least_penalty, LEAST_PENALTY * lars.penalty, 1e-14)
    if lars.penalty <= floor:
        return LassoPath(
            np.array([max(lars.penalty, least_penalty)]), np.zeros(0, int), np.zeros((1, 0))
        )
    penalties, knots = [lars.penalty], [np.zeros(0)]
    lars.enter(0)
    resting = -1  # a feature that has just left stays out for a step, whatever rounding says
    for _ in range(1000 + 50 * int(min(most_features, len(relevance)))):
        lars.aim()
        (drop_step, slot), to_floor = lars.next_drop(), lars.penalty - floor
        step, feature = lars.next_entry(min(drop_step, to_floor))
        lars.motion[:, 0] = np.maximum(lars.motion[:, 0] + step * lars.motion[:, 1], 0)
        lars.penalty = floor if step == to_floor else lars.penalty - step
        if resting >= 0:
            lars.barred[resting], resting = False, -1
        if feature < 0 and step == drop_step:
            lars.motion[slot], resting = 0, lars.slots[slot]
            lars.active.remove(slot)
        penalties.append(lars.penalty)
        knots.append(lars.motion[:, 0].copy())
        if step == to_floor or (feature >= 0 and len(lars.active) >= most_features):
            break
        if feature >= 0:
            lars.enter(feature)
    else:
        raise RuntimeError("the LARS path does not end; ask for fewer features or a larger penalty")
    coef = np.zeros((len(knots), len(lars.slots)))
    for row, weights in zip(coef, knots, strict=True):
        row[: len(weights)] = weights
    return LassoPath(np.array(penalties), np.array(lars.slots), coef)
