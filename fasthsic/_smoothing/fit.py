"""Ridge regression on some terms and on the groups of one partition of the rows.

The groups' weights are never solved for. With G their indicators and p their penalty, they leave
W = I - G'(GG' + p)^-1 G of anything, so the other terms have the normal equations BWB' + P.
"""

from collections.abc import Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np

from fasthsic._native.smoothing.designs import Design
from fasthsic._smoothing.groups import Groups
from fasthsic._smoothing.ridge import JITTER, LEAST_LOSS, Ridge, likeliest
from fasthsic._smoothing.terms import Term, flags, no_flags, penalty_of
from fasthsic._system.memory import require_memory

NODE_PENALTY = 1e-4  # next to none: a node has shown that it is needed
ROWS_PER_NODE = 8  # with more nodes, too little would be left of the rows
MATRICES = 5  # as large as the normal equations, at a fit's peak
# A few outliers or rare events would gain more than normal noise does. As in Bernstein's bound,
# a node of c rows counts for 1 - LEAST_NODE_ROWS / c of its gain, so that none is fitted alone.
LEAST_NODE_ROWS = 2.0
# Leverages are taken as equal where they are small, which saves as much time as the fit takes.
ROWS_FOR_EVEN_LEVERAGE = 16  # per function


class Fit:
    """The regression of `targets` (count, n) on groups, sparse and smooth terms, and tree nodes.

    The penalties of the `smooth` terms are multiplied by the likeliest of `strengths`. If there is
    a `least_gain`, only the nodes that lower some loss by so many noise variances are kept.

    Attributes
    ----------
    left : the residuals of `targets`.
    groups : the partition.
    nodes : the indicators that were kept, as for `terms.flags`.
    strength : the multiplier that was chosen.
    """

    def __init__(
        self,
        targets: np.ndarray,
        groups: Groups,
        smooth: Sequence[Term],
        strengths: Sequence[float],
        sparse: Sequence[Term] = (),
        nodes: np.ndarray | None = None,
        least_gain: float = 0.0,
    ) -> None:
        self._n, self.groups, self._terms = targets.shape[1], groups, [*sparse, *smooth]
        first = sum(term.size for term in sparse)
        self._smooth = part = slice(first, first + sum(term.size for term in smooth))
        self._use(no_flags(self._n) if nodes is None else nodes)
        centred = groups.centre(targets)
        cross, normal, self._offsets = self._normal_equations(centred)
        self._fixed = np.concatenate(
            [np.full(term.size, term.penalty) for term in sparse]
            + [np.zeros(part.stop - first), np.full(len(self.nodes), NODE_PENALTY)]
        )
        np.einsum("ii->i", normal)[:] += self._fixed
        self._penalty, self.strength = penalty_of(smooth), strengths[0]
        if len(strengths) > 1 or (least_gain and len(self.nodes)):
            totals = np.einsum("ij,ij->i", centred, targets)
            rest = Equations(normal, cross, totals).after(first)
            if least_gain and len(self.nodes):
                chosen = _choose(rest, strengths[0] * self._penalty, self._n, least_gain)
                kept = np.append(np.arange(part.stop), part.stop + chosen)
                rest = rest.among(kept[first:] - first)
                normal, cross, _ = Equations(normal, cross, totals).among(kept)
                self._offsets, self._fixed = self._offsets.take(kept, 1), self._fixed[kept]
                self._use(self.nodes[chosen])
            if len(strengths) > 1:
                tuned = penalty_of(smooth, len(rest.normal))
                found = likeliest(rest.normal, tuned, rest.cross, rest.totals, self._n, strengths)
                self.strength = found.strengths.min()
        normal[part, part] += self.strength * self._penalty
        self._ridge = Ridge(normal)
        self._weights = self._ridge.weights(cross)
        self.left = groups.centre(targets - self._design.predict(self._weights))

    def _use(self, nodes: np.ndarray) -> None:
        """Make the design with these nodes."""
        terms = [*self._terms, flags(nodes, NODE_PENALTY)] if len(nodes) else self._terms
        self.nodes, self._design = nodes, Design(terms, self._n)
        size = self._design.size
        require_memory(8.0 * size * (MATRICES * size + 3 * len(self.groups)), "the regression")

    def _normal_equations(self, centred: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """yWB', the upper triangle of BWB', and each function's fitted mean in each group."""
        design, groups = self._design, self.groups
        if len(groups) == 1:
            cross, gram = design.products(np.concatenate([centred, np.ones((1, self._n))]), True)
            cross, sums = cross[:-1], cross[-1:]
        else:
            cross, gram = design.products(centred, True)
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

    def steps(self) -> np.ndarray:
        """The part of each target's fit that is the nodes', of which there must be some."""
        weights = self._weights[:, -len(self.nodes) :].copy()
        return Design([flags(self.nodes, 0.0)], self._n).predict(weights)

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


def _choose(equations: Equations, penalty: np.ndarray, n: int, least_gain: float) -> np.ndarray:
    """Forward selection among the functions after the smooth ones, which have this penalty."""
    among, cross, losses = equations.after(len(penalty), penalty)
    among = np.triu(among) + np.triu(among, 1).T
    least_losses = LEAST_LOSS * equations.totals + 1e-100
    chosen: list[int] = []
    # The slack lets order, not rounding, choose among nodes that span the same.
    priority = n * (1 - 1e-5 * np.arange(len(among)))
    while len(chosen) < n // ROWS_PER_NODE:
        squares = np.maximum(among.diagonal(), NODE_PENALTY)
        gains = (cross**2 / np.maximum(losses, least_losses)[:, None]).max(axis=0) / squares
        gains *= n * gains * (1 - LEAST_NODE_ROWS / squares) >= least_gain
        best = int((gains * priority).argmax())
        if not gains[best]:
            break
        column, moved = among[best] / squares[best], cross[:, best].copy()
        losses -= moved**2 / squares[best]
        cross -= moved[:, None] * column
        among -= among[best][:, None] * column
        chosen.append(best)
    return np.array(sorted(chosen), np.intp)
