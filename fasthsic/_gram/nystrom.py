"""Dense factors of a centred kernel, by Nystrom's method with adaptive landmarks.

Each round samples rows in proportion to what is left of their diagonal, picks the pivots that
remove the most trace among them, and extends those to all rows with matrix products: a blocked form
of the randomly pivoted Cholesky of Chen, Epperly, Tropp and Webber, with a systematic sample. It
factors K(a, b) - K(a, z) - K(z, b) + K(z, z) for a central row z. Centred, that is the same matrix
as K, but it is as small as the centred kernel, so the tolerance holds at any bandwidth.
"""

import math
from dataclasses import dataclass

import numpy as np

from fasthsic._gram.kernel import Kernel
from fasthsic._gram.sampling import by_size
from fasthsic._native.factors import dense
from fasthsic._native.tiles.gram import Gram
from fasthsic._system.memory import require_memory

# The share of the trace that an exact factor may lose: as the grid's, and ten times the rounding.
EXACT = 1e-13
ROUNDING = 1e-14  # of a row's residual, after some hundred subtractions
# One tile a round. Half of them at most become pivots, so that the rest can still judge the gain.
CANDIDATES = 128
# Pivots far smaller than some other row's residual would amplify rounding errors in that row.
ROUND_DEPTH = 1e-4


@dataclass(frozen=True)
class Factor:
    """HKH is about `matrix @ matrix.T`, and is never less."""

    matrix: np.ndarray  # (n, rank), with centred columns, in Fortran order
    lost: float  # about the share of the trace that is left out
    landmarks: np.ndarray  # the rows whose kernel functions span the columns


def factorize(kernel: Kernel, max_rank: int, tolerance: float = EXACT) -> Factor:
    """A factor that stops at `max_rank`, or once it loses under `tolerance` of the trace.

    The landmarks do not depend on the order of the rows.
    """
    max_rank = min(max_rank, kernel.n - 1)
    require_memory(
        8.0 * kernel.n * max_rank, f"a factor of {kernel.n:,} rows and rank {max_rank:,}"
    )
    factor = _grow(kernel, max_rank, tolerance, kernel.canonical_order(), insist=False)
    assert factor is not None
    return factor


def exact_factor(kernel: Kernel, max_rank: int, tolerance: float = EXACT) -> Factor | None:
    """A factor within `tolerance`, or None as soon as that looks to need over `max_rank`."""
    return _grow(kernel, max_rank, tolerance, np.arange(kernel.n), insist=True)


def _central_row(gram: Gram, order: np.ndarray) -> np.ndarray:
    """Of 32 evenly spaced rows, the nearest to their mean in the kernel's feature space."""
    sample = order[len(order) // 64 :: 1 + len(order) // 32]
    part = gram.take(sample)
    entries = part.against(part)
    return sample[[np.argmax(2 * entries.mean(axis=0) - entries.diagonal())]]


def _sample_candidates(residual: np.ndarray, order: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Rows and their weights, in proportion to the residual."""
    if len(order) <= CANDIDATES:
        return order, np.ones(len(order))
    candidates, weights = by_size(order, residual, CANDIDATES)
    worst = residual.argmax()
    if residual[worst] > 2 * residual[candidates].max():  # an outlier, which the draw missed
        return np.append(candidates, worst), np.append(weights, 1)
    return candidates, weights


def _grow(
    kernel: Kernel, max_rank: int, tolerance: float, order: np.ndarray, insist: bool
) -> Factor | None:
    gram, n = kernel.gram.in_double(), kernel.n  # the residuals of float32 products would be noise
    if kernel.constant:
        return Factor(np.empty((n, 0), order="F"), 0.0, order[:0])
    if kernel.name == "linear" and gram.rows.shape[1] <= max_rank:
        return Factor(np.subtract(gram.rows, gram.centre, order="F"), 0.0, order[:0])
    landmarks = _central_row(gram, order)
    anchor = gram.take(landmarks).against(gram)[0]
    anchor -= anchor[landmarks[0]] / 2
    residual = gram.diagonal() - 2 * anchor
    if residual.min() < -1e-6 * residual.max():  # beyond the rounding of a matrix in float32
        raise ValueError("a precomputed kernel must be positive semi-definite to be factored")
    trace = left = np.maximum(residual, 0, out=residual).sum()
    noise = ROUNDING * (residual + trace / n)
    features, rank = np.empty((0, n)), 0
    while left > tolerance * trace and rank < max_rank:
        candidates, weights = _sample_candidates(residual, order)
        part, known = gram.take(candidates), features[:rank].take(candidates, axis=1)
        anchored = part.against(part) - anchor[candidates] - anchor[candidates, None]
        pivots, cholesky, estimate = dense.choose_pivots(
            anchored - known.T @ known,
            weights,
            # A short first round lets a hopeless kernel be given up cheaply.
            min(max_rank - rank, CANDIDATES // 4 if insist and not rank else CANDIDATES // 2),
            ROUND_DEPTH * residual.max(),
            0.3 * tolerance * trace,  # with room for the error of a sample
        )
        if not len(pivots):
            break
        new_rank = rank + len(pivots)
        # The logarithm of the residual seldom falls faster later than it has so far. Until the
        # work is a small part of the budget, go on regardless: tied rows end abruptly.
        hopeless = estimate > trace * tolerance ** (new_rank / max_rank)
        if insist and hopeless and new_rank > max_rank / 8:
            return None
        if new_rank > len(features):  # rows that are never written take no memory
            # Room for three times the rank at the rate so far, which later rounds fall short of.
            rounds = math.log(tolerance) / math.log(min(max(estimate / trace, tolerance), 0.5))
            room = min(max_rank, int(new_rank * min(max(3 * rounds, 4), 16)))
            filled, features = features[:rank], np.empty((room, n))
            features[:rank] = filled
            del filled
        dense.extend(gram, candidates[pivots], anchor, cholesky, features, rank, residual)
        landmarks, rank = np.append(landmarks, candidates[pivots]), new_rank
        residual[residual <= noise] = 0
        left = residual.sum()
    if insist and left > tolerance * trace:
        return None
    features = features[:rank]
    if rank:
        dense.centre_features(features)
    return Factor(features.T, float(left / trace) if trace else 0.0, landmarks)


def cross_product(left: np.ndarray, right: np.ndarray) -> np.ndarray:
    """`left.T @ right` for tall matrices, on the core's threads."""
    if not left.size or not right.size:
        return np.zeros((left.shape[1], right.shape[1]))
    return dense.cross_product(np.asfortranarray(left), np.asfortranarray(right))
