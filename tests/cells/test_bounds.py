"""The two tiers of a redundancy: a cheap lower bound, and the rest."""

import numpy as np
import pytest
from threadpoolctl import threadpool_limits

from fasthsic._columns.comparisons import KernelComparison, Stopping
from fasthsic._native.reading.chunks import Chunk


def comparison_of(X, count, categorical=()):
    chunk = Chunk(X, np.isin(np.arange(X.shape[1]), categorical), allows_missing=True)
    comparison = KernelComparison()
    for column in range(count):
        comparison.add_column(chunk, column, 1e-9)
    return comparison, chunk


@pytest.mark.parametrize(
    ("n", "categorical"),
    [(9, ()), (301, ()), (301, (8,)), (4_100, ()), (30_000, ()), (100_001, ())],
)
def test_the_bound_is_one_and_the_rest_completes_it(n, categorical):
    rng = np.random.default_rng(0)
    z, noise = rng.normal(size=(2, n))
    columns = [z, z + noise, noise, z + 1e9, np.exp(z), z / noise, np.where(noise > 2, -999, z)]
    X = np.column_stack([*columns, np.where(noise > 0.5, np.nan, z), np.round(z).clip(-1, 1)])
    (comparison, chunk), every = comparison_of(X, 9, categorical), np.arange(9)
    whole = comparison(chunk, every)
    as_from_harmonics = comparison.score(chunk, every).facts
    as_from_harmonics["approximate_norm"][:5] = (1 - 1e-5) * as_from_harmonics["norm"][:5]
    as_from_harmonics["norm"][:5] = 0
    for known in None, np.zeros_like(as_from_harmonics), as_from_harmonics:
        bound, rest = (comparison(chunk, every, tier, known=known) for tier in (0, 1))
        np.testing.assert_allclose(bound + rest, whole, rtol=0, atol=1e-14)
        assert bound.min() >= 0 and rest.min() >= 0
        assert (bound[:4, :4] > 0.9 * whole[:4, :4] - 3 / n).all()


@pytest.mark.parametrize("targets", [5, 6, 13])
def test_threads_share_the_targets_of_a_few_columns(targets):
    comparison, chunk = comparison_of(np.random.default_rng(1).normal(size=(2_000, 16)), targets)
    columns, first = np.array([15, 14, 13]), np.array([0, targets - 2, targets])
    found = []
    for threads in 1, 3:
        depth = first.copy()
        with threadpool_limits(threads):
            found.append(comparison(chunk, columns, 1, Stopping(depth)))
        assert depth.tolist() == [targets] * 3
    np.testing.assert_array_equal(*found)
    np.testing.assert_array_equal(found[0] > 0, np.arange(targets) >= first[:, None])
