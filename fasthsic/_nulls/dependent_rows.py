"""The null of |s|^2, where s sums products of features over rows that are not independent.

The sums are still about normal with mean 0, so only their covariance changes. It is held as PP' for
some `parts` P, of shape (products, parts): the sums within each group, or under each shift in time.
"""

import math
from typing import NamedTuple

import numpy as np

from fasthsic._native.factors.dense import cross_product
from fasthsic._native.nulls.product_sums import cross_spectra, group_sums
from fasthsic._native.nulls.summary import LEADING
from fasthsic._nulls.distributions import FarTail, Gamma, Spectral
from fasthsic._nulls.moments import Moments, analytic_null

# Shifts by under this share of the series are left out: the dependence under test, or a lagged one,
# would pass for noise there.
NEAR_SHARE = 0.1
# A longer series is cut into segments, all shifted alike. That leaves thousands of shifts, and
# keeps the transforms in the cache.
MOST_SEGMENT_ROWS = 1 << 13
LEAST_PEERS = 12  # groups of the greatest weight, whose signs alone allow a p-value under 0.001


class ProductSums(NamedTuple):
    sums: np.ndarray  # s: (products,)
    parts: np.ndarray  # P


class Spectra:
    """The Fourier transforms of some features of a series."""

    def __init__(self, features: np.ndarray) -> None:
        from scipy.fft import next_fast_len

        rank, self.n = features.shape
        segments = -(-self.n // MOST_SEGMENT_ROWS)
        self.length = self.n if segments == 1 else next_fast_len(-(-self.n // segments), real=True)
        padded = np.zeros((rank, segments * self.length))
        padded[:, : self.n] = features
        # SciPy's transform starts a pool of threads, whatever the limit on them.
        self.transforms = np.fft.rfft(padded.reshape(rank, segments, self.length))


def _shifted_sums(left: Spectra, right: Spectra, i: np.ndarray, j: np.ndarray) -> np.ndarray:
    """(products, shifts): of features i[k] and j[k], under each circular shift of one series."""
    return np.fft.irfft(cross_spectra(left.transforms, right.transforms, i, j), left.length)


def shifted_parts(left: Spectra, right: Spectra, i: np.ndarray, j: np.ndarray) -> ProductSums:
    """From the far shifts. A shift keeps what each series has of its own past, and breaks their
    pairing."""
    near = max(round(NEAR_SHARE * left.length), 1)
    shifted = _shifted_sums(left, right, i, j)
    far = shifted[:, near : left.length - near + 1]
    return ProductSums(shifted[:, 0], far / math.sqrt(far.shape[1]))


def inflation(x: np.ndarray, y: np.ndarray) -> float:
    """The variance of x @ y over all shifts of two centred series, over that under shuffles.

    This is Bartlett's sum, over all lags, of the products of their autocorrelations.
    """
    first = np.zeros(1, np.intp)
    sums = _shifted_sums(Spectra(x[None]), Spectra(y[None]), first, first)
    return float(np.square(sums).mean() * len(x) / ((x @ x) * (y @ y)))


def deflated(log_pvalue: float, inflation: float) -> float:
    """The log p-value whose normal score is this one's over the root of `inflation`."""
    from scipy.special import log_ndtr, ndtri_exp

    return float(log_ndtr(ndtri_exp(log_pvalue) / math.sqrt(max(inflation, 1e-100))))


def capped_weights(counts: np.ndarray) -> np.ndarray:
    """For the rows of groups of these sizes: 1, or what makes a larger group weigh as the cap.

    The null flips the sign of each group's sum, so a few that outweighed the rest would leave it
    a few outcomes. The cap is the size of the LEAST_PEERS-th largest group, or else the median.
    """
    cap = np.sort(counts)[-min(LEAST_PEERS, len(counts) // 2 + 1)]
    return np.minimum(cap / counts, 1)


class InGroups:
    """Some features less their weighted means, with the rows of each group adjacent."""

    def __init__(self, features: np.ndarray, codes: np.ndarray, counts: np.ndarray) -> None:
        self.weights, self.ends = capped_weights(counts), counts.cumsum()
        self.shares = self.weights * counts / (self.weights @ counts)
        self.features = features.take(np.argsort(codes, kind="stable"), axis=1)
        self.features -= (self.features @ np.repeat(self.shares / counts, counts))[:, None]


def grouped_parts(left: InGroups, right: InGroups, i: np.ndarray, j: np.ndarray) -> ProductSums:
    """From the weighted sums of features i[k] and j[k] within each group."""
    parts = group_sums(left.features, right.features, i, j, left.ends)
    sums = parts @ left.weights
    # Centring takes a group's share of the weight from the variance of each of its features, but
    # only once from that of the sum of their products.
    parts *= left.weights / np.sqrt(1 - left.shares)
    return ProductSums(sums, parts)


def _outer_square(rows: np.ndarray) -> np.ndarray:
    """rows @ rows.T, on the core's threads."""
    columns = np.asfortranarray(rows.T)
    return cross_product(columns, columns)


def centred_null(sums: np.ndarray, parts: np.ndarray) -> tuple[float, Gamma | FarTail] | None:
    """|sums|^2 less its mean, and the null of that; None if it cannot vary.

    The null is that of |P e|^2 for random signs e, as in a wild bootstrap. With M = P'P less its
    diagonal, the variance is 2 tr(MM) and the third moment 8 tr(MMM). Normal e would count the
    parts' own squares as random too, and lose much power where parts are few.
    """
    covariance, own = _outer_square(parts), np.einsum("kg,kg->g", parts, parts)
    squares = np.vdot(covariance, covariance) - own @ own
    if not squares > 1e-12 * (own @ own):
        return None
    crossed = np.vdot(_outer_square(parts * np.sqrt(own)), covariance)
    cubes = np.vdot(covariance @ covariance, covariance) - 3 * crossed + 2 * own @ own**2
    statistic, deviation = float(sums @ sums - own.sum()), math.sqrt(2 * squares)

    def spectral() -> Spectral:
        leading = np.maximum(np.linalg.eigvalsh(covariance)[::-1][:LEADING] - own.mean(), 0)
        leading /= max(squares, leading @ leading) ** 0.5
        padded, one = (*leading.tolist(), *[0.0] * LEADING)[:LEADING], (1.0, *[0.0] * (LEADING - 1))
        return Spectral(deviation, float(cubes / squares**1.5), padded, one)

    moments = Moments(deviation, float(8 * cubes / deviation**3), float(len(own)), rough=False)
    return statistic, analytic_null(statistic, moments, spectral)
