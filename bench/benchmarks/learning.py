"""Time and peak memory of the loss and of what is fitted with it."""

import fasthsic

from .samples import dependent_pair, network_layers


class Loss:
    params = ([(128, 20, 1), (4_096, 1, 1), (4_096, 20, 1), (4_096, 10, 10), (100_000, 1, 1)],)
    param_names = ("shape",)

    def setup(self, shape):
        n, x_columns, columns = shape
        self.X, Y = dependent_pair(n, x_columns)
        self.residual = Y[:, :columns]

    def time_hsic_loss(self, shape):
        fasthsic.hsic_loss(self.X, self.residual, 2.0, 2.0)

    def peakmem_hsic_loss(self, shape):
        fasthsic.hsic_loss(self.X, self.residual, 2.0, 2.0)


class NormalisedLoss:
    params = ([(128, 512), (1_024, 2_048), (8_192, 32)], ["gaussian", "linear"])
    param_names = ("shape", "kernel")

    def setup(self, shape, kernel):
        self.X, self.Y = network_layers(*shape, 2)

    def time_hsic_loss(self, shape, kernel):
        fasthsic.hsic_loss(
            self.X, self.Y, kernel_x=kernel, kernel_residual=kernel, normalize=True, unbiased=True
        )


class CausalDirection:
    params = ([500, 10_000],)
    param_names = ("n",)

    def setup(self, n):
        self.x, self.y = dependent_pair(n)

    def time_causal_direction(self, n):
        fasthsic.causal_direction(self.x, self.y)
