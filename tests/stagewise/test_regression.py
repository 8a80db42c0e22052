"""The regression on bins, against the same on its functions written out."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_equal
from threadpoolctl import threadpool_limits

from fasthsic._columns.targets import Target
from fasthsic._methods.stagewise.bases import LINE, MOST_BINS, Basis, Block, Products
from fasthsic._methods.stagewise.elimination import Regressand, wald_tests
from fasthsic._methods.stagewise.gains import LEAST_FLAW, ChiSquare, Noise, better_size
from fasthsic._methods.stagewise.model import Model
from fasthsic._methods.stagewise.response import Response
from fasthsic._methods.stagewise.span import Span
from fasthsic._native.terms.design import Design
from fasthsic._smoothing.groups import Groups
from fasthsic._smoothing.projection import Projection


def blocks_of(n):
    rng = np.random.default_rng(n)
    gappy = np.where(rng.random(n) < 0.2, np.nan, rng.lognormal(size=n))
    a, b = Basis(rng.normal(size=n), False), Basis(gappy, False)
    labels = Basis(1.0 * rng.integers(5, size=n), True)
    return {
        "a": a.functions[:7],
        "b": b.functions[:5],
        "labels": labels.functions,
        "ab": Products([a, b]).functions[:9],
        "three": Products([a, b, labels]).functions[:8],
    }


def written_out(blocks):
    return np.concatenate([block.on_rows() for block in blocks])


def less_fit(values, functions):
    return values - np.linalg.lstsq(functions.T, values.T)[0].T @ functions


# Short and long columns are summed in different ways, and so are 1, 2, up to 4, and more variables.
@pytest.mark.parametrize("n", [301, 9001])
@pytest.mark.parametrize("width", [1, 2, 3, 6])
def test_a_design_is_its_matrix(n, width):
    blocks, rng = blocks_of(n).values(), np.random.default_rng(0)
    design, matrix = Design(blocks, n), written_out(blocks)
    values, weights = rng.normal(size=(width, n)), rng.normal(size=(width, len(matrix)))
    codes = rng.integers(11, size=n).astype(np.uint16)
    assert_allclose(design.products(values), values @ matrix.T, atol=1e-11)
    assert_allclose(design.products(values[:, :11], codes), values[:, codes] @ matrix.T, atol=1e-11)
    assert_allclose(design.combine(weights), weights @ matrix, atol=1e-12)
    with pytest.raises(ValueError, match="rows"):
        design.products(values[:, 1:])
    with pytest.raises(ValueError, match="functions"):
        design.combine(weights[:, 1:])


def test_threads_change_no_bit():
    design = Design(blocks_of(60_000).values(), 60_000)
    values, found = np.random.default_rng(0).normal(size=(5, 60_000)), []
    for threads in (1, 3):
        with threadpool_limits({"openmp": threads, "blas": 1}):
            found.append(design.combine(design.products(values)))
    assert_equal(*found)


@pytest.mark.parametrize("distinct", [4, MOST_BINS[1], MOST_BINS[1] + 1, 3000])
def test_a_line_stays_unbinned(distinct):
    values = np.random.default_rng(0).lognormal(size=distinct)[np.arange(3000) % distinct]
    values[:100] = np.nan
    rows = Basis(values, False).functions.on_rows()
    assert np.corrcoef(rows[LINE, 100:], values[100:])[0, 1] > 1 - 1e-12
    assert_allclose([rows.sum(axis=1), np.square(rows).sum(axis=1) - 1], 0, atol=1e-10)
    assert not rows[:, :100].any()
    kept = Basis(values, False, keep_gaps=True).functions.on_rows()
    assert_allclose(kept[1:], rows)
    assert_allclose(np.corrcoef(kept[0], np.isnan(values))[0, 1], 1)


def test_products_of_other_rows():
    rng = np.random.default_rng(0)
    products = Products([Basis(rng.normal(size=500), False) for _ in range(3)])
    weights = rng.normal(size=(2, 11))
    found = products.combine(weights, [own.on_rows() for own in products.needs(11)])
    expected = weights @ products.binned[:11].on_rows()
    assert_allclose(found - found.mean(axis=1, keepdims=True), expected, atol=1e-12)


@pytest.mark.parametrize("labels", [1, 3])
def test_a_span_is_least_squares(labels):
    blocks, rng = blocks_of(600), np.random.default_rng(0)
    covariates = rng.normal(size=(labels - 1, 600)) + blocks["a"].on_rows()[: labels - 1] * 20
    base = Projection.of_groups(Groups(np.arange(600) % labels)).including(covariates)
    known = np.concatenate([np.arange(600) % labels == np.arange(labels)[:, None], covariates])
    span = Span(base).including({key: block[:2] for key, block in blocks.items()})
    span, values = span.including(blocks | {"again": blocks["b"]}), rng.normal(size=(3, 600))
    for keys in list(span.blocks), ["ab", "a"], []:
        functions = np.concatenate([known, *(span.blocks[key].on_rows() for key in keys)])
        assert_allclose(span.only(keys).residuals(values), less_fit(values, functions), atol=1e-4)
    left = less_fit(blocks["ab"].on_rows(), np.concatenate([known, blocks["a"].on_rows()]))
    assert_allclose(span.only(["a"]).outside(blocks["ab"]).covariance, left @ left.T, atol=1e-7)


def test_walds_test_is_the_loss_of_fit():
    blocks, rng = blocks_of(600), np.random.default_rng(0)
    span = Span(Projection.of_groups(Groups.single(600))).including(blocks)
    y = rng.normal(size=(1, 600)) + 5 * blocks["b"].on_rows()[:1]
    y -= y.mean()
    others = written_out(blocks[key] for key in ("a", "labels", "three"))
    square = np.square(less_fit(y, others) - less_fit(y, written_out(blocks.values()))).sum()
    for variance in 0.5, 2:  # only a larger robust variance counts
        regressand = Regressand(y, y, Noise(np.full((1, 600), variance), None))
        logs, novelty = wald_tests(span, regressand, {0: ["b", "ab"]})
        assert_allclose(logs, ChiSquare(square / max(variance, 1), 14).log_pvalue, rtol=1e-4)
    assert_allclose(novelty, np.square(less_fit(blocks["b"][:1].on_rows(), others)).sum())


@pytest.mark.parametrize(("share", "size"), [(0.99, 2), (1.01, 4)])
def test_a_term_does_not_grow_for_a_slight_flaw(share, size):
    scores = np.sqrt([[0, 0, 0, share * LEAST_FLAW * 1e6]])
    assert better_size(scores, np.eye(4), 2, 10**6) == size


def test_a_block_is_cut_with_its_unbinned_rows():
    block = Block(np.zeros(3, np.uint16), np.array([[1.0], [0], [2]]), {1: np.arange(3.0)})
    assert_equal(block[1:].on_rows(), [[0, 1, 2], [2, 2, 2]])
    assert not block[:1].unbinned


@pytest.mark.parametrize("seed", range(3))
def test_a_copy_gets_no_credit_for_a_flaw_that_another_column_follows(seed):
    rng, n = np.random.default_rng(seed), 20_000
    hour = rng.integers(24, size=n).astype(float)
    other = (hour % 12 > 5) + hour / 6 + rng.normal(size=n) / 2
    y = np.sin(hour) + np.sin(hour / 2) + (hour - 12) ** 2 / 50 + other + rng.normal(size=n) / 3
    response = Response(Target("gaussian", y[:, None]), own_scale=True)
    model = Model(response, Projection.of_groups(Groups.single(n)), None, link=False)
    model.add({0: Basis(other, False)}, 8)
    model.add({1: Basis(hour, False)}, 0)  # too few functions for its waves
    copy = Basis(hour + 2 * rng.normal(size=n), False)
    assert model.try_term({2: copy}, model.residual, -1).log_pvalue > -5
