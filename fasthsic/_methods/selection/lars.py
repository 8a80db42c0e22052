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
FRONT_RUNNERS = 4
LEAST_HORIZON = 0.01  # of the penalty


class Redundancy(Protocol):
    """What is known of Q. Columns are slots: the features that have entered, in order."""

    known: np.ndarray  # (features, at least slots): lower bounds on Q
    depth: np.ndarray  # (tiers, features): how many slots have each tier in `known`

    def add_slot(self, feature: int) -> float:
        """Give a feature the next column, and return Q of it with itself."""

    def tighten(self, features: np.ndarray, tier: int) -> None:
        """Complete one tier of some rows."""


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
        self.negated_relevance = -relevance
        self.pace = 0.0  # the length of recent steps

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
        """The step to the next entry and its feature, or `longest` and -1 if that comes first.

        Only features whose bounds reach the penalty within a short horizon are tightened, and the
        horizon widens until one of them really does.
        """
        horizon, steps = max(self.pace, LEAST_HORIZON * self.penalty), np.zeros(0)
        while True:
            horizon = min(horizon, longest)
            watched = self.negated_relevance.searchsorted(horizon - self.penalty, side="right")
            if watched > len(steps):  # the others' relevance is itself below the penalty there
                more = slice(len(steps), watched)
                steps = np.append(steps, self._steps_to_enter(more))
                steps[more][self.barred[more]] = np.inf
            step, feature = self._first_within(steps, horizon)
            if feature >= 0:
                self.pace = 0.5 * min(self.pace, self.penalty / 10) + 0.5 * min(step, self.penalty / 10)
            if feature >= 0 or horizon == longest:
                return step, feature
            horizon *= 2

    def _first_within(self, steps: np.ndarray, horizon: float) -> tuple[float, int]:
        """Tighten `steps` until the least is exact or beyond the horizon."""
        contenders = (steps <= horizon).nonzero()[0]
        last_tier, best = len(self.redundancy.depth) - 1, (horizon, len(steps))
        for tier in range(last_tier):
            self._tighten(steps, contenders, tier)
            contenders = contenders[steps[contenders] <= horizon]
        # The last tier is the dearest, so the likeliest go first and rule out the others.
        contenders, batch = contenders[steps[contenders].argsort(kind="stable")], FRONT_RUNNERS
        while len(contenders):
            likeliest, contenders = contenders[:batch], contenders[batch:]
            self._tighten(steps, likeliest, last_tier)
            best = min(best, *zip(steps[likeliest].tolist(), likeliest.tolist(), strict=True))
            contenders, batch = contenders[steps[contenders] <= best[0]], 16 * batch
        return best if best[1] < len(steps) else (horizon, -1)

    def _tighten(self, steps: np.ndarray, features: np.ndarray, tier: int) -> None:
        if len(features):
            self.redundancy.tighten(features, tier)
            steps[features] = self._steps_to_enter(features)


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
