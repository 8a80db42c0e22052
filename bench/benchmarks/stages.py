"""Time and peak memory of selection in stages, and of the search for pairs."""

import numpy as np

import fasthsic

from .selection import count_problem, genotype_problem


def twenty_curves(X):
    return sum((np.square, np.sin, np.cos)[k % 3](X[:, k]) for k in range(20))


def curves_problem(n, d):
    X = np.random.default_rng(0).standard_normal((n, d))
    return X, twenty_curves(X)


def xor_problem(n, d):
    X = np.random.default_rng(0).random((n, d))
    return X, (X[:, 0] > 0.5) == (X[:, 1] > 0.5)


PROBLEMS = {
    "curves": (curves_problem, 1_000, 2_500),
    "xor": (xor_problem, 1_000, 2_048),
    "tall": (curves_problem, 30_000, 40),
    "sparse": (count_problem, 2_000, 1_000),
    "genotypes": (genotype_problem, 2_000, 2_000),
}


class Stages:
    params = (list(PROBLEMS),)
    param_names = ("problem",)

    def setup(self, problem):
        make, n, d = PROBLEMS[problem]
        self.X, self.y = make(n, d)

    def time_hsic_select(self, problem):
        fasthsic.hsic_select(self.X, self.y)

    def time_ten_single_columns(self, problem):
        fasthsic.hsic_select(self.X, self.y, 10, interactions=False)

    def time_hsic_interactions(self, problem):
        fasthsic.hsic_interactions(self.X, self.y)

    def peakmem_hsic_select(self, problem):
        fasthsic.hsic_select(self.X, self.y)
