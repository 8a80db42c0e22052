"""The Cauchy rule, against its definition and by its level."""

import numpy as np
import pytest
from scipy.special import logsumexp
from scipy.stats import cauchy, norm

from fasthsic._nulls.ladder import join

WEIGHTS = np.array([12.0, 6, 1, 1])


def test_it_is_the_tail_of_a_weighted_mean_of_cauchy_scores():
    p = np.random.default_rng(0).uniform(size=(200, 4)) ** 3
    score = cauchy.isf(np.minimum(p, 0.99)) @ WEIGHTS / WEIGHTS.sum()
    expected = cauchy.sf(np.where(score > 0, score - 0.8 * score / (score + 3), score))
    np.testing.assert_allclose(
        np.exp(join(np.log(p), np.tile(WEIGHTS, (200, 1)))), expected, rtol=1e-9
    )


@pytest.mark.parametrize("depth", [-39, -41, -800, -1e6])
def test_tiny_pvalues_give_their_harmonic_mean(depth):
    logs = np.array([depth + 2, 0, depth, depth / 2])
    expected = -logsumexp(-logs, b=WEIGHTS / WEIGHTS.sum())
    assert join(logs, WEIGHTS) == pytest.approx(expected, abs=1e-8)


def test_one_rung_at_1_is_no_veto_and_a_weight_of_0_leaves_a_rung_out():
    assert join(np.log([1, 1e-4, 1, 1]), WEIGHTS) < np.log(1e-3)
    assert join(np.array([np.nan, -3, -900]), np.array([0, 2.0, 0])) == -3
    assert join(np.array([-3.0, -4.0]), np.zeros(2)) == 0


@pytest.mark.parametrize("correlation", [0.5, 0.8])
def test_it_holds_its_level_on_dependent_pvalues(correlation):
    """The standard error at a level of 0.05 is 1% of it. The plain rule is 15% over there."""
    shared, *own = np.random.default_rng(0).normal(size=(10, 200_000))
    scores = correlation**0.5 * shared + (1 - correlation) ** 0.5 * np.array(own)
    logs = np.log(2 * norm.sf(np.abs(scores.T)))
    pvalues = np.exp(join(logs, np.ones_like(logs)))
    for level in (0.05, 0.1, 0.2):
        assert 0.85 < np.mean(pvalues <= level) / level < 1.1
