"""The state of LARS at a knot, and the search for the next.

A *feature* is an index into `relevance`, which falls, and an *entry* is an index into `entered`.
Steps are measured by how far the penalty falls. The constants here change the time, not the path.
"""

import numpy as np

from libc.math cimport INFINITY, fabs
from libc.stdint cimport uint8_t

from fasthsic._native.lars.rates cimport ActiveGram
from fasthsic._native.simd cimport dot

# The next entry is first sought within this many recent steps, or this share of the penalty.
cdef double HORIZON_STEPS = 2
cdef double LEAST_HORIZON = 0.02
# A bound is tightened to this share of the penalty below it, so that it lasts for some steps.
CLEARANCE = 0.5

cdef enum:
    # One of this many lowest bounds is usually the next to enter, and its step rules out others.
    FRONT_RUNNERS = 3
    # Watched features are added by this many and a half, so a wide horizon does not take in all.
    LEAST_NEWLY_WATCHED = 64

cdef struct Limits:
    double ridge  # is added to the diagonal of Q
    double least_rate  # a weight that grows more slowly is idle
    double least_weight  # a falling weight under this is 0
    double own_rounding  # of an entry of Q, as a share of it


cdef class Knot:
    """Of some features, which are these `columns` of X, and whose scores have this `rounding`.

    `redundancy` is a `Redundancy`, and `limits` a dict with the fields of Limits.
    """

    cdef readonly double penalty
    cdef readonly list entered, active  # features, and entries
    cdef const double[::1] relevance, rounding
    cdef const Py_ssize_t[::1] columns
    cdef object redundancy
    cdef const double[:, ::1] known  # the redundancy's
    cdef Py_ssize_t tiers
    cdef Limits limits
    cdef ActiveGram gram
    cdef double[::1] weights, rates  # of the entries
    # For the first `watched` features: lower bounds on penalty - score, how fast they shrink, and
    # how far into its row `known` has more than zeros. The others' relevance is below the penalty.
    cdef Py_ssize_t watched
    cdef double[::1] gaps, closing
    cdef Py_ssize_t[::1] reached
    cdef uint8_t[::1] barred  # features that cannot enter
    cdef Py_ssize_t just_dropped  # one of them, or -1. Its score falls away, whatever rounding says
    cdef double stalled  # a score that nears the penalty more slowly is a copy of active ones
    cdef double pace  # the length of recent steps
    # While the next entry is sought: some features, and lower bounds on their steps to a tie.
    cdef Py_ssize_t[::1] contenders
    cdef double[::1] bounds  # by feature

    def __init__(self, relevance, columns, rounding, redundancy, Limits limits):
        cdef Py_ssize_t count = len(relevance)
        self.relevance, self.columns, self.rounding = relevance, columns, rounding
        self.redundancy, self.known = redundancy, redundancy.known
        self.tiers, self.limits, self.gram = len(redundancy.depth), limits, ActiveGram()
        self.penalty, self.entered, self.active, self.just_dropped = relevance[0], [], [], -1
        self.weights, self.rates, self.gaps, self.bounds = np.zeros((4, count))
        self.reached, self.contenders = np.zeros((2, count), np.intp)
        self.closing, self.barred = np.ones(count), np.zeros(count, np.uint8)

    @property
    def coef(self):
        """A copy of the entries' weights."""
        return np.array(self.weights[:len(self.entered)])

    def enter(self, list tied):
        """Make active the earliest column of some features, and return that column."""
        cdef Py_ssize_t feature = tied[0], other
        for other in tied:
            if self.columns[other] < self.columns[feature]:
                feature = other
        if feature not in self.entered:
            own = self.redundancy.add_entered(feature)
            self.known = self.redundancy.known
            self.gram.add(&self.known[feature, 0], own + self.limits.ridge)
            self.entered.append(feature)
        self.active.append(self.entered.index(feature))
        self.shut_out([feature])
        self.release()
        self.aim()
        return self.columns[feature]

    def shut_out(self, list features):
        cdef Py_ssize_t feature
        for feature in features:
            self.barred[feature], self.closing[feature] = True, 0

    cdef Py_ssize_t last_idle(self) except -2:
        """The place in `active` of the latest column that has no weight and gains none, or -1."""
        cdef Py_ssize_t found = -1, latest = -1, place, entry, column
        for place, entry in enumerate(self.active):
            if self.weights[entry] == 0 and self.rates[entry] <= self.limits.least_rate:
                column = self.columns[<Py_ssize_t>self.entered[entry]]
                if column > latest:
                    found, latest = place, column
        return found

    def drop_idle(self):
        """Drop features that have no weight and gain none, the latest column first."""
        cdef Py_ssize_t place, entry
        while (place := self.last_idle()) >= 0:
            self.release()
            entry, self.gram.factored = self.active.pop(place), place
            self.rates[entry], self.just_dropped = 0, self.entered[entry]
            self.aim()

    cdef inline double times_known(self, Py_ssize_t feature, const double* values) noexcept:
        return dot(&self.known[feature, 0], values, self.reached[feature])

    cdef void release(self) noexcept:
        """Let the feature that was dropped last enter again, now that the rates are to change."""
        cdef Py_ssize_t feature = self.just_dropped
        if feature >= 0:
            self.barred[feature], self.just_dropped = False, -1
            self.gaps[feature] = (self.penalty - self.relevance[feature]
                                  + self.times_known(feature, &self.weights[0]))

    cdef int aim(self) except -1:
        """Set the rates at which all active scores fall with the penalty."""
        cdef Py_ssize_t k
        self.gram.solve(self.active, self.rates)
        self.stalled = 0
        for k in range(len(self.entered)):
            self.stalled += self.limits.own_rounding * fabs(self.rates[k])
        for k in range(self.watched):
            self.closing[k] = 0 if self.barred[k] else 1 - self.times_known(k, &self.rates[0])
        return 0

    def advance(self, double step):
        """Lower the penalty, and return whether a weight has fallen to 0."""
        cdef bint has_dropped = False
        cdef Py_ssize_t k
        for k in range(len(self.entered)):
            self.weights[k] += step * self.rates[k]
            if self.weights[k] <= self.limits.least_weight and self.rates[k] < 0:
                self.weights[k], has_dropped = 0, True
        for k in range(self.watched):
            self.gaps[k] -= step * self.closing[k]
        self.penalty -= step
        self.pace = min((self.pace + step) / 2, self.penalty / 10)
        return has_dropped

    def next_drop(self):
        """The step at which a weight reaches 0."""
        cdef double step = INFINITY
        cdef Py_ssize_t k
        for k in range(len(self.entered)):
            if self.rates[k] < 0:
                step = min(step, self.weights[k] / -self.rates[k])
        return step

    def next_entry(self, double longest):
        """The step to the next entry and the features tied for it, or `longest` and none.

        Only the bounds that reach the penalty within a short horizon are tightened, and the
        horizon widens until some feature really does.
        """
        cdef double horizon = max(HORIZON_STEPS * self.pace, LEAST_HORIZON * self.penalty)
        while True:
            horizon = self.watch_until(min(horizon, longest))
            step, tied = self.first_within(horizon) if horizon > 0 else (0.0, [])
            if tied or horizon == longest:
                return step, tied
            horizon = max(2 * horizon, LEAST_HORIZON * self.penalty)

    cdef double watch_until(self, double horizon) except? -1:
        """Watch more features; return the horizon, shortened if it would take in too many."""
        cdef Py_ssize_t before = self.watched, k
        cdef double gap
        for k in range(before, self.relevance.shape[0]):
            gap = self.penalty - self.relevance[k]
            if gap - self.rounding[k] > horizon:
                break
            if k == before + LEAST_NEWLY_WATCHED + before // 2:
                horizon = max(0.0, gap - self.rounding[k])
                break
            self.gaps[k], self.watched = gap, k + 1
        if self.watched > before:
            self.redundancy.reach(self.watched)
        return horizon

    cdef Py_ssize_t keep_within(self, Py_ssize_t start, Py_ssize_t stop, double step) noexcept:
        """Close up those of contenders[start:stop] that may tie within a step; return their end."""
        cdef Py_ssize_t k
        for k in range(start, stop):
            if self.bounds[self.contenders[k]] <= step:
                self.contenders[start], start = self.contenders[k], start + 1
        return start

    cdef tuple first_within(self, double horizon):
        cdef Py_ssize_t count = 0, done = 0, batch = FRONT_RUNNERS, tier, stop, k
        cdef double step = INFINITY
        for k in range(self.watched):
            if (self.gaps[k] - self.rounding[k] <= horizon * self.closing[k]
                    and self.closing[k] > self.stalled):
                self.contenders[count], count = k, count + 1
                self.bounds[k] = (self.gaps[k] - self.rounding[k]) / self.closing[k]
        if not count:
            return horizon, []
        for tier in range(self.tiers - 1):
            self.tighten(0, count, tier, horizon)
        count = self.keep_within(0, count, horizon)
        # The last tier is the dearest, so the likeliest go first and rule out the others.
        if count > batch:
            features = np.asarray(self.contenders)[:count]
            features[:] = features[np.asarray(self.bounds)[features].argsort(kind="stable")]
        while done < count:
            stop = min(done + batch, count)
            step = min(step, self.tighten(done, stop, self.tiers - 1, min(step, horizon)))
            done, count, batch = stop, self.keep_within(stop, count, min(step, horizon)), 16 * batch
        if step > horizon:
            return horizon, []
        return step, [self.contenders[k] for k in range(self.keep_within(0, count, step))]

    cdef double tighten(self, Py_ssize_t start, Py_ssize_t stop, Py_ssize_t tier,
                        double horizon) except? -1:
        """Complete one tier of contenders[start:stop], or take their bounds well past the horizon.

        Returns a lower bound on the step at which any meets the penalty. That is 0 if one is tied
        already, since it enters at this knot and makes none of its own.
        """
        cdef Py_ssize_t entries = len(self.entered), feature, length, i, k
        cdef double step = INFINITY, clear = <double>CLEARANCE * (self.penalty - horizon)
        features = np.empty(stop - start, np.intp)
        numbers = np.empty(entries + stop - start)
        cdef Py_ssize_t[::1] chosen = features
        cdef double[::1] weights_and_needs = numbers
        for k in range(entries):
            weights_and_needs[k] = self.weights[k] + horizon * self.rates[k]
        for i in range(stop - start):
            chosen[i] = feature = self.contenders[start + i]
            weights_and_needs[entries + i] = (horizon * self.closing[feature] - self.gaps[feature]
                                              + clear)
        cdef const double[:, ::1] gains = self.redundancy.tighten(features, tier, numbers[:entries],
                                                                  numbers[entries:])
        for i in range(stop - start):
            feature, length = chosen[i], entries
            while length > self.reached[feature] and gains[i, length - 1] == 0:
                length -= 1
            self.reached[feature], self.bounds[feature] = length, INFINITY
            self.gaps[feature] += dot(&gains[i, 0], &self.weights[0], length)
            self.closing[feature] -= dot(&gains[i, 0], &self.rates[0], length)
            if self.closing[feature] > self.stalled:
                self.bounds[feature] = ((self.gaps[feature] - self.rounding[feature])
                                        / self.closing[feature])
                step = min(step, self.gaps[feature] / self.closing[feature]
                           if self.bounds[feature] > 0 else 0.0)
        return step
