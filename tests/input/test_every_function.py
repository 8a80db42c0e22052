"""Each argument of each public function refuses the same things, and reads the same libraries."""

import anndata
import dask.array as da
import dask.dataframe as dd
import netCDF4
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from input.test_paired import AMBIGUOUS, N, x
from scipy import sparse

import fasthsic as fh
from fasthsic import compat
from fasthsic.sklearn import HSICLassoSelector, HSICRegressor, hsic_scores

noise = np.random.default_rng(1).normal(size=(2, N))
y, z = pd.Series(x + noise[0] / 2), pd.Series(noise[1])
COLUMN = np.round(64 * x)[:, None] / 64  # exact in every store


def matrix(values):
    """scikit-learn wants two dimensions."""
    if isinstance(values, pd.Series):
        return values.to_frame()
    return np.reshape(values, (-1, 1)) if isinstance(values, list | np.ndarray) else values


def published(X, target, covars=None):
    model = compat.HSICLasso()
    model.input(X, target)
    model.regression(1, B=0, covars=covars)
    return model.Xty


CALLS = {
    "hsic": lambda v: fh.hsic(v, y),
    "nhsic": lambda v: fh.nhsic(y, v),
    "cka": lambda v: fh.cka(v, {"layer": y}),
    "nhsic_matrix X": lambda v: fh.nhsic_matrix(v, y),
    "nhsic_matrix Y": lambda v: fh.nhsic_matrix(y, v),
    "hsic_test X": lambda v: fh.hsic_test(v, y).log_pvalue,
    "hsic_test Y": lambda v: fh.hsic_test(y, v).log_pvalue,
    "joint": lambda v: fh.joint_hsic_test(y, z, v, null="gamma").statistic,
    "conditional X": lambda v: fh.conditional_hsic_test(v, y, z).statistic,
    "conditional Z": lambda v: fh.conditional_hsic_test(y, z, v).statistic,
    "screen X": lambda v: fh.hsic_screen(v, y).statistic,
    "screen y": lambda v: fh.hsic_screen(y, v).statistic,
    "screen covariates": lambda v: fh.hsic_screen(z, y, covariates=v).statistic,
    "lasso X": lambda v: fh.hsic_lasso(v, y, 1).relevance,
    "lasso y": lambda v: fh.hsic_lasso(y, v, 1).relevance,
    "lasso covariates": lambda v: fh.hsic_lasso(y, y + z, 1, covariates=v).relevance,
    "select X": lambda v: fh.hsic_select(v, y, 1).log_pvalue,
    "interactions y": lambda v: fh.hsic_interactions(pd.concat([y, z], axis=1), v).log_pvalue,
    "loss X": lambda v: fh.hsic_loss(v, y)[1],
    "loss residual": lambda v: fh.hsic_loss(y, v)[1],
    "causal_direction": lambda v: fh.causal_direction(v, y).score,
    "selector": lambda v: HSICLassoSelector(1).fit_transform(matrix(v), y),
    "hsic_scores": lambda v: hsic_scores(v, y)[0],
    "regressor X": lambda v: HSICRegressor().fit(matrix(v), y).predict(matrix(v)),
    "regressor y": lambda v: HSICRegressor().fit(matrix(y), v).coef_,
    "hsic_gam": lambda v: compat.hsic_gam(v, y),
    "hsic_test_gamma": lambda v: compat.hsic_test_gamma(y, v),
    "dowhy_test": lambda v: compat.dowhy_test(y, z, v),
    "HSICLasso X": lambda v: published(v, y),
    "HSICLasso y": lambda v: published(y, v),
    "HSICLasso covars": lambda v: published(y, y + z, v),
}
GAP = np.arange(N)[:, None] == 3
MISSING = r"row 3, column .* Missing cells: 1 of"
REFUSED = {
    **{kind: AMBIGUOUS[kind] for kind in ("question mark", "datetime64", "date objects")},
    "IDs": (pd.Series(AMBIGUOUS["IDs"][0]), "text of their own"),
    "survival": AMBIGUOUS["survival"],
    "another order": (pd.Series(x).sort_values(), r"different orders.*\.to_numpy\(\)"),
    "NA": (pd.Series(x, dtype="Float64").mask(GAP[:, 0]), MISSING),
    "null": (pl.DataFrame({"a": np.where(GAP[:, 0], None, x).tolist()}), MISSING),
    "masked Dask array": (da.ma.masked_array(da.from_array(COLUMN), GAP), MISSING),
}


@pytest.mark.parametrize("call", CALLS)
def test_refusals(call):
    for kind, (values, message) in REFUSED.items():
        if kind == "survival" and call in ("screen y", "lasso y", "interactions y"):
            continue  # these allow for censoring
        with pytest.raises(ValueError, match=message):
            CALLS[call](values)


@pytest.fixture(scope="module")
def stores(tmp_path_factory):
    folder = tmp_path_factory.mktemp("stores")
    index = pd.Index([f"c{k}" for k in range(N)], dtype=object)
    cells = anndata.AnnData(sparse.csr_matrix(COLUMN), pd.DataFrame(index=index))
    cells.write_h5ad(folder / "cells.h5ad")
    backed = anndata.read_h5ad(folder / "cells.h5ad", backed="r")
    with netCDF4.Dataset(folder / "packed.nc", "w") as file:
        file.createDimension("time", N)
        file.createDimension("station", 1)
        packed = file.createVariable("packed", "i2", ("time", "station"))
        packed.scale_factor = 1 / 64
        packed[:] = COLUMN
        columns = {"a": COLUMN[:, 0]}
        frames = [pl.DataFrame(columns), pl.LazyFrame(columns), pa.table(columns)]
        yield [*frames, dd.from_dict(columns, 2), da.from_array(COLUMN, 40), cells, backed, packed]
    backed.file.close()


@pytest.mark.parametrize("call", CALLS)
def test_libraries(call, stores):
    expected = np.asarray(CALLS[call](COLUMN), float).ravel()
    for values in stores:
        found = CALLS[call](values)
        found = np.asarray(found.toarray() if sparse.issparse(found) else found, float).ravel()
        np.testing.assert_allclose(found, expected, rtol=1e-5, err_msg=str(type(values)))


def test_the_selector_keeps_the_names_of_genes_and_the_gaps_of_a_mask():
    X = np.column_stack([z, x, z**2])
    cells = anndata.AnnData(X, var=pd.DataFrame(index=["Actb", "Gad1", "Th"]))
    selector = HSICLassoSelector(1, nan_policy="omit").fit(cells, y)
    assert list(selector.get_feature_names_out()) == ["Gad1"]
    with pytest.raises(ValueError, match="feature names of X must be those of the fit"):
        selector.transform(cells[:, [1, 0, 2]])
    masked = np.ma.array(X, mask=np.repeat(GAP, 3, axis=1))
    np.testing.assert_equal(
        selector.fit_transform(masked, y), masked[:, selector.selected_].filled(np.nan)
    )
