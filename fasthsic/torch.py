"""HSIC as a PyTorch loss. Nothing here is compiled against PyTorch."""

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


def _to_host(tensor: torch.Tensor, name: str) -> np.ndarray:
    return flattened(from_tensor(tensor.cpu().to_dense(), name))


def _to_device(gradient: Gradient, scale: float, like: tuple) -> torch.Tensor | None:
    if gradient is None:
        return None
    # Scaled before it is rounded, so that a loss scale can lift it into half precision's range.
    shape, dtype, device = like
    host = np.empty(gradient.shape, np.float64 if dtype == torch.float64 else np.float32)
    np.multiply(gradient, scale, out=host)
    tensor = torch.from_numpy(host.reshape(shape))  # autograd casts it to a narrower dtype
    return tensor if device.type == "cpu" else tensor.to(device)


class _HSIC(torch.autograd.Function):
    """Attaches gradients, which come from the same pass as the value, to the graph."""

    @staticmethod
    def forward(
        context: Any, x: torch.Tensor, y: torch.Tensor, options: LossOptions, is_recorded: bool
    ) -> torch.Tensor:
        move_x, move_y = context.needs_input_grad[:2] if is_recorded else (False, False)
        arrays = _to_host(x, "x"), _to_host(y, "y")
        value, in_x, in_y = two_sided_loss(*arrays, options, move_x, move_y)
        context.sides = in_x, (x.shape, x.dtype, x.device), in_y, (y.shape, y.dtype, y.device)
        dtype = torch.promote_types(x.dtype, y.dtype)
        dtype = dtype if dtype.is_floating_point else torch.get_default_dtype()
        return torch.scalar_tensor(
            value,
            dtype=dtype if dtype == torch.float64 else torch.float32,
            device=y.device if x.is_cpu else x.device,
        )

    @staticmethod
    def backward(context: Any, *upstream: torch.Tensor) -> Any:
        if torch.is_grad_enabled():
            raise RuntimeError("HSICLoss has no second derivative, so create_graph must be False")
        (in_x, x, in_y, y), scale = context.sides, upstream[0].item()
        return _to_device(in_x, scale, x), _to_device(in_y, scale, y), None, None


def _apply(x: torch.Tensor, y: torch.Tensor, options: LossOptions) -> torch.Tensor:
    return _HSIC.apply(x, y, options, torch.is_grad_enabled())


class HSICLoss(torch.nn.Module):
    """`fasthsic.hsic` or `fasthsic.nhsic` of a batch, with gradients for both arguments.

    Call it as ``loss(x, y)`` on tensors whose first axis is the batch; further axes are flattened.
    The result is a scalar on their device: float64 if either is, and else float32. The arithmetic
    is on the host, in memory linear in the batch size. There is no second derivative.

    Parameters
    ----------
    sigma_x, sigma_y : float, optional
        Bandwidths of Gaussian kernels. The default is `fasthsic.median_sigma` of each batch. Either
        way they count as constants in the gradient, so under the default a step can change a
        representation's scale without changing the loss; the manual says how to prevent that.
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
        apply = torch.compiler.disable(_apply) if torch.compiler.is_compiling() else _apply
        sigmas, kernels = (self.sigma_x, self.sigma_y), (self.kernel_x, self.kernel_y)
        return apply(x, y, LossOptions(sigmas, kernels, self.normalize, self.unbiased))

    def extra_repr(self) -> str:
        names = ("sigma_x", "sigma_y", "kernel_x", "kernel_y", "normalize", "unbiased")
        return ", ".join(f"{name}={getattr(self, name)!r}" for name in names)
