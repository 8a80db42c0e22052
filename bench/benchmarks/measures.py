"""Time and peak memory of the dependence measures."""

import fasthsic

from .samples import dependent_pair, network_layers


class Shapes:
    params = ([(100, 1), (5_000, 1), (5_000, 2), (5_000, 10), (2_000, 500)],)
    param_names = ("shape",)

    def setup(self, shape):
        self.X, self.Y = dependent_pair(*shape)

    def time_hsic(self, shape):
        fasthsic.hsic(self.X, self.Y)

    def time_median_sigma(self, shape):
        fasthsic.median_sigma(self.X)

    def time_nystrom_factor(self, shape):
        fasthsic.nystrom_factor(self.X, 1.0, n_basis=50)

    def peakmem_hsic(self, shape):
        fasthsic.hsic(self.X, self.Y)


class OneLongColumn:
    params = ([100_000, 1_000_000], ["standard_normal", "lognormal", "standard_cauchy"])
    param_names = ("n", "distribution")

    def setup(self, n, distribution):
        self.X, self.Y = dependent_pair(n, 1, distribution)

    def time_hsic(self, n, distribution):
        fasthsic.hsic(self.X, self.Y)

    def peakmem_hsic(self, n, distribution):
        fasthsic.hsic(self.X, self.Y)


class LongMedian:
    params = (["two columns", "repeated rows"],)
    param_names = ("kind",)

    def setup(self, kind):
        X = dependent_pair(200_000, 2 if kind == "two columns" else 5)[0]
        self.X = X if kind == "two columns" else X.round()

    def time_median_sigma(self, kind):
        fasthsic.median_sigma(self.X)


class Layers:
    params = (
        [(2_000, 500, 2), (2_000, 384, 7), (200, 4_096, 4)],
        ["linear", "gaussian"],
        ["float32", "float64"],
    )
    param_names = ("rows, width and layers", "kernel", "dtype")

    def setup(self, shape, kernel, dtype):
        self.layers = [layer.astype(dtype) for layer in network_layers(*shape)]

    def time_cka(self, shape, kernel, dtype):
        fasthsic.cka(self.layers, kernel=kernel)

    def time_cka_in_batches(self, shape, kernel, dtype):
        fasthsic.cka(self.layers, kernel=kernel, batch_size=128)

    def peakmem_cka(self, shape, kernel, dtype):
        fasthsic.cka(self.layers, kernel=kernel)
