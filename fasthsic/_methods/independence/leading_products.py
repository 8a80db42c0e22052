"""Which products of features a test keeps, where it must estimate their covariance.

HSIC is the sum of (sum_i f(x_i) g(y_i))^2 over all principal components f and g of two kernels.
Under independence such a product has the variance var(f) var(g), so few of them carry nearly all.
"""

from collections.abc import Sequence
from functools import reduce

import numpy as np

NEGLIGIBLE = 1e-4  # a product with this share of the greatest variance changes no p-value


def leading_products(variances: Sequence[np.ndarray], most: int) -> tuple[np.ndarray, ...]:
    """For each set of features, given their variances, its factor in each product that is kept."""
    products = reduce(np.multiply.outer, variances)
    ranking = np.argsort(-products, axis=None, kind="stable")[:most]
    kept = ranking[products.flat[ranking] > NEGLIGIBLE * products.max()]
    return np.unravel_index(kept, products.shape)
