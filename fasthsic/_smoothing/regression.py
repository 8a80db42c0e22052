"""The regression on other variables, in time linear in n. Arrays have one variable to a row.

The model is additive, y = lines + kernel + groups + splines + nodes of trees + noise, with a ridge
penalty on each term (`fit.py`). Lines and kernel are the smooth terms, which a `pilot` tunes. The
others are rough: a forward search adds them while the residuals, or their spread, depend on them.
The search uses the pilot's small basis, and a test's fit then takes a large one.
"""

import math
from collections.abc import Sequence
from functools import cached_property

import numpy as np

from fasthsic._gram.sampling import evenly
from fasthsic._native.smoothing.trees import boosted_nodes
from fasthsic._smoothing import nets, pilot, terms
from fasthsic._smoothing.conditions import Conditions
from fasthsic._smoothing.coordinates import sample_order, unit_variance
from fasthsic._smoothing.fine_scales import FineScales
from fasthsic._smoothing.fit import AugmentedFit, Candidates, Fit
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
LEAST_NODE_ROWS = 2.0  # as in `Candidates`, so that no outlier or rare event is fitted alone
# A round that lowers the loss by fewer noise variances than this is the last one for trees.
LEAST_PROGRESS = 20
# If rough terms leave less than this share of the pilot's noise, it was tuned to them: tune again.
# Given a code and a wave in three columns, that takes the level from 90% to 13%.
RETUNING_SHARE = 0.7
CLIP = 3  # deviations, in the scans: so that their chi-square nulls hold under heavy tails
# A test's kernel. What a fit misses grows with what it explains, so the ridge is at most this over
# the ratio of signal to noise. The landmarks grow as the root of n, up to a number that keeps the
# time linear.
GREATEST_STRENGTH = 5e-3
LANDMARKS_PER_ROOT = 11.0
LANDMARKS_PER_ROW = 0.3
MOST_LANDMARKS = 500
# Rows that agree in every column are compared with each other alone, which needs no model at all,
# wherever that leaves this share of the degrees of freedom. On five bits it is 11 times as fast.
LEAST_SHARE_WITHIN = 0.3
NET_PENALTY = 1e-3  # next to none: a net enters once it is seen to be needed


class Undersmoothed:
    """The regression of a conditional test, tuned to `values` (count, n): it leaves little bias.

    Nets leave less still, but take much of the noise with it, in which the evidence lies. So they
    are trained only on request.
    """

    def __init__(self, conditions: Conditions, values: np.ndarray) -> None:
        n, equal = conditions.n, conditions.equal_rows
        self._nets: nets.Nets | None = None
        if equal is not None and equal.spare_rows >= LEAST_SHARE_WITHIN * n:
            self.fit = Fit(values, equal, [terms.lines(np.zeros((1, n)), 1.0)], [1.0])
            return
        search = _Search(conditions, values, FOR_A_TEST)
        self.fit = search.fit(values, search.large_basis(), [search.weak_strength()])
        # Along one column, splines and trees miss nothing.
        if search.spare >= LEAST_ROWS_TO_SEARCH and len(search.inputs) > 1:
            self._nets = nets.Nets(search.inputs, search.order, unit_variance(search.targets))

    def _net_outputs(self, schedule: nets.Schedule) -> np.ndarray:
        return self._nets.outputs(schedule) if self._nets else np.empty((0, self.fit.left.shape[1]))

    @cached_property
    def _brief_outputs(self) -> np.ndarray:
        return self._net_outputs(nets.BRIEF)

    def missed(self) -> np.ndarray:
        """(any count, n): what briefly trained nets see in the values, and the fit does not."""
        outputs = self._brief_outputs
        return self.fit.residuals(outputs) if len(outputs) else outputs

    def with_nets(self) -> Fit | AugmentedFit:
        outputs = np.concatenate([self._brief_outputs, self._net_outputs(nets.FULL)])
        return AugmentedFit(self.fit, outputs, NET_PENALTY) if len(outputs) else self.fit


def predictive(conditions: Conditions, values: np.ndarray) -> Fit:
    """The regression that predicts `values` (count, n) best."""
    search = _Search(conditions, values, FOR_PREDICTION)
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
        self.targets = targets = _few(values - values.sum(axis=1, keepdims=True) / n)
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
        self._nodes: list[Term] = []  # of trees
        if self.spare >= LEAST_ROWS_TO_SEARCH:
            self._retune(self._add_rough_terms())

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
            tuned = self._tune([wider], self.numeric + 1, self.targets)[1]
            if tuned.noises[0] < self.pilot.noises[0]:
                self.inputs, self.pilot, self.numeric = wider, tuned, self.numeric + 1

    def small_basis(self) -> list[Term]:
        return [self.line, *self.pilot.curved_terms(self.inputs)]

    def large_basis(self) -> list[Term]:
        """The same kernel, on more landmarks."""
        points, n = self.pilot.metric @ self.inputs, len(self.order)
        most = min(LANDMARKS_PER_ROOT * math.sqrt(n), LANDMARKS_PER_ROW * self.spare)
        landmarks = terms.cover(points, self.order, int(min(most, MOST_LANDMARKS)), pilot.REACH)
        kernel = terms.gaussians(points, landmarks, terms.kernel_matrix(landmarks))
        return [self.line, kernel, *pilot.curves(self.inputs[: self.numeric], self.spare)]

    def weak_strength(self) -> float:
        """Of the smooth terms' penalty: weaker than the likeliest, and more so on a high signal."""
        variances = self.targets.var(axis=1)
        signal_to_noise = (variances / self.pilot.noises[: len(variances)]).max() - 1
        strength = self.pilot.strengths.min() / self._tuning.undersmoothing
        return float(strength / max(strength * signal_to_noise / GREATEST_STRENGTH, 1))

    def fit(
        self,
        values: np.ndarray,
        smooth: Sequence[Term],
        strengths: Sequence[float],
        candidates: Candidates | None = None,
    ) -> Fit:
        """With the rough terms found so far."""
        groups, dummies = self._grouped.split(values)
        rough = [*self._fine.terms.values(), *dummies, *self._nodes]
        return Fit(values, groups, smooth, strengths, rough, candidates)

    def _add_rough_terms(self) -> Fit:
        """Fit, add the terms on which the residuals depend, and repeat. Returns the last fit."""
        targets, (count, n) = self.targets, self.targets.shape
        inputs, orders, least_gain = self.inputs, self.inputs.argsort(), self._tuning.least_gain

        # On products of thresholds in five columns, trees raise the power from 0.08 to 0.52.
        def grow(rows: np.ndarray, noises: np.ndarray, trees: int = TREES) -> list[np.ndarray]:
            return [
                boosted_nodes(inputs, orders, row, trees, least_gain * noise, LEAST_NODE_ROWS)
                for row, noise in zip(rows, noises, strict=False)
            ]

        smooth, strength = self.small_basis(), self.pilot.strengths[:count].min()
        nodes, before = grow(targets, self.pilot.noises), math.inf
        for _ in range(MOST_ROUNDS):
            indicators = terms.indicators(np.concatenate(nodes), NODE_PENALTY)
            candidates = Candidates(indicators, least_gain, LEAST_NODE_ROWS)
            fit = self.fit(targets, smooth, pilot.strengths_around(strength), candidates)
            strength, spread = fit.strength, pilot.spread_feature(fit.left[0])
            targets = np.concatenate([targets[:count], spread])
            left = np.concatenate([fit.left[:count], fit.residuals(spread)])
            noises = np.einsum("ij,ij->i", left, left) / n
            progress, before = noises[0] < before * (1 - LEAST_PROGRESS / n), noises[0]
            clipped = unit_variance(unit_variance(left).clip(-CLIP, CLIP))
            refined = self._grouped.refine(clipped) or self._fine.refine(clipped)
            found = grow(left, noises) if refined or progress else []
            # Thresholds are clearer without the other terms. Where they confound a screen, which
            # has no nets, these trees save a third of its false discoveries.
            if progress and fit.chosen:
                found += grow(left[:count] + fit.chosen_part()[:count], noises, 2 * TREES)
            if not refined and not any(map(len, found)):
                break
            nodes = [*(term.rows for term in fit.chosen), *found]
        self._nodes = fit.chosen
        return fit

    def _retune(self, fit: Fit) -> None:
        """Tune the kernel to what the rough terms leave, if they take much."""
        count, left = len(self.targets), fit.left[0]
        if left @ left / len(left) < RETUNING_SHARE * self.pilot.noises[0]:
            targets = (fit.smooth_part() + fit.left)[:count]
            targets -= targets.mean(axis=1, keepdims=True)
            self.pilot = self._tune([self.inputs], self.numeric, targets)[1]
