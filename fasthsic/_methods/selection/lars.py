"""Non-negative LARS, which asks for only the redundancies that it cannot do without.

Feature k's score is c_k = r_k - sum_j a_j Q_kj. As Q >= 0 and a >= 0, any part of that sum gives an
upper bound on it. A feature whose bound does not reach the penalty before the next knot cannot
enter there, so the rest of its row of Q is left unknown, and the path is still exact.
"""

from dataclasses import dataclass
from typing import Protocol

import numpy as np
from scipy.linalg.lapack import dgesv

# A score that nears the penalty more slowly than this is a copy of the active features'.
STALLED = 1e-7
# Above the error in Q, so that near-duplicates keep the active block positive definite.
RIDGE = 1e-8
# The path ends at this share of its first penalty; below it, errors in the relevance would enter.
LEAST_PENALTY = 4e-6
FRONT_RUNNERS = 4
LOOK_AHEAD = 2.0  # the horizon, in recent steps
LEAST_HORIZON = 0.02  # of the penalty
# A bound is tightened to this share of the penalty below it, so that it lasts for some steps.
CLEARANCE = 0.4


class Redundancy(Protocol):
    """What is known of Q. Columns are slots: the features that have entered, in order."""

    known: np.ndarray  # (features, at least slots): lower bounds on Q
    depth: np.ndarray  # (tiers, features): how many slots have each tier in `known`

    def reach(self, count: int) -> None:
        """Get ready for questions about the first `count` features."""

    def add_slot(self, feature: int) -> float:
        """Give a feature the next column, and return Q of it with itself."""

    def tighten(
        self, features: np.ndarray, tier: int, weights: np.ndarray, needs: np.ndarray
    ) -> np.ndarray:
        """Add one tier of more slots to some rows, until `weights` times the gain meets `needs`.

        Returns the gain, as (features, slots).
        """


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
    """The state at a knot. Steps are measured by how far the penalty falls."""

    def __init__(self, relevance: np.ndarray, redundancy: Redundancy) -> None:
        self.negated_relevance, self.redundancy = -relevance, redundancy
        self.penalty = float(relevance[0])
        self.slots: list[int] = []
        self.active: list[int] = []  # slots
        self.gram = np.zeros((32, 32))
        self.motion = np.zeros((0, 2))  # the slots' weights, and how fast they grow
        # For the first `watched` features, lower bounds on penalty - score, and how fast they
        # shrink. The relevance of the others is itself below the penalty.
        self.watched = 0
        self.gaps, self.closing = np.zeros(len(relevance)), np.ones(len(relevance))
        self.barred: list[int] = []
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
        self.barred.append(feature)

    def aim(self) -> None:
        """Set the rates at which all active scores fall with the penalty."""
        active = np.array(self.active)
        gram = self.gram.take(active, axis=0).take(active, axis=1)
        self.motion[active, 1] = dgesv(gram.T, np.ones(len(active)), 1, 1)[2]
        known = self.redundancy.known[: self.watched, : len(self.slots)]
        np.subtract(1, known @ self.motion[:, 1].copy(), out=self.closing[: self.watched])
        self.closing[self.barred] = 0

    def advance(self, step: float) -> None:
        self.motion[:, 0] = np.maximum(self.motion[:, 0] + step * self.motion[:, 1], 0)
        self.gaps[: self.watched] -= step * self.closing[: self.watched]
        self.penalty -= step
        self.pace = min((self.pace + step) / 2, self.penalty / 10)

    def gap(self, feature: int) -> float:
        explained = self.redundancy.known[feature, : len(self.slots)] @ self.motion[:, 0]
        return self.penalty + self.negated_relevance[feature] + explained

    def next_drop(self) -> tuple[float, int]:
        """The step at which a weight reaches 0, and its slot."""
        falling = (self.motion[:, 1] < 0).nonzero()[0]
        if not len(falling):
            return np.inf, -1
        steps = self.motion[falling, 0] / -self.motion[falling, 1]
        first = steps.argmin()
        return float(steps[first]), int(falling[first])

    def next_entry(self, longest: float) -> tuple[float, int]:
        """The step to the next entry and its feature, or `longest` and -1 if that comes first.

        Only the bounds that reach the penalty within a short horizon are tightened, and the
        horizon widens until some feature really does.
        """
        horizon = max(LOOK_AHEAD * self.pace, LEAST_HORIZON * self.penalty)
        while True:
            horizon = self._watch_until(min(horizon, longest))
            step, feature = self._first_within(horizon)
            if feature >= 0 or horizon == longest:
                return step, feature
            horizon = max(2 * horizon, LEAST_HORIZON * self.penalty)

    def _watch_until(self, horizon: float) -> float:
        """Watch more features; return the horizon, shortened if it would take in too many."""
        wanted = int(self.negated_relevance.searchsorted(horizon - self.penalty, side="right"))
        if wanted > self.watched:
            more = slice(self.watched, min(wanted, self.watched + 64 + self.watched // 2))
            self.gaps[more] = self.penalty + self.negated_relevance[more]
            self.watched = more.stop
            self.redundancy.reach(more.stop)
        if wanted > self.watched:
            return max(0.0, min(horizon, self.penalty + self.negated_relevance[self.watched]))
        return horizon

    def _first_within(self, horizon: float) -> tuple[float, int]:
        gaps, closing = self.gaps[: self.watched], self.closing[: self.watched]
        contenders = ((gaps <= horizon * closing) & (closing > STALLED)).nonzero()[0]
        last_tier, best = len(self.redundancy.depth) - 1, (horizon, self.watched)
        bounds = gaps[contenders] / closing[contenders] if not last_tier else gaps[:0]
        for tier in range(last_tier if len(contenders) else 0):
            bounds = self._tighten(contenders, tier, horizon)
        # The last tier is the dearest, so the likeliest go first and rule out the others.
        order, batch = (bounds <= horizon).nonzero()[0], FRONT_RUNNERS
        if len(order) > batch:
            order = order[bounds[order].argsort(kind="stable")]
        while len(order):
            likeliest, order = contenders[order[:batch]], order[batch:]
            steps = self._tighten(likeliest, last_tier, best[0])
            best = min(best, *zip(steps.tolist(), likeliest.tolist(), strict=True))
            if len(order):
                order, batch = order[bounds[order] <= best[0]], 16 * batch
        return best if best[1] < self.watched else (horizon, -1)

    def _tighten(self, features: np.ndarray, tier: int, horizon: float) -> np.ndarray:
        """Lower bounds on the steps to entry, complete in this tier or well past the horizon."""
        gaps, closing = self.gaps[features], self.closing[features]
        needs = horizon * closing - gaps + CLEARANCE * (self.penalty - horizon)
        weights = self.motion[:, 0] + horizon * self.motion[:, 1]
        gains = self.redundancy.tighten(features, tier, weights, needs).dot(self.motion)
        gaps += gains[:, 0]
        closing -= gains[:, 1]
        self.gaps[features], self.closing[features] = gaps, closing
        stalled = closing <= STALLED
        gaps[stalled], closing[stalled] = np.inf, 1
        return np.maximum(gaps / closing, 0)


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
        lars.advance(step)
        if resting >= 0:
            lars.barred.remove(resting)
            lars.gaps[resting], resting = lars.gap(resting), -1
        if feature < 0 and step == drop_step:
            lars.motion[slot], resting = 0, lars.slots[slot]
            lars.active.remove(slot)
        penalties.append(floor if step == to_floor else lars.penalty)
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
