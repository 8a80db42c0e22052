"""The rows of docs/migrating.md for hyppo and OpenTURNS."""

import numpy as np
import openturns as ot
import pytest
from hyppo.d_variate import dHsic
from hyppo.independence import Hsic
from numpy.testing import assert_allclose
from scipy.spatial.distance import pdist

import fasthsic

n = 80
rng = np.random.default_rng(0)
X = rng.normal(size=(n, 3)) * [1, 2, 5]
x = X[:, :1]
y = 0.3 * x**2 + rng.normal(size=(n, 1))
s = np.median(pdist(x))


def test_hyppos_statistics():
    assert_allclose(fasthsic.nhsic(x, y, s, s, unbiased=True), Hsic().statistic(x, y), rtol=1e-9)
    assert_allclose(fasthsic.nhsic(x, y, s, s) ** 0.5, Hsic(bias=True).statistic(x, y), rtol=1e-9)


def test_hyppos_permutation_test():
    theirs = Hsic().test(x, y, reps=1000, auto=False).pvalue
    ours = fasthsic.hsic_test(x, y, s, s, null="permutation", n_resamples=20_000, rng=0).pvalue
    assert abs(ours - theirs) < 5 * np.sqrt(ours * (1 - ours) / 1000)  # hyppo ignores its seed


def test_hyppos_default_test_gives_larger_pvalues():
    assert fasthsic.hsic_test(x, y + x, s, s).pvalue < Hsic().test(x, y + x).pvalue < 0.01


def test_hyppos_joint_statistic():
    variables = x, y, X[:, 1:]
    result = fasthsic.joint_hsic_test(*variables)
    scaled = [v / v.std(axis=0) / sigma for v, sigma in zip(variables, result.sigmas, strict=True)]
    assert_allclose(result.statistic, dHsic(gamma=0.5).statistic(*scaled), rtol=1e-9)


def sensitivity(statistic):
    kernels = [ot.SquaredExponential([scale]) for scale in [*X.std(axis=0), y.std()]]
    estimator = ot.HSICEstimatorGlobalSensitivity(kernels, ot.Sample(X), ot.Sample(y), statistic)
    estimator.setPermutationSize(1000)
    return estimator


def each_input(function, **options):
    return [function(column, y, column.std(), y.std(), **options) for column in X.T]


@pytest.mark.parametrize("unbiased", [False, True])
def test_openturns_indices(unbiased):
    theirs = sensitivity(ot.HSICUStat() if unbiased else ot.HSICVStat())
    factor = 1 if unbiased else (1 - 1 / n) ** 2
    ours = factor * np.array(each_input(fasthsic.hsic, unbiased=unbiased))
    assert_allclose(ours, theirs.getHSICIndices(), rtol=1e-9)
    assert_allclose(each_input(fasthsic.nhsic, unbiased=unbiased), theirs.getR2HSICIndices(), 1e-9)


def test_openturns_all_inputs_at_once():
    theirs = sensitivity(ot.HSICVStat()).getR2HSICIndices()
    assert_allclose(fasthsic.nhsic_matrix(X, y)[:, 0], theirs, atol=1e-5)


def test_openturns_pvalues():
    results = each_input(fasthsic.hsic_test, null="gamma")
    theirs = sensitivity(ot.HSICVStat()).getPValuesAsymptotic()
    assert_allclose([result.pvalue for result in results], theirs, rtol=1e-9)
    results = each_input(fasthsic.hsic_test, null="permutation", n_resamples=20_000, rng=0)
    ot.RandomGenerator.SetSeed(0)
    theirs = sensitivity(ot.HSICUStat()).getPValuesPermutation()
    assert_allclose([result.pvalue for result in results], theirs, atol=0.05)
