"""HSIC as a PyTorch loss. Nothing here is compiled against PyTorch."""

import math
from typing import TYPE_CHECKING, Any

import numpy as np

from fasthsic._input.options import check_positive
from fasthsic._methods.learning.loss import Gradient, two_sided_loss
from fasthsic._system.extras import require

if TYPE_CHECKING:
    import torch
else:
    torch = require("torch", "torch")

__all__ = ["HSICLoss"]


def _to_host(tensor: torch.Tensor) -> np.ndarray:
    try:
        array = tensor.cpu().numpy(force=True)
    except TypeError:  # NumPy has no sparse layout and no bfloat16
        array = tensor.cpu().to_dense().double().numpy(force=True)
    return array.reshape(len(array), math.prod(array.shape[1:])) if array.ndim > 2 else array


def _to_device(gradient: Gradient, scale: float, like: tuple) -> torch.Tensor | None:
    if gradient is None:
        return None
    # Scaled before it is rounded, so that a loss scale can lift it into half precision's range.
    shape, dtype, device = like
    host = (gradient * scale).astype(np.float64 if dtype == torch.float64 else np.float32)
    tensor = torch.from_numpy(host.reshape(shape))  # autograd casts it to a narrower dtype
    return tensor if device.type == "cpu" else tensor.to(device)


class _HSIC(torch.autograd.Function):
    """Attaches gradients, which come from the same pass as the value, to the graph."""

    @staticmethod
    def forward(context: Any, x: torch.Tensor, y: torch.Tensor, sigmas: Any) -> torch.Tensor:
        move_x, move_y, _ = context.needs_input_grad
        value, in_x, in_y = two_sided_loss(
            _to_host(x), _to_host(y), sigmas, move_x, move_y or not move_x
        )
        context.sides = in_x, (x.shape, x.dtype, x.device), in_y, (y.shape, y.dtype, y.device)
        dtype = torch.promote_types(x.dtype, y.dtype)
        return torch.scalar_tensor(
            value,
            dtype=dtype if dtype.is_floating_point else torch.get_default_dtype(),
            device=y.device if x.is_cpu else x.device,
        )

    @staticmethod
    def backward(context: Any, *upstream: torch.Tensor) -> Any:
        if torch.is_grad_enabled():
            raise RuntimeError("HSICLoss has no second derivative, so create_graph must be False")
        (in_x, x, in_y, y), scale = context.sides, upstream[0].item()
        return _to_device(in_x, scale, x), _to_device(in_y, scale, y), None


def _apply(x: torch.Tensor, y: torch.Tensor, sigmas: Any) -> torch.Tensor:
    return _HSIC.apply(x, y, sigmas)


class HSICLoss(torch.nn.Module):
    """``tr(KHLH) / (n - 1)^2`` of a batch, with Gaussian kernels and gradients for both arguments.

    Call it as ``loss(x, y)`` on tensors whose first axis is the batch; further axes are flattened.
    The result is a scalar of their dtype, on their device. The arithmetic is in float64 on the
    host, in memory linear in the batch size. There is no second derivative.

    Parameters
    ----------
    sigma_x, sigma_y : float, optional
        Bandwidths. The default is `fasthsic.median_sigma` of each batch. Either way they count as
        constants in the gradient.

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

    def __init__(self, sigma_x: float | None = None, sigma_y: float | None = None) -> None:
        super().__init__()
        self.sigma_x = None if sigma_x is None else check_positive(sigma_x, "sigma_x")
        self.sigma_y = None if sigma_y is None else check_positive(sigma_y, "sigma_y")

    def forward(self, x: torch.Tensor, y: torch.Tensor) -> torch.Tensor:
        for name, value in (("x", x), ("y", y)):
            if not isinstance(value, torch.Tensor):
                raise TypeError(f"{name} must be a tensor; got {type(value).__name__}")
        apply = torch.compiler.disable(_apply) if torch.compiler.is_compiling() else _apply
        return apply(x, y, (self.sigma_x, self.sigma_y))

    def extra_repr(self) -> str:
        return f"sigma_x={self.sigma_x}, sigma_y={self.sigma_y}"
