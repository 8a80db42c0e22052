"""Bins, the scan of pairs and their test, against a few lines of dense NumPy."""

from itertools import combinations

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_equal
from scipy import optimize, special, stats

from fasthsic._columns import pairs
from fasthsic._input.opening import unchecked_source
from fasthsic._methods.stagewise.pair_test import evidence_of_pairs
from fasthsic._native.pairs.binning import MOST_BINS, find_bins
from fasthsic._native.reading.chunks import Chunk
from fasthsic._nulls.tilting import Tilting


def standard(rows):
    return stats.zscore(np.atleast_2d(rows), axis=1)


def codes_of(values, categorical=False, bins=MOST_BINS):
    chunk = Chunk(values[:, None], np.array([categorical]), allows_missing=True)
    codes, counts = find_bins(chunk, np.array([0]), bins)
    assert_equal(counts[0], np.bincount(codes[0], minlength=MOST_BINS + 1))
    assert_equal(codes[0] == MOST_BINS, np.isnan(values))
    return codes[0][~np.isnan(values)], values[~np.isnan(values)]


@settings(max_examples=80, deadline=None, derandomize=True)
@given(st.integers(1, 300), st.integers(1, 400), st.integers(2, 16), st.floats(0, 1), st.booleans())
def test_bins_start_at_the_quantiles(n, distinct, bins, zeros, has_gaps):
    rng = np.random.default_rng(n)
    values = (rng.integers(distinct, size=n) - distinct // 3) * (rng.random(n) > zeros) * 1.0
    values[1:][has_gaps & (rng.random(n - 1) < 0.3)] = np.nan
    codes, seen = codes_of(values, bins=bins)
    quantiles = np.sort(seen)[np.arange(bins) * len(seen) // bins]
    cuts, repeats = np.unique(quantiles, return_counts=True)
    assert_equal(
        codes, (seen[:, None] >= cuts[1:]).sum(1) + (seen[:, None] > cuts[repeats > 1]).sum(1)
    )


@pytest.mark.parametrize("count", [1, 2, 15, 16, 17, 40])
def test_the_commonest_categories_have_levels_of_their_own(count):
    rng = np.random.default_rng(0)
    values = rng.permutation(
        np.repeat([*rng.normal(size=count), np.nan], np.arange(count + 1, 0, -1))
    )
    codes, seen = codes_of(values, categorical=True)
    sizes = (seen[:, None] == seen).sum(axis=1)
    assert_equal(codes, np.minimum(count + 1 - sizes, MOST_BINS - 1))


def mixed(n, d):
    """Normal, binary, rare, categorical, constant, copied and gappy columns; and their source."""
    rng = np.random.default_rng(0)
    X = rng.normal(size=(n, d))
    X[:, 1::7], X[:, 2::7] = X[:, 1::7] > 0, rng.binomial(2, 0.05, X[:, 2::7].shape)
    X[:, 3::14] = rng.integers(0, 5, X[:, 3::14].shape)
    X[:, 4], X[:, 5], X[rng.random(n) < 0.2, 6] = 7, X[:, 0], np.nan
    source = unchecked_source(X, "X", np.arange(3, d, 14), 4, None)
    source.set_options(source.options._replace(nan_policy="omit"))
    return X, source


def features_of(binned):
    spans = zip(binned.starts, binned.starts[1:], binned.codes, strict=False)
    rows = [binned.features[start:stop].astype(float)[:, codes] for start, stop, codes in spans]
    return dict(zip(binned.columns.tolist(), rows, strict=True))


@pytest.mark.parametrize("degree", [2, 4])
def test_features_are_orthonormal_and_span_the_ranks(degree):
    X, source = mixed(300, 14)
    features = features_of(pairs.BinnedSource(source).read(np.arange(14), degree))
    assert [len(features.get(k, ())) for k in range(7)] == [degree, 1, 1, 4, 0, degree, degree]
    for column, rows in features.items():
        assert_allclose(rows @ rows.T / 300, np.eye(len(rows)), atol=1e-6)
        assert_allclose(rows.mean(axis=1), 0, atol=1e-6)
        assert not rows[:, np.isnan(X[:, column])].any()
    assert np.corrcoef(features[0][0], stats.rankdata(X[:, 0]))[0, 1] > 0.997


def dense_depths(binned, targets):
    features, codes = features_of(binned), dict(zip(binned.columns, binned.codes, strict=True))
    depths, n = {}, targets.shape[1]
    for a, b in combinations(features, 2):
        products = (features[a][:, None] * features[b]).reshape(-1, n)
        seen, scores = (codes[a] < MOST_BINS) & (codes[b] < MOST_BINS), []
        for target in targets:
            left = target * seen
            for own in (codes[a], codes[b]):
                left = left - seen * (np.bincount(own, left) / np.bincount(own, seen).clip(1))[own]
            variances = np.maximum(products**2 @ (target**2 + 2) / 3, n)
            scores.append(min(((products @ g) ** 2 / variances).sum() for g in (target, left)))
        score, degrees = max(*scores, 1e-3), len(products)
        depths[a, b] = np.sign(score - degrees) * (
            score - degrees - degrees * np.log(score / degrees)
        )
    return depths


@pytest.mark.parametrize(("n", "d", "held"), [(40, 9, 99), (700, 45, 99), (120, 45, 11)])
def test_the_scan_finds_the_best_scores(n, d, held, monkeypatch):
    monkeypatch.setattr(pairs, "CHUNK_BYTES", held * (n + pairs.TABLE_BYTES))
    monkeypatch.setattr(pairs, "COLUMNS_A_STEP", 7 if held < d else 2048)
    source, rng = mixed(n, d)[1], np.random.default_rng(1)
    targets = standard([rng.normal(size=n), rng.random(n) < 0.1])
    depths = dense_depths(pairs.BinnedSource(source).read(np.arange(d), 2), targets)
    for anchors, count in [(np.arange(d), 25), (np.arange(d), 2000), (np.array([1, 4, 8]), 10)]:
        steps = []
        found = pairs.strongest_pairs(
            pairs.BinnedSource(source), anchors, 2, targets, count, steps.append
        )
        best = sorted((v for pair, v in depths.items() if set(pair) & set(anchors)), reverse=True)
        if len(anchors) < d:  # the members' means are then taken out in another order
            assert np.isin(found, anchors).any(axis=1).all()
            assert depths[tuple(found[0])] == best[0]
        else:
            assert_allclose([depths[a, b] for a, b in found], best[:count], atol=1e-9)
        assert len(np.unique(found, axis=0)) == min(count, len(best))
        assert sum(steps) == pairs.count_pairs(len(anchors), d)


def test_the_scan_of_triples_is_that_of_pairs_on_each_anchor():
    binned = pairs.BinnedSource(mixed(200, 9)[1]).read(np.arange(9), 2)
    target, depths = standard(np.random.default_rng(1).normal(size=200)), {}
    for anchor, rows in features_of(binned).items():
        found = dense_depths(binned, standard(rows * target))
        depths |= {(anchor, *pair): depth for pair, depth in found.items() if anchor < pair[0]}
    steps = []
    triples = pairs.strongest_triples(binned, target, 12, steps.append)
    best = sorted(depths.values(), reverse=True)[:12]
    assert_allclose([depths[tuple(triple)] for triple in triples], best, atol=1e-5)
    assert sum(steps) == len(depths)


def test_likeness_is_a_correlation_of_ranks():
    X, source = mixed(3000, 14)
    X[:, 7] += 1.1 * X[:, 0]
    binned = pairs.BinnedSource(source).read(np.arange(14), 1)
    expected = stats.spearmanr(X[:, 0], X[:, 7]).statistic ** 2
    for margin, others in (-0.01, [0, 5, 7]), (0.01, [0, 5]):
        assert (
            pairs.alike_pairs(expected + margin, binned.part(0, 1), binned)[:, 2].tolist() == others
        )


def test_the_test_is_a_regression_beyond_the_separate_effects():
    X, source = mixed(2000, 14)
    binned, chosen = (
        pairs.BinnedSource(source).read(np.arange(14), 2),
        [(0, 7), (1, 2), (3, 6), (0, 5)],
    )
    target = standard(np.sign(np.random.default_rng(1).normal(size=2000) + X[:, 0] * X[:, 7] / 6))
    found = evidence_of_pairs(binned, np.array(chosen), target)
    features, codes = features_of(binned), dict(zip(binned.columns, binned.codes, strict=True))
    for (a, b), share, log_pvalue in zip(chosen, *found, strict=True):
        seen = (codes[a] < MOST_BINS) & (codes[b] < MOST_BINS)
        separate = np.hstack([np.eye(17)[codes[a]], np.eye(17)[codes[b]]])[seen]
        products = (features[a][:, None] * features[b]).reshape(-1, 2000).T[seen]
        fits, ranks = [], []
        for design in (separate, np.hstack([separate, products])):
            weights, _, rank, _ = np.linalg.lstsq(design, target[0, seen], rcond=1e-6)
            fits, ranks = [*fits, design @ weights], [*ranks, rank]
        square = np.square(fits[1] - fits[0]).sum()
        assert share == pytest.approx(square / 2000, abs=1e-8)
        # A balanced sign has an even spread and light tails, so next to nothing is taken off.
        plain = stats.chi2.logsf(square, max(ranks[1] - ranks[0], 1))
        assert plain - 1e-6 <= log_pvalue <= 0.98 * plain + 1e-6
    assert found.log_pvalue[0] < -8
    assert found.log_pvalue[3] == 0


@pytest.mark.parametrize("kind", ["rare", "skewed"])
def test_the_deviance_is_the_largest_tilt(kind):
    rng = np.random.default_rng(0)
    values = standard(rng.random(500) < 0.04 if kind == "rare" else rng.exponential(size=500))[0]
    counts, weights = np.array([8.0, 492]), np.array([492.0, -8])
    weights /= np.sqrt(counts @ weights**2)
    for score in (3.0, 6.0):

        def loss(tilt, score=score):
            cumulants = special.logsumexp(np.outer(tilt * weights, values), axis=1, b=1 / 500)
            return counts @ cumulants - tilt * score

        exact = -2 * optimize.minimize_scalar(loss, bounds=(0, score)).fun
        (found,) = Tilting(values).deviance(np.array([score]), weights[None], counts[None])
        assert 0.99 * exact < found <= exact < 0.75 * score**2
