"""The gamma approximation of Gretton et al. (2008), A kernel statistical test of independence.

tr(KHLH) / n is taken to be a gamma variable with its null's mean and variance.
"""

from fasthsic._gram.centred_pair import gretton_sums
from fasthsic._gram.kernel import Kernel
from fasthsic._methods.independence.result import HSICTestResult
from fasthsic._nulls.distributions import Gamma

LEAST_ROWS = 6


def gamma_test(x: Kernel, y: Kernel, n_basis: int | None = None) -> HSICTestResult:
    """The test of tr(KHLH) / n. Unless a variable is constant, `distribution` is a `Gamma`."""
    n, sigmas = x.n, (x.sigma, y.sigma)
    if not (x.constant or y.constant):
        sums = gretton_sums(x, y, n_basis)
        pairs = n * (n - 1)
        mean = sums.traces[0] * sums.traces[1] / (pairs * (n - 1))
        variance = 2 * (n - 4) * (n - 5) / (pairs**2 * (n - 2) * (n - 3)) * sums.squared_products
        if mean > 0 and variance > 0:
            null = Gamma(mean * mean / variance, n * variance / mean)
            return HSICTestResult.under(null, sums.product / n, "gamma", sigmas, sums.n_basis)
    return HSICTestResult.without_evidence("gamma", sigmas)
