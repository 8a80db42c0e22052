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
from scipy.linalg.lapack import dgesv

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

# The remaining constants change the time, and not the path.
# The next entry is first sought within this many recent steps, or this share of the penalty.
HORIZON_STEPS = 2.0
LEAST_HORIZON = 0.02
# One of this many lowest bounds is usually the next to enter, and its step rules out the others.
FRONT_RUNNERS = 4
# A bound is tightened to this share of the penalty below it, so that it lasts for some steps.
CLEARANCE = 0.4
# Watched features are added by this many and a half, so a wide horizon does not take in all.
LEAST_NEWLY_WATCHED = 64

NONE = np.zeros(0, np.intp)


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


class _Lars:
    """The state at a knot. Steps are measured by how far the penalty falls.

    A feature is an index into `relevance`, and an entry is an index into `entered`.
    """

    def __init__(self, relevance: np.ndarray, columns: np.ndarray, redundancy: Redundancy) -> None:
        self.relevance, self.columns, self.redundancy = relevance, columns, redundancy
        self.penalty = float(relevance[0])
        self.rounding = rounding(relevance, self.penalty)
        self.spent_weight = SHARED_ROUNDING * self.penalty  # a falling weight under this is 0
        self.negated_best_scores = -(relevance + self.rounding)  # rising, for searchsorted
        self.entered: list[int] = []  # features
        self.active: list[int] = []  # entries
        self.gram = np.zeros((32, 32))  # Q among the entered; it doubles when full
        self.motion = np.zeros((0, 2))  # their weights, and how fast those grow
        # For the first `watched` features, lower bounds on penalty - score, and how fast they
        # shrink. The relevance of the others is itself below the penalty.
        self.watched = 0
        self.gaps, self.closing = np.zeros(len(relevance)), np.ones(len(relevance))
        self.barred: list[int] = []  # features that cannot enter
        # One of them. Its score falls away from the penalty, whatever rounding says.
        self.just_dropped: int | None = None
        # A score that nears the penalty more slowly is a copy of active ones, but for rounding.
        self.stalled = 0.0
        self.pace = 0.0  # the length of recent steps

    def enter(self, tied: np.ndarray) -> int:
        """Make active the earliest column of some features, and return that column."""
        feature = int(tied[self.columns[tied].argmin()] if len(tied) > 1 else tied[0])
        if feature not in self.entered:
            entry, known = len(self.entered), self.redundancy.known
            if entry == len(self.gram):
                self.gram = np.pad(self.gram, (0, entry))
            self.gram[entry, :entry] = self.gram[:entry, entry] = known[feature, :entry]
            self.gram[entry, entry] = self.redundancy.add_entered(feature) + RIDGE
            self.entered.append(feature)
            self.motion = np.concatenate([self.motion, [[0.0, 0.0]]])
        self.active.append(self.entered.index(feature))
        self.barred.append(feature)
        self._release()
        self._aim()
        return int(self.columns[feature])

    def shut_out(self, features: np.ndarray) -> None:
        self.barred += features.tolist()
        self.closing[features] = 0

    def drop_idle(self) -> None:
        """Drop features that have no weight and gain none, the latest column first."""
        while idle := [
            entry
            for entry in (self.motion[:, 0] == 0).nonzero()[0].tolist()
            if self.motion[entry, 1] <= LEAST_RATE and entry in self.active
        ]:
            entry = max(idle, key=lambda entry: self.columns[self.entered[entry]])
            self._release()
            self.motion[entry], self.just_dropped = 0, self.entered[entry]
            self.active.remove(entry)
            self._aim()

    def _release(self) -> None:
        """Let the feature that was dropped last enter again, now that the rates are to change."""
        if (feature := self.just_dropped) is not None:
            self.barred.remove(feature)
            explained = self.redundancy.known[feature, : len(self.entered)] @ self.motion[:, 0]
            self.gaps[feature] = self.penalty - self.relevance[feature] + explained
            self.just_dropped = None

    def _aim(self) -> None:
        """Set the rates at which all active scores fall with the penalty."""
        active = np.array(self.active)
        gram = self.gram.take(active, axis=0).take(active, axis=1)
        *_, rates, info = dgesv(gram.T, np.ones(len(active)), 1, 1)
        if info:
            raise np.linalg.LinAlgError(
                f"the kernels of {len(active)} selected features are linearly dependent (LAPACK's "
                f"dgesv gave info = {info}); ask for fewer features or a larger penalty"
            )
        self.motion[active, 1] = rates
        self.stalled = OWN_ROUNDING * sum(map(abs, rates.tolist()))
        known = self.redundancy.known[: self.watched, : len(self.entered)]
        np.subtract(1, known @ self.motion[:, 1].copy(), out=self.closing[: self.watched])
        self.closing[self.barred] = 0

    def advance(self, step: float) -> bool:
        """Lower the penalty, and return whether a weight has fallen to 0."""
        weights, rates = self.motion[:, 0], self.motion[:, 1]
        weights += step * rates
        spent = ((weights <= self.spent_weight) & (rates < 0)).nonzero()[0]
        weights[spent] = 0
        self.gaps[: self.watched] -= step * self.closing[: self.watched]
        self.penalty -= step
        self.pace = min((self.pace + step) / 2, self.penalty / 10)
        return len(spent) > 0

    def next_drop(self) -> float:
        """The step at which a weight reaches 0."""
        falling = (self.motion[:, 1] < 0).nonzero()[0]
        if not len(falling):
            return np.inf
        return float((self.motion[falling, 0] / -self.motion[falling, 1]).min())

    def next_entry(self, longest: float) -> tuple[float, np.ndarray]:
        """The step to the next entry and the features tied for it, or `longest` and none.

        Only the bounds that reach the penalty within a short horizon are tightened, and the
        horizon widens until some feature really does.
        """
        horizon = max(HORIZON_STEPS * self.pace, LEAST_HORIZON * self.penalty)
        while True:
            horizon = self._watch_until(min(horizon, longest))
            step, tied = self._first_within(horizon) if horizon > 0 else (0.0, NONE)
            if len(tied) or horizon == longest:
                return step, tied
            horizon = max(2 * horizon, LEAST_HORIZON * self.penalty)

    def _watch_until(self, horizon: float) -> float:
        """Watch more features; return the horizon, shortened if it would take in too many."""
        wanted = int(self.negated_best_scores.searchsorted(horizon - self.penalty, side="right"))
        if wanted > self.watched:
            most = self.watched + LEAST_NEWLY_WATCHED + self.watched // 2
            more = slice(self.watched, min(wanted, most))
            self.gaps[more] = self.penalty - self.relevance[more]
            self.watched = more.stop
            self.redundancy.reach(more.stop)
        if wanted > self.watched:
            return max(0.0, min(horizon, self.penalty + self.negated_best_scores[self.watched]))
        return horizon

    def _first_within(self, horizon: float) -> tuple[float, np.ndarray]:
        watched = slice(self.watched)
        gaps, closing = self.gaps[watched] - self.rounding[watched], self.closing[watched]
        contenders = ((gaps <= horizon * closing) & (closing > self.stalled)).nonzero()[0]
        if not len(contenders):
            return horizon, NONE
        last_tier = len(self.redundancy.depth) - 1
        bounds = gaps[:0] if last_tier else gaps[contenders] / closing[contenders]
        for tier in range(last_tier):
            bounds = self._tighten(contenders, tier, horizon)[0]
        # The last tier is the dearest, so the likeliest go first and rule out the others.
        order, batch = (bounds <= horizon).nonzero()[0], FRONT_RUNNERS
        if len(order) > batch:
            order = order[bounds[order].argsort(kind="stable")]
        step = np.inf
        while len(order):
            likeliest, order = order[:batch], order[batch:]
            ties, entries = self._tighten(contenders[likeliest], last_tier, min(step, horizon))
            bounds[likeliest] = ties
            # A feature that is tied already enters at this knot, and makes none of its own.
            step = min(step, *entries.tolist()) if min(ties.tolist()) > 0 else 0.0
            if len(order):
                order, batch = order[bounds[order] <= min(step, horizon)], 16 * batch
        return (step, contenders[bounds <= step]) if step <= horizon else (horizon, NONE)

    def _tighten(
        self, features: np.ndarray, tier: int, horizon: float
    ) -> tuple[np.ndarray, np.ndarray]:
        """Lower bounds on the steps until scores are tied with the penalty, and until they meet it.

        They are complete in this tier, or well past the horizon.
        """
        gaps, closing = self.gaps[features], self.closing[features]
        needs = horizon * closing - gaps + CLEARANCE * (self.penalty - horizon)
        weights = self.motion[:, 0] + horizon * self.motion[:, 1]
        gains = self.redundancy.tighten(features, tier, weights, needs).dot(self.motion)
        gaps += gains[:, 0]
        closing -= gains[:, 1]
        self.gaps[features], self.closing[features] = gaps, closing
        stalled = closing <= self.stalled
        gaps[stalled], closing[stalled] = np.inf, 1
        return (gaps - self.rounding[features]) / closing, gaps / closing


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
    lars = _Lars(relevance, columns, redundancy)
    floor = max(stop.least_penalty, LEAST_PENALTY * lars.penalty, LEAST_RELEVANCE)
    if lars.penalty <= floor:
        end = np.array([max(lars.penalty, stop.least_penalty)])
        path = LassoPath(end, np.zeros(0, int), np.zeros((1, 0)))
        return Solution(path, np.array([-1]), False)
    penalties, knots, shuts_out = [lars.penalty], [np.zeros(0)], False
    last_entrants = [lars.enter((relevance + lars.rounding >= lars.penalty).nonzero()[0])]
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
            knots.append(lars.motion[:, 0].copy())
            last_entrants.append(-1)
            if has_ended or shuts_out:
                break
            if has_dropped or not len(tied):  # a drop goes before an entry that is tied with it
                continue
        if len(lars.active) < stop.most_features:
            last_entrants[-1] = max(last_entrants[-1], lars.enter(tied))
        elif lars.motion[lars.active, 0].min() > LEAST_WEIGHT:
            break
        else:
            lars.shut_out(tied)
            shuts_out = True
    else:
        raise RuntimeError("the LARS path does not end; ask for fewer features or a larger penalty")
    coef = np.zeros((len(knots), len(lars.entered)))
    for row, weights in zip(coef, knots, strict=True):
        row[: len(weights)] = weights
    _level_tied_weights(coef[-1], lars.rounding[lars.entered])
    path = LassoPath(np.array(penalties), columns[lars.entered], coef)
    return Solution(path, np.array(last_entrants), shuts_out)
