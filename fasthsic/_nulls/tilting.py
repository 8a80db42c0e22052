"""The tail of a weighted sum of draws from some values, however skewed they or the weights are.

With K their cumulant function, Chernoff's bound on P(sum(w x) >= s) is the least, over the tilt t,
of exp(sum(K(t w)) - t s).
"""

import numpy as np

# The values are spread to so many points, which adds 1% to their variance if their range is 30.
ATOMS = 128
# Where the cumulant function is tabulated. It is convex, so lines between these err on the safe
# side, by 0.2%. A weight is at most 1 and a score at most the root of n, so none lies beyond.
_POSITIVE = np.geomspace(1e-5, 1e5, 300)
PLACES = np.concatenate([-_POSITIVE[::-1], [0], _POSITIVE])
# The tilt is sought down to 2 to this power times a normal's, to within 1%: that costs 0.01%.
LOWEST_TILT, HALVINGS = -10.0, 9


class Tilting:
    """Some values of mean 0 and variance 1, through their cumulant function K."""

    def __init__(self, values: np.ndarray) -> None:
        atoms, step = np.linspace(values.min(), values.max(), ATOMS, retstep=True)
        position = (values - atoms[0]) / (step or 1)
        below = np.minimum(position.astype(np.intp), ATOMS - 2)
        above = position - below
        shares = np.bincount(below, 1 - above, ATOMS) + np.bincount(below + 1, above, ATOMS)
        largest = np.maximum(PLACES * atoms[0], PLACES * atoms[-1])
        tilted = np.exp(np.maximum(np.outer(PLACES, atoms) - largest[:, None], -700)) * shares
        totals = tilted.sum(axis=1)
        self._cumulant, self._slope = (
            largest + np.log(totals / len(values)),
            tilted @ atoms / totals,
        )

    def deviance(self, scores: np.ndarray, weights: np.ndarray, counts: np.ndarray) -> np.ndarray:
        """Twice the largest t s - sum(counts K(t weights)) over t <= s, for each score s >= 0.

        That is s^2 for normal values, and has nearly a chi-square's tail for any (Robinson,
        Ronchetti and Young 2003). Each score has a row of `weights`, whose squares times the
        `counts` sum to 1.
        """
        counted = counts * weights
        power, step = np.full(len(scores), LOWEST_TILT / 2), -LOWEST_TILT / 4
        for _ in range(HALVINGS):
            means = np.interp((scores * 2**power)[:, None] * weights, PLACES, self._slope)
            power += np.where(np.einsum("ij,ij->i", means, counted) < scores, step, -step)
            step /= 2
        tilts = scores * 2**power
        cumulants = np.interp(tilts[:, None] * weights, PLACES, self._cumulant)
        return 2 * np.maximum(tilts * scores - np.einsum("ij,ij->i", cumulants, counts), 0)
