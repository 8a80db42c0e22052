"""What a model of covariates leaves of a column's kernel, against whole matrices."""

import numpy as np
import pytest
import selection_oracle as oracle
from scipy import sparse

from fasthsic._columns.targets import Covariates
from fasthsic._columns.unexplained import Unexplained
from fasthsic._native.reading.chunks import Chunk
from fasthsic._smoothing.groups import Groups
from fasthsic._smoothing.projection import Projection

N = 301
rng = np.random.default_rng(0)
C, SITE = rng.normal(size=(11, N)), np.arange(N) % 30
SPREAD, DIAGONAL = np.exp(C[0]) / np.exp(C[0]).mean(), rng.exponential(size=N)
SHAPES = np.tanh(C[:2]) - np.tanh(C[:2]).mean(axis=1, keepdims=True)
COLUMNS = {
    "normal": C[0] + rng.normal(size=N),
    "log-normal": np.exp(C[1] + rng.normal(size=N)),
    "genotypes": rng.binomial(2, 0.2 + 0.4 * (C[0] > 0)) * 1.0,
    "mostly zeros": rng.normal(size=N) * (rng.random(N) < 0.1),
    "3 categories": rng.choice(3, N, p=[0.2, 0.7, 0.1]) * 1.0,
    "16 categories": rng.integers(16, size=N) * 1.0,
    "17 categories": rng.integers(17, size=N) * 1.0,
    "40 categories": rng.integers(40, size=N) * 1.0,
}


def model_of(groups, rank):
    return Projection(Groups(SITE % groups), C[:0]).including(C[:rank])


def sums_of(model, x, categorical, as_sparse=False):
    flags, unexplained = (
        np.array([categorical]),
        Unexplained(Covariates(model, SPREAD, SHAPES), DIAGONAL),
    )
    chunk = Chunk(x[:, None], flags, allows_missing=True)
    if as_sparse:
        stored = sparse.csc_array(x[:, None])
        starts, rows = stored.indptr.astype(np.int64), stored.indices.astype(np.int32)
        chunk = Chunk(stored.data, flags, N, starts, rows, allows_missing=True)
    return [np.squeeze(field) for field in unexplained.sums(chunk, np.zeros(1, np.intp))]


@pytest.mark.parametrize("gaps", [0, 25])
@pytest.mark.parametrize(("groups", "rank"), [(1, 1), (30, 0), (5, 11)])
@pytest.mark.parametrize("name", COLUMNS)
def test_against_whole_matrices(name, groups, rank, gaps):
    x, model, categorical = COLUMNS[name].copy(), model_of(groups, rank), "categ" in name
    x[:gaps] = np.nan
    M = model.residuals(np.eye(N))
    K = M @ oracle.normalised(x, categorical) @ M
    weighted = np.linalg.eigvalsh(K * np.sqrt(np.outer(SPREAD, SPREAD)))[::-1]
    norm, spread_norm, noise = np.linalg.norm(K), np.linalg.norm(weighted), DIAGONAL / model.freedom
    shape_squares = np.vdot(K * K, SHAPES.T @ SHAPES)
    norm = max(np.sqrt(spread_norm**2 + shape_squares) / SPREAD[gaps:].mean(), norm)
    for as_sparse in (False, True):
        gain, diagonals, factor, triangles, leading = sums_of(model, x, categorical, as_sparse)
        assert diagonals == pytest.approx(K.diagonal() @ noise, rel=2e-4)
        assert factor == pytest.approx(gain * DIAGONAL.mean() / noise.mean())
        if len(np.unique(x[gaps:])) > 16 and categorical:  # from the diagonal alone
            assert gain == pytest.approx(1 / norm, rel=0.1)
            continue
        assert gain == pytest.approx(1 / norm, rel=1e-3)
        assert triangles == pytest.approx(np.sum((weighted / spread_norm) ** 3), rel=3e-3)
        np.testing.assert_allclose(leading, weighted[:3] / spread_norm, atol=0.05)


@pytest.mark.parametrize("categorical", [False, True])
@pytest.mark.parametrize("values", [1, 3, 30])
def test_a_column_that_the_model_determines(values, categorical):
    gain = sums_of(model_of(30, 2), SITE % values * 1.0, categorical)[0]
    # Of a number with many values, the last features are not looked at.
    assert gain == 0 or (values == 30 and not categorical and gain > 1000)
