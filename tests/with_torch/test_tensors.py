"""Tensors on the CPU are arrays."""

import numpy as np
import pytest
import torch

from fasthsic import hsic, hsic_lasso, hsic_test

X = torch.randn(80, 6, generator=torch.Generator().manual_seed(0))
y = X[:, 2] ** 2


@pytest.mark.parametrize(
    "tensor",
    [
        X,
        X.bfloat16(),
        X.half(),
        X.to(torch.float8_e4m3fn),
        X.clone().requires_grad_() * 2,
        X.bfloat16().requires_grad_(),
        X.T.contiguous().T,
        X.abs() > 1,
        (3 * X).long(),
    ],
)
def test_tensors_give_what_their_values_give(tensor):
    values = np.array(tensor.tolist(), float)
    assert hsic(tensor, y) == hsic(values, y.tolist())
    assert hsic_test(y, tensor[:, 2]).pvalue == hsic_test(y, values[:, 2]).pvalue
    result, expected = hsic_lasso(tensor, y, 1), hsic_lasso(values, y, 1)
    np.testing.assert_allclose(result.relevance, expected.relevance, atol=1e-6)
    assert (result.neighbors == expected.neighbors).all()


@pytest.mark.parametrize(
    "change", [lambda t: t.resize_(8000, 6), lambda t: t.untyped_storage().resize_(0)]
)
def test_a_tensor_may_be_resized_after_a_fit(change):
    tensor = X.clone()
    result = hsic_lasso(tensor, y, 1)
    change(tensor)
    with pytest.raises(RuntimeError, match="X has changed"):
        _ = result.neighbors


def test_other_tensors_are_refused():
    with pytest.raises(TypeError, match=r"X is a tensor on meta; pass X.cpu\(\)"):
        hsic(X.to("meta"), y)
    with pytest.raises(TypeError, match="X is a sparse tensor"):
        hsic(X.to_sparse(), y)
