"""Tensors on the CPU are arrays."""

import numpy as np
import pytest
import torch
from fresh import run_python

from fasthsic import (
    cka,
    conditional_hsic_test,
    hsic,
    hsic_lasso,
    hsic_loss,
    hsic_test,
    nhsic_matrix,
)
from fasthsic.compat import HSICLasso
from fasthsic.sklearn import HSICLassoSelector, HSICRegressor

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
    assert cka({1: tensor[:, None]}, [y]) == pytest.approx(cka(values, y.tolist()))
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


@pytest.mark.filterwarnings("ignore:.*MaskedTensor")
def test_a_masked_tensor_is_refused_and_the_remedy_works():
    masked = torch.masked.masked_tensor(X, X < 2)
    for function in (hsic, hsic_lasso):
        with pytest.raises(TypeError, match="X is a MaskedTensor, whose values are not in its own"):
            function(masked, y)
    kept = (X < 2).all(dim=1)
    assert hsic(masked.to_tensor(torch.nan), y, nan_policy="omit") == hsic(X[kept], y[kept])


def test_a_distributed_tensor_is_refused_and_the_remedy_works():
    process = run_python(
        """
        import os, pytest, torch, torch.distributed as dist, fasthsic
        from torch.distributed._tensor import DeviceMesh, Shard, distribute_tensor
        from fasthsic.torch import HSICLoss
        dist.init_process_group("gloo", store=dist.HashStore(), rank=0, world_size=1)
        X = torch.randn(50, 3)
        spread = distribute_tensor(X, DeviceMesh("cpu", [0]), [Shard(0)])
        with pytest.raises(TypeError, match="X is a DTensor"):
            fasthsic.hsic(spread, X)
        with pytest.raises(NotImplementedError, match="fasthsic.loss.* sharding"):
            HSICLoss()(spread, spread)
        assert fasthsic.hsic(spread.full_tensor(), X) == fasthsic.hsic(X, X)
        os._exit(0)  # without waiting for Gloo's threads
    """,
        GLOO_SOCKET_IFNAME="lo",
    )
    assert process.returncode == 0, process.stderr


def published(features, target):
    model = HSICLasso()
    return model.input(features, target) and model.regression(1) and model.Xty


@pytest.mark.parametrize(
    "call",
    [
        nhsic_matrix,
        published,
        lambda features, target: hsic_loss(features, target)[1],
        lambda features, target: conditional_hsic_test(features, target, features[:, 0]).statistic,
        HSICLassoSelector(1).fit_transform,
        lambda features, target: HSICRegressor().fit(features, target).predict(features),
    ],
)
def test_other_functions_take_bfloat16_with_gradients(call):
    tensors = [tensor.bfloat16().requires_grad_() for tensor in (X, y)]
    expected = call(*(np.array(tensor.tolist()) for tensor in tensors))
    np.testing.assert_allclose(call(*tensors), expected, rtol=1e-6)
