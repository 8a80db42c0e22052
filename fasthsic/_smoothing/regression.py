"""The regression on other variables, in time linear in n. Arrays have one variable to a row.

A fit has smooth terms, whose kernel a `pilot` tunes, and rough ones: partitions by labels and
repeated values, fine scales, and nodes of trees. A search adds rough terms while the residuals, or
their spread, ask for them. It uses the pilot's small basis; a test's fit then takes a large one,
and the fits of small nets where all that falls short.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from fasthsic._gram.sampling import evenly
from fasthsic._native.smoothing.trees import boosted_nodes
from fasthsic._smoothing import nets, pilot, terms
from fasthsic._smoothing.conditions import Conditions
from fasthsic._smoothing.coordinates import sample_order, unit_variance
from fasthsic._smoothing.fine_scales import FineScales
from fasthsic._smoothing.fit import Fit, Offer
from fasthsic._smoothing.group_terms import GroupTerms
from fasthsic._smoothing.index import quadratic_index
from fasthsic._smoothing.terms import Term
from fasthsic._smoothing.tuning import FOR_A_TEST, FOR_PREDICTION, Tuning

LEAST_ROWS_TO_SEARCH = 30  # with fewer, a search would find nothing but noise
MOST_CURVED = 20  # with more coordinates, all enter linearly and a screen picks the curved ones
MOST_TARGETS = 4  # each costs its own trees and scans
MOST_ROUNDS = 5  # each is a fit, and most searches end after two or three
TREES = 4  # from each residual in each round: later ones are better grown after the next fit
NODE_PENALTY = 1e-4  # next to none: a node has shown that it is needed
LEAST_NODE_ROWS = 2.0  # as in `Offer`, so that no outlier or rare event is fitted alone
# A round that lowers the loss by fewer noise variances than this is the last one for trees.
LEAST_PROGRESS = 20
# If rough terms leave less than this share of the pilot's noise, it was tuned to them: tune again.
MISLED = 0.7
CLIP = 3  # deviations, in the scans: so that their chi-square nulls hold under heavy tails
# A test's kernel. What a fit misses grows with what it explains, so the ridge is at most this over
# the ratio of signal to noise. The landmarks grow as the root of n, up to a number that keeps the
# time linear.
GREATEST_STRENGTH = 5e-3
LANDMARKS_PER_ROOT = 11.0
LANDMARKS_PER_ROW = 0.3
MOST_LANDMARKS = 500
# Rows that agree in every column are compared with each other alone, which needs no model at all,
# wherever that leaves this share of the degrees of freedom.
LEAST_SHARE_WITHIN = 0.3
NET_PENALTY = 1e-3  # next to none: a net enters once it is seen to be needed
# In a plane the scans and the trees miss nothing, so a net is tried only where a pair of columns or
# the nodes had evidence that noise gives about once in twenty fits.
PLANE_SCORE, SURPLUS = 4.0, 30.0


class Undersmoothed(NamedTuple):
    fit: Fit
    missed: np.ndarray  # (count, n), of any count: what nets see in the values and the fit does not


def undersmoothed(conditions: Conditions, values: np.ndarray, with_nets: bool) -> Undersmoothed:
    """The regression of a conditional test, tuned to `values` (count, n): it leaves little bias.

    Nets leave less still, but take much of the noise with it, in which the evidence lies.
    """
    n, exact = conditions.n, conditions.equal_rows
    if exact is not None and exact.spare_rows >= LEAST_SHARE_WITHIN * n:
        constant = [terms.lines(np.zeros((1, n)), 1.0)]
        return Undersmoothed(Fit(values, exact, constant, [1.0]), values[:0])
    search, scouts = _Search(conditions, values, FOR_A_TEST), values[:0]
    if search.spare >= LEAST_ROWS_TO_SEARCH:
        search.tune_without_rough_terms(first_fit := search.run())
        if search.may_need_nets(first_fit):
            scouts = search.net_outputs(nets.SCOUT)
        del first_fit
    points = search.pilot.metric @ search.inputs
    most = int(
        min(LANDMARKS_PER_ROOT * math.sqrt(n), LANDMARKS_PER_ROW * search.spare, MOST_LANDMARKS)
    )
    landmarks = terms.cover(points, search.order, most, pilot.REACH)
    smooth = [
        search.line,
        terms.gaussians(points, landmarks, terms.kernel_matrix(landmarks)),
        *pilot.curves(search.inputs[: search.numeric], search.spare),
    ]
    strength = search.pilot.strengths.min() / FOR_A_TEST.lightening
    strength /= max(strength * search.signal_to_noise() / GREATEST_STRENGTH, 1)
    if with_nets and len(scouts):
        search.add_nets(np.concatenate([scouts, search.net_outputs(nets.CLOSE)]))
    fit = search.fit(values, smooth, [strength])
    return Undersmoothed(
        fit, fit.residuals(scouts) if len(scouts) and not with_nets else values[:0]
    )


def predictive(conditions: Conditions, values: np.ndarray) -> Fit:
    """The regression that predicts `values` (count, n) best."""
    search = _Search(conditions, values, FOR_PREDICTION)
    if search.spare >= LEAST_ROWS_TO_SEARCH:
        search.tune_without_rough_terms(search.run())
    return search.fit(values, search.small_basis(), pilot.STRENGTHS.tolist())


def _few(values: np.ndarray) -> np.ndarray:
    """The rows themselves if they are few, else a few fixed mixtures of them."""
    if len(values) <= MOST_TARGETS:
        return values
    return np.cos(2.4 * np.outer(np.arange(MOST_TARGETS), np.arange(len(values)) + 0.5)) @ values


class _Search:
    """The coordinates, the kernel and the rough terms that suit some values."""

    def __init__(self, conditions: Conditions, values: np.ndarray, tuning: Tuning) -> None:
        n, self._tuning = conditions.n, tuning
        self._targets = targets = _few(values - values.sum(axis=1, keepdims=True) / n)
        versions, self.numeric, linear = conditions.versions, conditions.numeric, conditions.inputs
        self.spare = n  # the rows that the curved terms share
        if len(versions[0]) > min(MOST_CURVED, n // 3):
            linear, inputs = conditions.screen(targets[0])
            versions, self.numeric, self.spare = [inputs], len(inputs), n - len(linear)
        self.line = pilot.line(linear)
        self.order = sample_order(np.concatenate([versions[0], targets]))
        self._rows = evenly(self.order, pilot.rows_for(n))
        self.inputs, self.pilot = self._tune(versions, self.numeric, targets)
        self._add_index()
        self._grouped = GroupTerms(conditions, tuning)
        self._fine = FineScales(self.inputs[: self.numeric], tuning)
        self._learnt: list[Term] = []  # nodes of trees, and outputs of nets

    def _tune(
        self, versions: list[np.ndarray], numeric: int, targets: np.ndarray
    ) -> tuple[np.ndarray, pilot.Pilot]:
        samples = [version.take(self._rows, axis=1) for version in versions]
        version, tuned = pilot.tune(samples, numeric, targets.take(self._rows, axis=1))
        return versions[version], tuned

    def _add_index(self) -> None:
        columns, target = self.inputs[: self.numeric], self.pilot.targets[0]
        index = quadratic_index(columns, self._rows, target, self.pilot.residual())
        if index is not None:
            wider = np.concatenate([[index], self.inputs])
            tuned = self._tune([wider], self.numeric + 1, self._targets)[1]
            if tuned.noises[0] < self.pilot.noises[0]:
                self.inputs, self.pilot, self.numeric = wider, tuned, self.numeric + 1

    def signal_to_noise(self) -> float:
        """By the pilot, in the target that it explains best."""
        variances = self._targets.var(axis=1)
        return float((variances / self.pilot.noises[: len(variances)]).max() - 1)

    def small_basis(self) -> list[Term]:
        return [self.line, *self.pilot.curved_terms(self.inputs)]

    def may_need_nets(self, fit: Fit) -> bool:
        if len(self.inputs) == 2:
            return self._fine.plane_score > PLANE_SCORE or fit.surplus > SURPLUS
        return len(self.inputs) > 2

    def net_outputs(self, recipe: nets.Recipe) -> np.ndarray:
        return nets.outputs(self.inputs, self.order, unit_variance(self._targets), recipe)

    def add_nets(self, outputs: np.ndarray) -> None:
        self._learnt.append(terms.lines(outputs, NET_PENALTY))

    def fit(
        self,
        values: np.ndarray,
        smooth: Sequence[Term],
        strengths: Sequence[float],
        offer: Offer | None = None,
    ) -> Fit:
        """With the rough terms found so far."""
        groups, levels = self._grouped.split(values)
        rough = [*self._fine.terms.values(), *levels, *self._learnt]
        return Fit(values, groups, smooth, strengths, rough, offer)

    def run(self) -> Fit:
        """Add rough terms, and return the last fit."""
        targets, count, n = self._targets, len(self._targets), self._targets.shape[1]
        inputs, orders, least_gain = self.inputs, self.inputs.argsort(), self._tuning.least_gain

        def grow(rows: np.ndarray, noises: np.ndarray, trees: int = TREES) -> list[np.ndarray]:
            return [
                boosted_nodes(inputs, orders, row, trees, least_gain * noise, LEAST_NODE_ROWS)
                for row, noise in zip(rows, noises, strict=False)
            ]

        smooth, strength = self.small_basis(), self.pilot.strengths[:count].min()
        nodes, before = grow(targets, self.pilot.noises), math.inf
        for _ in range(MOST_ROUNDS):
            offer = Offer(
                terms.flags(np.concatenate(nodes), NODE_PENALTY), least_gain, LEAST_NODE_ROWS
            )
            fit = self.fit(targets, smooth, pilot.strengths_around(strength), offer)
            strength, spread = fit.strength, pilot.closeness(fit.left[0])
            targets = np.concatenate([targets[:count], spread])
            left = np.concatenate([fit.left[:count], fit.residuals(spread)])
            noises = np.einsum("ij,ij->i", left, left) / n
            progress, before = noises[0] < before * (1 - LEAST_PROGRESS / n), noises[0]
            tame = unit_variance(unit_variance(left).clip(-CLIP, CLIP))
            refined = self._grouped.refine(tame) or self._fine.refine(tame)
            found = grow(left, noises) if refined or progress else []
            if progress and fit.chosen:  # thresholds are clearer without the other terms
                found += grow(left[:count] + fit.chosen_part()[:count], noises, 2 * TREES)
            if not refined and not any(map(len, found)):
                break
            nodes = [*(term.rows for term in fit.chosen), *found]
        self._learnt = fit.chosen
        return fit

    def tune_without_rough_terms(self, fit: Fit) -> None:
        count, left = len(self._targets), fit.left[0]
        if left @ left / len(left) < MISLED * self.pilot.noises[0]:
            targets = (fit.smooth_part() + fit.left)[:count]
            targets -= targets.mean(axis=1, keepdims=True)
            self.pilot = self._tune([self.inputs], self.numeric, targets)[1]
