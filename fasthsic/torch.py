"""HSIC as a PyTorch loss. Nothing here is compiled against PyTorch."""

from __future__ import annotations  # so that the site can be built without PyTorch

from typing import TYPE_CHECKING, Any

import numpy as np

from fasthsic._input.arrays import flattened, from_tensor
from fasthsic._methods.learning.loss import Gradient, LossOptions, two_sided_loss
from fasthsic._system.extras import require

if TYPE_CHECKING:
    import torch
else:
    torch = require("torch", "torch")

__all__ = ["HSICLoss"]


# As an operator of PyTorch's own, the loss is a node of any graph that is traced, exported or
# compiled. Its further results are the gradients, from the same pass, or empty if not asked for.
OPERATOR = "fasthsic::loss"
torch.library.define(
    OPERATOR,
    "(Tensor x, Tensor y, bool move_x, bool move_y, float? sigma_x, float? sigma_y, str kernel_x, "
    "str kernel_y, bool normalize, bool unbiased) -> (Tensor, Tensor, Tensor)",
)
OPTIONS = ("sigma_x", "sigma_y", "kernel_x", "kernel_y", "normalize", "unbiased")
Results = tuple[torch.Tensor, torch.Tensor, torch.Tensor]


def _to_host(tensor: torch.Tensor, name: str) -> np.ndarray:
    return flattened(from_tensor(tensor.cpu().to_dense(), name))


def _wide_dtype(*tensors: torch.Tensor) -> torch.dtype:
    """At least float32, so that a loss scale can still lift a gradient into half precision."""
    return torch.float64 if any(t.dtype == torch.float64 for t in tensors) else torch.float32


def _value(number: float, x: torch.Tensor, y: torch.Tensor) -> torch.Tensor:
    return torch.scalar_tensor(
        number, dtype=_wide_dtype(x, y), device=y.device if x.is_cpu else x.device
    )


def _gradient(array: Gradient, like: torch.Tensor) -> torch.Tensor:
    if array is None:
        return like.new_empty(0)
    array = np.ascontiguousarray(array).reshape(like.shape)  # the layout that traces expect
    return torch.from_numpy(array).to(like.device, _wide_dtype(like))


@torch.library.register_fake(OPERATOR)
def _nan_results(x: torch.Tensor, y: torch.Tensor, move_x: bool, move_y: bool, *_: Any) -> Results:
    in_x, in_y = (
        t.new_full(t.shape, torch.nan, dtype=_wide_dtype(t)) if moves else t.new_empty(0)
        for t, moves in ((x, move_x), (y, move_y))
    )
    return _value(torch.nan, x, y), in_x, in_y


@torch.library.impl(OPERATOR, "default")
def _results(x: torch.Tensor, y: torch.Tensor, move_x: bool, move_y: bool, *given: Any) -> Results:
    arrays = _to_host(x, "x"), _to_host(y, "y")
    options = LossOptions(given[:2], given[2:4], *given[4:])
    try:
        value, in_x, in_y = two_sided_loss(*arrays, options, move_x, move_y)
    except ValueError:
        if all(np.isfinite(array).all() for array in arrays):
            raise
        # A GradScaler learns of an overflow from the gradients, and skips that step.
        return _nan_results(x, y, move_x, move_y)
    return _value(value, x, y), _gradient(in_x, x), _gradient(in_y, y)


def _keep_gradients(ctx: Any, inputs: tuple, output: Results) -> None:
    ctx.save_for_backward(*output[1:])
    ctx.mark_non_differentiable(*output[1:])
    ctx.set_materialize_grads(False)


def _backward(ctx: Any, upstream: torch.Tensor | None, *_: None) -> tuple:
    if torch.is_grad_enabled():
        raise RuntimeError("HSICLoss has no second derivative, so create_graph must be False")
    gradients = [None, None]
    for k, gradient in enumerate(ctx.saved_tensors):
        if ctx.needs_input_grad[k] and upstream is not None:
            if not gradient.numel():
                raise RuntimeError(f"HSICLoss was traced without a gradient for {'xy'[k]}")
            gradients[k] = gradient * upstream.to(gradient.device)
    return *gradients, *[None] * 8


torch.library.register_autograd(OPERATOR, _backward, setup_context=_keep_gradients)


class HSICLoss(torch.nn.Module):
    """`fasthsic.hsic` or `fasthsic.nhsic` of a batch, with gradients for both arguments.

    Call it as ``loss(x, y)`` on tensors whose first axis is the batch; further axes are flattened.
    The result is a scalar on their device: float64 if either is, and else float32. The arithmetic
    is on the host, in memory linear in the batch size. There is no second derivative. NaN or
    infinity in an argument gives NaN, as the value and in the gradients.

    Parameters
    ----------
    sigma_x, sigma_y : float, optional
        Bandwidths of Gaussian kernels. The default is `fasthsic.median_sigma` of each batch. The
        value then ignores that argument's scale, and the gradient has no part that changes it.
    kernel_x, kernel_y : {"gaussian", "linear", "delta"}
        "delta" is for class labels, which get no gradient.
    normalize : bool
        Divide by the root of each argument's own HSIC, as `fasthsic.nhsic` and `fasthsic.cka` do.
    unbiased : bool
        Use the U-statistic, which needs four rows, and has a mean of 0 for independent arguments.

    References
    ----------
    Greenfeld and Shalit (2020), Robust learning with the Hilbert-Schmidt independence criterion.

    Examples
    --------
    >>> import torch
    >>> from fasthsic.torch import HSICLoss
    >>> x = torch.linspace(-1, 1, 200, requires_grad=True)
    >>> loss = HSICLoss()(x, x**2)
    >>> loss.backward()
    >>> round(loss.item(), 4), tuple(x.grad.shape)
    (0.033, (200,))
    """

    # The defaults, for a module that was pickled without these.
    kernel_x = kernel_y = "gaussian"
    normalize = unbiased = False

    def __init__(
        self,
        sigma_x: float | None = None,
        sigma_y: float | None = None,
        *,
        kernel_x: str = "gaussian",
        kernel_y: str = "gaussian",
        normalize: bool = False,
        unbiased: bool = False,
    ) -> None:
        super().__init__()
        LossOptions((sigma_x, sigma_y), (kernel_x, kernel_y), normalize, unbiased).check()
        self.sigma_x, self.sigma_y = (sigma and float(sigma) for sigma in (sigma_x, sigma_y))
        self.kernel_x, self.kernel_y = kernel_x, kernel_y
        self.normalize, self.unbiased = bool(normalize), bool(unbiased)

    def forward(self, x: torch.Tensor, y: torch.Tensor) -> torch.Tensor:
        for name, value in (("x", x), ("y", y)):
            if not isinstance(value, torch.Tensor):
                raise TypeError(f"{name} must be a tensor; got {type(value).__name__}")
            if torch.autograd.forward_ad.unpack_dual(value).tangent is not None:  # it would be lost
                raise RuntimeError(f"{name} has a tangent, but HSICLoss has no forward mode")
        x = x.detach() if self.kernel_x == "delta" else x
        y = y.detach() if self.kernel_y == "delta" else y
        moves = [torch.is_grad_enabled() and tensor.requires_grad for tensor in (x, y)]
        options = [getattr(self, name) for name in OPTIONS]
        return torch.ops.fasthsic.loss.default(x, y, *moves, *options)[0]

    def extra_repr(self) -> str:
        return ", ".join(f"{name}={getattr(self, name)!r}" for name in OPTIONS)
