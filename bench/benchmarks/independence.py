"""Time and peak memory of the test of independence."""

import numpy as np

import fasthsic

from .samples import dependent_pair


class Nulls:
    params = ([(100, 1), (2_000, 1), (2_000, 10)], ["auto", "gamma", "permutation"])
    param_names = ("shape", "null")

    def setup(self, shape, null):
        self.X, self.Y = dependent_pair(*shape)

    def time_hsic_test(self, shape, null):
        fasthsic.hsic_test(self.X, self.Y, null=null, rng=0)


class ManyRows:
    params = ([100_000, 1_000_000], [1, 2, 10])
    param_names = ("n", "columns")

    def setup(self, n, columns):
        self.X, self.Y = dependent_pair(n, columns)

    def time_hsic_test(self, n, columns):
        fasthsic.hsic_test(self.X, self.Y)

    def peakmem_hsic_test(self, n, columns):
        fasthsic.hsic_test(self.X, self.Y)


class Options:
    params = ([200, 20_000], ["default", "one bandwidth", "serial", "groups"])
    param_names = ("n", "option")

    def setup(self, n, option):
        self.X, self.Y = dependent_pair(n, 1)
        self.options = {
            "default": {},
            "one bandwidth": {"multiscale": False},
            "serial": {"serial": True},
            "groups": {"groups": np.arange(n) // 5},
        }[option]

    def time_hsic_test(self, n, option):
        fasthsic.hsic_test(self.X, self.Y, **self.options)


class TwoSamples:
    params = ([(200, 1), (200, 10), (5_000, 1), (5_000, 10), (100_000, 2), (10_000, 100)],)
    param_names = ("shape",)

    def setup(self, shape):
        self.A, self.B = dependent_pair(*shape)

    def time_mmd_test(self, shape):
        fasthsic.mmd_test(self.A, self.B)
