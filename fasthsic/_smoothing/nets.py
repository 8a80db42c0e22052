"""Small multilayer perceptrons, for what neither a kernel nor a tree can learn from the rows at
hand: edges at any angle, peaks, and fine detail along a few unknown directions.

Each minimises |y - net(z)|^2 / s^2 + penalty sum(log(0.3^2 + w^2)), with s^2 its own mean squared
error and w its weights. On mosaics and spirals, they take the level of the conditional test from
68% to 11%, where the brief one alone gives 31%. Arrays have one variable to a row.
"""

import math
from dataclasses import dataclass

import numpy as np

from fasthsic._native.smoothing.nets import BATCH, INPUTS_AT_ONCE, WIDTH, trained_outputs

# The numbers here hold at so many rows. With more, training must settle more finely and has more
# to find: the rate falls as their root, and the steps grow as the power 3/4.
USUAL_ROWS = 400
RATE = 0.03  # of Adam
WARM_UP = 20  # steps, in which Adam learns the size of the gradients
MOST_STEPS = 200_000  # under a second, in which Ctrl-C has to wait
# With fewer inputs a unit has less room to fit noise, and its penalty is less in proportion.
USUAL_INPUTS = 5


@dataclass(frozen=True)
class Schedule:
    """How a net is built and trained.

    Attributes
    ----------
    rectifiers : for each layer, the share of its units that are rectifiers. The rest are sigmoids.
    steps : of training.
    penalty : about what a weight costs, in noise variances, each time that its square grows e-fold.
    onset : the share of the steps over which the penalty rises from 0, since a net must find a
        shape before it can pay for it.
    """

    rectifiers: tuple[float, ...]
    steps: int
    penalty: float
    onset: float


# Brief and heavily pruned, so that it finds the outline of a shape and little of the noise.
BRIEF = Schedule(rectifiers=(0.5, 0), steps=800, penalty=2.5, onset=0.7)
# It follows each edge down to single rows, and with that about a third of the noise.
FULL = Schedule(rectifiers=(0.5, 0.5, 0), steps=4000, penalty=1.1, onset=0.5)


def _first_weights(rng: np.random.Generator, count: int, padded: int, layers: int) -> np.ndarray:
    """Those at which every unit's input has about variance 1, and the output next to none."""
    deviations = [count**-0.5, 0, WIDTH**-0.5, 0.1 * WIDTH**-0.5]
    rows = np.repeat(deviations, [count + 1, padded - count - 1, WIDTH * (layers - 1), 1])
    return (rng.normal(size=(len(rows), WIDTH)) * rows[:, None]).astype(np.float32).ravel()


@dataclass(frozen=True, eq=False)
class Nets:
    """One for each of some targets of variance 1, not yet trained.

    `order` must not depend on the order in which the rows came. Training is sensitive to the last
    bit, but rounding to float32 leaves the same bits of the inputs in any units.
    """

    inputs: np.ndarray
    order: np.ndarray
    targets: np.ndarray

    def outputs(self, schedule: Schedule) -> np.ndarray:
        """Each net's fit to its target, after training."""
        (count, n), rng = self.inputs.shape, np.random.default_rng(0)
        visits = np.resize(self.order[rng.permutation(n)], n + BATCH)
        padded = math.ceil((count + 1) / INPUTS_AT_ONCE) * INPUTS_AT_ONCE
        rows = np.zeros((n + BATCH, padded), np.float32)
        rows[:, 0], rows[:, 1 : count + 1] = 1, self.inputs.T[visits]
        steps = min(int(schedule.steps * (n / USUAL_ROWS) ** 0.75), MOST_STEPS)
        rate = RATE * math.sqrt(USUAL_ROWS / n)
        done = np.arange(1, steps + 1, dtype=np.float32) / steps
        fitted = np.empty(self.targets.shape)
        fitted[:, visits[:n]] = trained_outputs(
            rows,
            self.targets.take(visits, axis=1).astype(np.float32),
            _first_weights(rng, count, padded, len(schedule.rectifiers)),
            (np.arange(WIDTH) < WIDTH * np.array(schedule.rectifiers)[:, None]).astype(np.float32),
            rate * np.minimum(done * (steps / WARM_UP), 2 * (1 - done)).clip(max=1),
            schedule.penalty * min(count / USUAL_INPUTS, 1) * np.minimum(done / schedule.onset, 1),
        )
        return fitted
