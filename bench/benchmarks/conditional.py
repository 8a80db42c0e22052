"""Time and peak memory of the conditional and joint tests."""

import numpy as np

import fasthsic


def confounded(n, columns, distribution="standard_normal"):
    """X and Y, independent given Z."""
    rng = np.random.default_rng(0)
    Z = getattr(rng, distribution)(size=(n, columns)).astype(float)
    index, noise = Z.sum(axis=1, keepdims=True) / columns**0.5, 0.5 * rng.normal(size=(2, n, 1))
    return np.sin(index) + noise[0], np.tanh(index) + noise[1], Z


def independent(n, count):
    return tuple(np.random.default_rng(0).normal(size=(count, n, 1)))


class Conditional:
    params = ([(300, 3), (2_000, 2), (2_000, 50), (100_000, 2)],)
    param_names = ("shape",)

    def setup(self, shape):
        self.data = confounded(*shape)

    def time_conditional_hsic_test(self, shape):
        fasthsic.conditional_hsic_test(*self.data)

    def peakmem_conditional_hsic_test(self, shape):
        fasthsic.conditional_hsic_test(*self.data)


class Joint:
    params = ([(500, "permutation"), (500, "auto"), (10_000, "auto")],)
    param_names = ("case",)

    def setup(self, case):
        self.variables = independent(case[0], 3)

    def time_joint_hsic_test(self, case):
        fasthsic.joint_hsic_test(*self.variables, null=case[1], rng=0)
