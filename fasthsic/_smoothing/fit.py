"""Ridge regression on some terms and on the groups of one partition of the rows.

It minimises |y - B'w - G'u|^2 + w'Pw + p |u|^2, for the design B and the groups' indicators G. The
groups are absorbed, as fixed effects are: they leave W = I - G'(GG' + p)^-1 G of anything, so that
(BWB' + P) w = BWy. A row's leverage is its entry on the diagonal of the hat matrix.
"""

from collections.abc import Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np

from fasthsic._native.smoothing.designs import Design
from fasthsic._smoothing.groups import Groups
from fasthsic._smoothing.ridge import JITTER, LEAST_LOSS, Ridge, likeliest
from fasthsic._smoothing.terms import Term, penalty_of
from fasthsic._system.memory import require_memory

MATRICES = 5  # as large as the normal equations, at a fit's peak
ROWS_PER_CHOICE = 8  # with more functions chosen, too little would be left of the rows
# Leverages are taken as equal where they are small, which saves as much time as the fit takes.
ROWS_FOR_EVEN_LEVERAGE = 16  # per function


class Candidates(NamedTuple):
    """Functions for forward selection: each must lower some loss by `least_gain` noise variances.

    A few outliers or rare events gain more than normal noise does. As in Bernstein's bound, a
    function that has c rows to itself counts for 1 - `least_rows` / c of its gain.
    """

    term: Term  # of lines or of indicators
    least_gain: float
    least_rows: float = 0.0


class Fit:
    """The regression of `targets` (count, n) on groups, on terms, and on the best candidates.

    The penalties of the `smooth` terms are multiplied by the likeliest of `strengths`. Those of the
    `rough` terms and of the candidates are numbers, and stay as they are.

    Attributes
    ----------
    left : the residuals of `targets`.
    groups : the partition.
    chosen : the candidates' term with just the functions that were kept, or nothing if none was.
    strength : the multiplier that was chosen.
    """

    def __init__(
        self,
        targets: np.ndarray,
        groups: Groups,
        smooth: Sequence[Term],
        strengths: Sequence[float],
        rough: Sequence[Term] = (),
        candidates: Candidates | None = None,
    ) -> None:
        self._n, self.groups, self.strength = targets.shape[1], groups, strengths[0]
        rough = sorted((term for term in rough if term.size), key=lambda term: term.form)
        self.chosen = [candidates.term] if candidates and candidates.term.size else []
        first = sum(term.size for term in rough)
        self._smooth = part = slice(first, first + sum(term.size for term in smooth))
        self._use(rough, smooth)
        centred, self._penalty = groups.centre(targets), penalty_of(smooth)
        cross, normal, self._offsets = self._normal_equations(centred)
        np.einsum("ii->i", normal)[:] += self._fixed
        if len(strengths) > 1 or self.chosen:
            whole = Equations(normal, cross, np.einsum("ij,ij->i", centred, targets))
            rest = whole.after(first)
            if candidates and self.chosen:
                best = _select_forward(rest, self.strength * self._penalty, self._n, candidates)
                kept = np.append(np.arange(part.stop), part.stop + best)
                rest, (normal, cross, _) = rest.among(kept[first:] - first), whole.among(kept)
                self._offsets = self._offsets.take(kept, 1)
                self.chosen = [candidates.term.take(best)] if len(best) else []
                self._use(rough, smooth)
            if len(strengths) > 1:
                tuned = penalty_of(smooth, len(rest.normal))
                found = likeliest(rest.normal, tuned, rest.cross, rest.totals, self._n, strengths)
                self.strength = found.strengths.min()
        normal[part, part] += self.strength * self._penalty
        self._ridge = Ridge(normal)
        self._weights = self._ridge.weights(cross)
        self.left = groups.centre(targets - self._design.predict(self._weights))

    def _use(self, rough: Sequence[Term], smooth: Sequence[Term]) -> None:
        """Make the design, and the diagonal of the penalties that are not tuned."""
        terms = [*rough, *smooth, *self.chosen]
        self._design = Design(terms, self._n)
        size = self._design.size
        require_memory(8.0 * size * (MATRICES * size + 3 * len(self.groups)), "the regression")
        penalties = [0 if term in smooth else term.penalty for term in terms]
        self._fixed = np.repeat(np.array(penalties, float), [term.size for term in terms])

    def _normal_equations(self, centred: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """yWB', the upper triangle of BWB', and each function's fitted mean in each group."""
        design, groups = self._design, self.groups
        if len(groups) == 1:
            cross, gram = design.products(
                np.concatenate([centred, np.ones((1, self._n))]), with_gram=True
            )
            cross, sums = cross[:-1], cross[-1:]
        else:
            cross, gram = design.products(centred, with_gram=True)
            sums = design.group_sums(groups.codes, len(groups))
        # Centring cancels digits, so its errors are on the scale of the diagonal before it.
        gram.ravel()[:: design.size + 1] *= 1 + JITTER
        means = sums * groups.shares[:, None]
        gram -= sums.T @ means
        return cross, gram, means

    def residuals(self, values: np.ndarray) -> np.ndarray:
        """What the same regression leaves of each row of other values."""
        cross = self._design.products(self.groups.centre(values))[0]
        return self.groups.centre(values - self._design.predict(self._ridge.weights(cross)))

    def smooth_part(self) -> np.ndarray:
        """The part of each target's fit that is the smooth terms'."""
        weights = np.zeros_like(self._weights)
        weights[:, self._smooth] = self._weights[:, self._smooth]
        return self._design.predict(weights)

    def chosen_part(self) -> np.ndarray:
        """The part of each target's fit that is the chosen terms', of which there must be some."""
        weights = np.ascontiguousarray(self._weights[:, self._smooth.stop :])
        return Design(self.chosen, self._n).predict(weights)

    @cached_property
    def leverage(self) -> np.ndarray:
        """(n,): the weight of each row in its own fitted value."""
        groups, whitening, n = self.groups, self._ridge.whitening(), self._n
        own = groups.shares.take(groups.codes)
        offsets = -self._offsets @ whitening.T
        if n < ROWS_FOR_EVEN_LEVERAGE * len(whitening):
            return own + self._design.squared_norms(whitening, groups.codes, offsets)
        # The trace of (BWB' + P)^-1 BWWB', spread over what the groups leave.
        smooth = whitening[:, self._smooth]
        trace = len(whitening) - self.strength * np.vdot(smooth @ self._penalty, smooth)
        trace -= np.einsum("ij,ij->j", whitening, whitening) @ self._fixed
        trace -= groups.penalty * np.vdot(offsets, offsets)
        return own + (1 - own) * (trace / (n - own.sum()))


class AugmentedFit:
    """A fit with a few more `functions` N (count, n), each with the penalty p.

    If S makes the fit's residuals, S - SN'(NSN' + p)^-1 NS makes these (Frisch, Waugh and Lovell).
    """

    def __init__(self, fit: Fit, functions: np.ndarray, penalty: float) -> None:
        self._fit, self._functions, left = fit, functions, fit.residuals(functions)
        rounding = JITTER * np.einsum("ij,ij->i", functions, functions)
        self._ridge = Ridge(left @ functions.T, np.diag(penalty + rounding))
        self._directions = self._ridge.whitening() @ left
        self.left = self._further(fit.left)
        self.leverage = fit.leverage + np.square(self._directions).sum(axis=0)

    def _further(self, left: np.ndarray) -> np.ndarray:
        return left - self._ridge.whiten(left @ self._functions.T) @ self._directions

    def residuals(self, values: np.ndarray) -> np.ndarray:
        return self._further(self._fit.residuals(values))


class Equations(NamedTuple):
    """The normal equations of some targets, with any penalties."""

    normal: np.ndarray  # (size, size), read from its upper triangle
    cross: np.ndarray  # (targets, size)
    totals: np.ndarray  # (targets,): the sums of squares

    def among(self, kept: np.ndarray) -> "Equations":
        return Equations(self.normal[np.ix_(kept, kept)], self.cross[:, kept], self.totals)

    def after(self, count: int, penalty: np.ndarray | float = 0.0) -> "Equations":
        """Those of the other functions, once the first so many are fitted with more penalty."""
        if not count:
            return self
        normal, cross, ridge = self.normal, self.cross, Ridge(self.normal[:count, :count], penalty)
        known, explained = ridge.whiten(normal[:count, count:].T), ridge.whiten(cross[:, :count])
        rest = normal[count:, count:] - known @ known.T
        # The subtraction cancels digits, so its errors are on the scale of the diagonal before it.
        np.einsum("ii->i", rest)[:] += JITTER * normal.diagonal()[count:]
        losses = self.totals - np.einsum("ij,ij->i", explained, explained)
        losses = np.maximum(losses, LEAST_LOSS * self.totals)
        return Equations(rest, cross[:, count:] - explained @ known.T, losses)


def _select_forward(
    equations: Equations, penalty: np.ndarray, n: int, candidates: Candidates
) -> np.ndarray:
    """The indices of the chosen among the functions after the smooth ones, which have this penalty.

    With c a function's product with the residual and s its square, both after those chosen so far,
    it lowers the loss by c^2 / s.
    """
    among, cross, losses = equations.after(len(penalty), penalty)
    among = np.triu(among) + np.triu(among, 1).T
    least_losses = LEAST_LOSS * equations.totals + 1e-100
    chosen: set[int] = set()
    # The slack lets order, not rounding, choose among functions that span the same.
    priority = n * (1 - 1e-5 * np.arange(len(among)))
    while len(chosen) < n // ROWS_PER_CHOICE:
        squares = np.maximum(among.diagonal(), candidates.term.penalty)
        gains = (cross**2 / np.maximum(losses, least_losses)[:, None]).max(axis=0) / squares
        gains[n * gains * (1 - candidates.least_rows / squares) < candidates.least_gain] = 0
        best = int((gains * priority).argmax())
        if not gains[best]:
            break
        column, moved = among[best] / squares[best], cross[:, best].copy()
        losses -= moved**2 / squares[best]
        cross -= moved[:, None] * column
        among -= among[best][:, None] * column
        chosen.add(best)
    return np.array(sorted(chosen), np.intp)
