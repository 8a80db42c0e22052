"""HSIC as a PyTorch loss. Nothing here is compiled against PyTorch."""

from typing import TYPE_CHECKING, Any

import numpy as np

from fasthsic._kernels.extras import require
from fasthsic._kernels.options import check_positive
from fasthsic._methods.learning.loss import two_sided_loss

if TYPE_CHECKING:
    import torch
else:
    torch = require("torch", "torch")

__all__ = ["HSICLoss"]


def _to_host(tensor: torch.Tensor) -> np.ndarray:
    if tensor.layout != torch.strided:
        tensor = tensor.to_dense()
    if tensor.dtype == torch.bfloat16:  # NumPy has no such type
        tensor = tensor.float()
    return (tensor.flatten(1) if tensor.ndim > 2 else tensor).numpy(force=True)


def _to_device(gradient: np.ndarray, like: torch.Tensor) -> torch.Tensor:
    # Half precision would flush a gradient to 0 before a loss scale could lift it.
    single = like.dtype != torch.float64
    host = gradient.astype(np.float32) if single else gradient
    return torch.from_numpy(host.reshape(like.shape)).to(like.device)


class _HSIC(torch.autograd.Function):
    """Attaches gradients, which come from the same pass as the value, to the graph."""

    @staticmethod
    def forward(context: Any, x: torch.Tensor, y: torch.Tensor, sigmas: Any) -> torch.Tensor:
        move_x, move_y, _ = context.needs_input_grad
        value, in_x, in_y = two_sided_loss(
            _to_host(x), _to_host(y), sigmas, move_x, move_y or not move_x
        )
        context.save_for_backward(
            _to_device(in_x, x) if move_x and in_x is not None else None,
            _to_device(in_y, y) if move_y and in_y is not None else None,
        )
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
        in_x, in_y = (
            None if gradient is None else gradient * upstream[0].to(gradient.device)
            for gradient in context.saved_tensors
        )
        return in_x, in_y, None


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
    (0.0174, (200,))
    """

    def __init__(self, sigma_x: float | None = None, sigma_y: float | None = None) -> None:
        super().__init__()
        self.sigma_x = None if sigma_x is None else check_positive(sigma_x, "sigma_x")
        self.sigma_y = None if sigma_y is None else check_positive(sigma_y, "sigma_y")

    @torch.compiler.disable
    def forward(self, x: torch.Tensor, y: torch.Tensor) -> torch.Tensor:
        for name, value in (("x", x), ("y", y)):
            if not isinstance(value, torch.Tensor):
                raise TypeError(f"{name} must be a tensor; got {type(value).__name__}")
        return _HSIC.apply(x, y, (self.sigma_x, self.sigma_y))

    def extra_repr(self) -> str:
        return f"sigma_x={self.sigma_x}, sigma_y={self.sigma_y}"
