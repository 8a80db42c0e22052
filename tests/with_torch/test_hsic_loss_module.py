import itertools
import pickle

import numpy as np
import pytest
import torch
from fresh import run_python
from torch.fx.experimental.proxy_tensor import make_fx
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_map_only

import fasthsic
from fasthsic.torch import HSICLoss

KERNELS = ["gaussian", "linear", "delta"]
TOLERANCES = {torch.bfloat16: 1e-2, torch.float32: 1e-5, torch.float64: 1e-9}  # of a gradient


def batch(n=40, p=3, q=2, dtype=torch.float64):
    rng = np.random.default_rng(0)
    return [torch.tensor(rng.normal(size=(n, d)), dtype=dtype, requires_grad=True) for d in (p, q)]


def at_fixed_scale(A):
    """The same values, standardised and scaled back by constants, so no gradient changes scale."""
    mean = A.mean(dim=0)
    norm = (A - mean).norm()
    return (A - mean) / norm * norm.detach() + mean


def dense_loss(x, y, sigma_x, sigma_y):
    K, L = (
        torch.exp(-(A[:, None] - A).square().sum(-1) / (2 * sigma**2))
        for A, sigma in ((x, sigma_x), (y, sigma_y))
    )
    H = torch.eye(len(x), dtype=x.dtype) - 1 / len(x)
    return torch.trace(K @ H @ L @ H) / (len(x) - 1) ** 2


@pytest.mark.parametrize("shape", [(2, 1, 1), (20, 3, 2), (12, 45, 8), (140, 2, 1), (450, 1, 1)])
def test_gradcheck(shape):
    loss = HSICLoss(shape[1] ** 0.5, 1.5)
    assert torch.autograd.gradcheck(loss, batch(*shape), eps=1e-5, atol=1e-10, rtol=1e-6)


@pytest.mark.parametrize("shape", [(128, 1, 1), (300, 50, 7), (600, 1, 1), (600, 4, 2)])
@pytest.mark.parametrize("sigmas", [(4.0, 1.5), (None, None)])
def test_matches_dense_autograd(shape, sigmas):
    inputs = batch(*shape)
    used = [s or fasthsic.median_sigma(A.detach()) for s, A in zip(sigmas, inputs, strict=True)]
    held = inputs if sigmas[0] else map(at_fixed_scale, inputs)
    found, expected = (
        (value, *torch.autograd.grad(-3 * value, inputs))
        for value in (HSICLoss(*sigmas)(*inputs), dense_loss(*held, *used))
    )
    torch.testing.assert_close(found, expected, rtol=1e-8, atol=1e-14)


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16, torch.float32, torch.float64])
def test_is_at_least_float32_and_honours_a_loss_scale(dtype):
    x, y = batch(dtype=dtype)
    wide = [A.detach().double().requires_grad_() for A in (x, y)]
    value, expected = HSICLoss(30.0, 1.0)(x, y), dense_loss(*wide, 30.0, 1.0)
    (1024 * value).backward()
    (1024 * expected).backward()
    torch.testing.assert_close(value, expected.to(torch.promote_types(dtype, torch.float32)))
    torch.testing.assert_close(y.grad, wide[1].grad.to(dtype), rtol=1e-2, atol=1e-7)


def dense_estimate(x, y, kernels, normalize, unbiased):
    n, matrices = len(x), []
    for A, kernel in zip((x, y), kernels, strict=True):
        if kernel == "delta":
            K = (A[:, None] == A).double()
            K = K / K.sum(dim=0)
        else:
            A = A.double().flatten(1)
            K = (A := at_fixed_scale(A) if kernel == "gaussian" else A) @ A.T
            squares = K.diagonal() + K.diagonal()[:, None] - 2 * K
            if kernel == "gaussian":
                K = torch.exp(-squares / 2 / fasthsic.median_sigma(A) ** 2)
        keep = 1 - unbiased * torch.eye(n)
        sums = (K * keep).sum(dim=0) / (n - 2 * unbiased)
        matrices.append((K - sums - sums[:, None] + sums.sum() / (n - unbiased)) * keep)
    A, B = matrices
    divisor = A.norm() * B.norm() if normalize else n * (n - 3) if unbiased else (n - 1) ** 2
    return (A * B).sum() / divisor


@pytest.mark.parametrize("kernels", list(itertools.product(["gaussian", "linear"], KERNELS)))
@pytest.mark.parametrize("normalize", [False, True])
@pytest.mark.parametrize("unbiased", [False, True])
@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float32, torch.float64])
def test_options_match_dense_autograd(kernels, normalize, unbiased, dtype):
    x, y = batch(140, 75, 8, dtype)
    other = (x[:, 0] + y[:, 0]).round().long() if kernels[1] == "delta" else y + x[:, :8]
    loss = HSICLoss(
        kernel_x=kernels[0], kernel_y=kernels[1], normalize=normalize, unbiased=unbiased
    )
    images, other = x.view(140, 3, 5, 5), other.detach().requires_grad_(kernels[1] != "delta")
    found, expected = loss(images, other), dense_estimate(x, other, kernels, normalize, unbiased)
    assert found.item() == pytest.approx(
        expected.item(), rel=1e-9 if dtype == torch.float64 else 1e-5
    )
    moving = [A for A in (x, other) if A.requires_grad]
    for a, b in zip(*(torch.autograd.grad(v, moving) for v in (found, expected)), strict=True):
        assert (a - b).norm() < TOLERANCES[dtype] * b.norm()
    with torch.no_grad():
        torch.testing.assert_close(loss(images, other), found)


def test_under_autocast_the_loss_is_float32_and_a_small_one_does_not_vanish():
    (x, y), layer = batch(dtype=torch.float32), torch.nn.Linear(3, 50)
    with torch.autocast("cpu", torch.float16):
        value = HSICLoss(1e3, 1e3)(layer(x), y.half())
    assert value.dtype == torch.float32 and 0 < value < torch.finfo(torch.float16).tiny * 1e-4


def test_a_gradient_may_be_taken_twice():
    x, y = batch(p=50, dtype=torch.float32)
    value = HSICLoss(normalize=True)(x, y)
    value.backward(retain_graph=True)
    once = x.grad.clone()
    x.grad *= 3
    value.backward()
    torch.testing.assert_close(x.grad, 4 * once)


def test_the_arguments_may_be_resized_afterwards():
    x, y = (A.detach().clone() for A in batch())
    HSICLoss()(x, y)
    x.untyped_storage().resize_(0)
    assert len(y.resize_(4000)) == 4000
    with pytest.raises(ValueError, match="x is a tensor whose storage has been freed"):
        HSICLoss()(x, y[:40])


def test_a_module_pickled_without_the_options_has_their_defaults():
    loss = HSICLoss(1.0)
    for name in ("kernel_x", "kernel_y", "normalize", "unbiased"):
        delattr(loss, name)
    assert pickle.loads(pickle.dumps(loss))(*batch()) == HSICLoss(1.0)(*batch())


def test_either_argument_may_be_fixed_and_any_shape_is_flattened():
    x, y = batch(p=6, q=1)
    loss = HSICLoss(2.0, 1.0)
    in_x, in_y = torch.autograd.grad(loss(x, y), (x, y))
    torch.testing.assert_close(torch.autograd.grad(loss(x.view(40, 2, 3), y.detach()), x)[0], in_x)
    torch.testing.assert_close(torch.autograd.grad(loss(x.detach(), y[:, 0]), y)[0], in_y)
    assert not loss(x.detach(), y.detach()).requires_grad
    torch.testing.assert_close(loss(x.detach().to_sparse(), y), loss(x, y))


def test_integer_and_boolean_arguments_count_as_numbers():
    x, y = batch(dtype=torch.float32)
    for group in (y > 0, (y > 0).long()):
        torch.testing.assert_close(HSICLoss()(x, group), HSICLoss()(x, group.float()))


def test_a_constant_batch_gives_exact_zeros():
    x, y = batch()
    value = HSICLoss(1.0, 1.0)(x, 0 * y + 5)
    value.backward()
    assert value == 0 and not x.grad.any()


def test_as_a_penalty_it_removes_a_nuisance():
    nuisance, signal = (A.detach() for A in batch(200, 1, 1))
    weight, loss = torch.ones((), dtype=torch.float64, requires_grad=True), HSICLoss(1.0, 1.0)
    optimiser = torch.optim.SGD([weight], lr=5)
    for _ in range(60):
        optimiser.zero_grad()
        loss(signal + weight * nuisance, nuisance).backward()
        optimiser.step()
    assert abs(weight) < 0.2


@pytest.mark.parametrize("normalize", [False, True])
def test_training_at_the_default_bandwidth_does_not_shrink_a_representation(normalize):
    inputs = batch(128, 8, dtype=torch.float32)[0].detach()
    weights, nuisance = torch.eye(8, requires_grad=True), inputs[:, :2]
    loss, optimiser = (
        HSICLoss(normalize=normalize),
        torch.optim.SGD([weights], 0.5 if normalize else 20),
    )
    before = loss(inputs, nuisance)
    for _ in range(300):
        optimiser.zero_grad()
        loss(inputs @ weights, nuisance).backward()
        optimiser.step()
    assert loss(inputs @ weights, nuisance) < before / 4
    assert 0.95 < (inputs @ weights).std() / inputs.std() < 1.2


@pytest.mark.parametrize("overflow", [torch.inf, torch.nan])
def test_a_grad_scaler_skips_a_step_that_overflowed(overflow):
    x, y = (A.detach() for A in batch(dtype=torch.float32))
    weights = torch.ones(3, requires_grad=True)
    optimiser, scaler = torch.optim.SGD([weights], 1), torch.amp.GradScaler("cpu", 1024)
    for added, is_skipped in ((overflow, True), (0, False)):
        optimiser.zero_grad()
        value = HSICLoss()(x * weights + added, y)
        scaler.scale(value).backward()
        scaler.step(optimiser)
        scaler.update()
        assert value.isnan() == (weights == 1).all() == is_skipped
    assert scaler.get_scale() == 512


@pytest.mark.filterwarnings("ignore:.*torch.jit.trace")
@pytest.mark.parametrize(
    "trace",
    [
        lambda loss, inputs: make_fx(loss)(*inputs),
        lambda loss, inputs: make_fx(loss, tracing_mode="symbolic")(*inputs),
        lambda loss, inputs: torch.export.export(loss, inputs).module(),
        lambda loss, inputs: torch.jit.trace(loss, inputs, check_trace=False),
    ],
)
def test_a_trace_follows_its_arguments(trace):
    (x, y), loss = batch(), HSICLoss(normalize=True)
    traced, other = trace(loss, (x, y)), (y + x[:, :2] ** 2).detach().requires_grad_()
    found, expected = (
        (value, *torch.autograd.grad(value, (x, other)))
        for value in (traced(x, other), loss(x, other))
    )
    torch.testing.assert_close(found, expected, rtol=0, atol=0)


def test_a_trace_without_gradients_does_not_pass_for_one_with_them():
    x, y = batch()
    traced = make_fx(HSICLoss())(x.detach(), y.detach())
    with pytest.raises(RuntimeError, match="traced without a gradient for x"):
        traced(x, y).backward()


class Elsewhere(torch.Tensor):
    """Stands for a tensor on an accelerator: its data is out of reach until copied to the CPU."""

    __torch_function__ = torch._C._disabled_torch_function_impl

    def __new__(cls, data):
        tensor = cls._make_wrapper_subclass(cls, data.shape, dtype=data.dtype, device="meta")
        tensor.held = data
        return tensor

    @classmethod
    def __torch_dispatch__(cls, function, types, args=(), kwargs=None):
        raise AssertionError("only Accelerator runs operations")


class Accelerator(TorchDispatchMode):
    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        kwargs, away = dict(kwargs or {}), any(isinstance(a, Elsewhere) for a in args)
        if kwargs.get("device") is not None:
            away, kwargs["device"] = kwargs["device"].type == "meta", torch.device("cpu")
        result = function(*tree_map_only(Elsewhere, lambda a: a.held, args), **kwargs)
        return tree_map_only(torch.Tensor, Elsewhere, result) if away else result


def test_tensors_on_another_device_go_through_the_host():
    inputs = batch(dtype=torch.float32)
    value = HSICLoss()(*inputs)
    expected = value, *torch.autograd.grad(value, inputs)
    with Accelerator():
        moved = [Elsewhere(A.detach()).requires_grad_() for A in inputs]
        value = HSICLoss()(*moved)
        found = value, *torch.autograd.grad(value, moved)
    assert all(A.device.type == "meta" for A in found)
    torch.testing.assert_close([A.held for A in found], list(expected))


def test_inside_a_compiled_function():
    def step(x, y):
        return HSICLoss(1.0, 1.0)(x.tanh(), y) * 2

    x, y = batch()
    found, expected = (
        f(x, y) for f in (torch.compile(step, backend="aot_eager", fullgraph=True), step)
    )
    torch.testing.assert_close(torch.autograd.grad(found, x), torch.autograd.grad(expected, x))


@pytest.mark.parametrize("imports", ["torch, fasthsic", "fasthsic, torch"])
def test_both_thread_pools_work_in_either_import_order(imports):
    process = run_python(f"""
        import {imports}
        from fasthsic.torch import HSICLoss
        threads, loss = torch.get_num_threads(), HSICLoss()
        x, weights = torch.randn(1000, 300), torch.randn(300, 5, requires_grad=True)
        for _ in range(3):
            y = (x @ weights).tanh()
            value = loss(x, y)
            value.backward()
        assert abs(value.item() / fasthsic.hsic(x, y.detach()) - 1) < 1e-6 and weights.grad.any()
        assert torch.get_num_threads() == threads
    """)
    assert process.returncode == 0, process.stderr


@pytest.mark.parametrize("sigmas", [(1.0, 1.0), (None, None)])
def test_bad_input_is_named(sigmas):
    (x, y), loss = batch(), HSICLoss(*sigmas)
    with pytest.raises(ValueError, match="x has 40, y has 39"):
        loss(x, y[1:])
    for rows in (0, 1):
        with pytest.raises(ValueError, match="x needs at least 2 rows"):
            loss(x[:rows, None], y[:rows])
    with pytest.raises(TypeError, match="x holds complex"):
        loss(x * 1j, y)
    with pytest.raises(TypeError, match="y must be a tensor"):
        loss(x, np.zeros(40))
    with pytest.raises(ValueError, match="sigma_y must be positive"):
        HSICLoss(1.0, -1.0)
    with pytest.raises(ValueError, match="sigma_x is given, but the linear kernel"):
        HSICLoss(1.0, kernel_x="linear")
    with pytest.raises(ValueError, match="kernel_y must be one of"):
        HSICLoss(kernel_y="rbf")
    with pytest.raises(ValueError, match="x needs at least 4 rows"):
        HSICLoss(*sigmas, unbiased=True)(x[:3], y[:3])
    with pytest.raises(RuntimeError, match="no second derivative"):
        torch.autograd.grad(loss(x, y), x, create_graph=True)
    with pytest.raises(RuntimeError, match="x has a tangent, but HSICLoss has no forward mode"):
        torch.func.jvp(loss, (x, y), (x, y))
