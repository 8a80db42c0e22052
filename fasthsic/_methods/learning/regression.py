"""Regression that makes the residual independent of the input (Mooij et al. 2009)."""

import math
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from fasthsic._gram import routes
from fasthsic._gram.bandwidths import fitting_bandwidth, standardise
from fasthsic._gram.gradients import Prepared, hsic_and_gradients
from fasthsic._gram.kernel import distance_kernel, make_kernel
from fasthsic._input.options import check_choice, check_count, check_positive
from fasthsic._input.tables import Table
from fasthsic._smoothing.expansion import Expansion, Features, principal_axes
from fasthsic._stored import stored
from fasthsic._system.threads import serial_blas

WIDTHS = (4, 2, 1, 0.5, 0.25, 0.125)  # of an expansion's functions, in bandwidths of X
# HSIC barely sees rough changes of the fit, and would spend them on cancelling its own sampling
# noise. The ridge objective, at this weight over sqrt(n), holds them at their start.
TETHERS = {"linear": 0.01, "gaussian": 0.1}
# A residual this small beside the target is rounding noise.
EXACT_FIT = 1e-10
# A fit that changes the residual's bandwidth by this factor has left the region of its start.
FAR = 1.5
FOLDS = 5
INFLATED = (
    "HSIC fell only by inflating the residuals, so no model of this form leaves them independent "
    "of X; the fit was left at its start"
)


@dataclass(frozen=True)
class Settings:
    """The options of `fasthsic.sklearn.HSICRegressor`."""

    kernel: str = "linear"
    alpha: float | None = None
    n_components: int = 100
    n_basis: int | None = None
    max_iter: int = 200
    tol: float = 1e-4

    def __post_init__(self) -> None:
        check_choice(self.kernel, "kernel", ("linear", "gaussian"))
        check_count(self.n_components, "n_components")
        check_count(self.max_iter, "max_iter")
        check_positive(self.tol, "tol", or_zero=True)
        if self.alpha is not None:
            check_positive(self.alpha, "alpha", or_zero=True)
        if self.n_basis is not None:
            check_count(self.n_basis, "n_basis")


@stored
@dataclass(frozen=True, eq=False)
class Scaling:
    """The map that standardised some columns, for new rows."""

    mean: np.ndarray
    deviation: np.ndarray  # infinite for a constant column

    @classmethod
    def of(cls, numbers: np.ndarray) -> tuple["Scaling", np.ndarray]:
        """The map, and the standardised numbers."""
        scores = standardise(numbers)
        span = np.ptp(scores, axis=0)
        deviation = np.ptp(numbers, axis=0) / np.where(span > 0, span, 1)
        mean = numbers[0] - scores[0] * deviation
        return cls(mean, np.where(span > 0, deviation, np.inf)), scores


@stored
class Descent(NamedTuple):
    """How the minimisation went."""

    iterations: int = 0
    trouble: str | None = None


@stored
@dataclass(frozen=True, eq=False)
class Model:
    """`offset` plus `weights` times the standardised columns, or their `expansion`."""

    scaling: Scaling
    expansion: Expansion | None
    weights: np.ndarray
    offset: float
    alpha: float
    descent: Descent

    @serial_blas
    def predict(self, X: np.ndarray) -> np.ndarray:
        scores = (X - self.scaling.mean) / self.scaling.deviation
        if self.expansion is None:
            return scores @ self.weights + self.offset
        return self.expansion.combine(scores, self.weights[:, None])[:, 0] + self.offset

    def line(self) -> tuple[np.ndarray, float]:
        """A linear model's slopes and intercept, in the units of the data."""
        slopes = self.weights / self.scaling.deviation
        return slopes, float(self.offset - slopes @ self.scaling.mean)


def _bandwidth(residual: np.ndarray) -> float:
    kernel = distance_kernel("gaussian", residual[:, None], fitting_bandwidth)
    return 0.0 if kernel.constant or kernel.sigma is None else kernel.sigma


def _input_kernel(scores: np.ndarray, n_basis: int | None) -> Prepared:
    table = Table("X", scores, np.empty((len(scores), 0), np.intp))
    kernel = make_kernel(table, fitting=True)
    return Prepared(kernel, n_basis or routes.rank_for_fit(kernel))


def _minimise(
    inputs: Prepared,
    features: np.ndarray,
    whitening: np.ndarray,
    residual: np.ndarray,
    settings: Settings,
    max_iter: int,
) -> Any:
    """L-BFGS on n HSIC + tether |z|^2, for a residual in bandwidths and weights moved by Mz."""
    from scipy.optimize import minimize

    n = len(residual)
    tether = TETHERS[settings.kernel] / math.sqrt(n)

    def objective(step: np.ndarray) -> tuple[float, np.ndarray]:
        moved = residual - features @ (whitening @ step)
        kernel = distance_kernel("gaussian", moved[:, None], 1.0)
        value, _, gradient = hsic_and_gradients(inputs, Prepared(kernel))
        assert gradient is not None
        slope = gradient[:, 0] @ features @ whitening
        return n * value + tether * (step @ step), 2 * tether * step - n * slope

    options = {"maxiter": max_iter, "gtol": settings.tol, "ftol": 1e-12}
    start = np.zeros(whitening.shape[1])
    return minimize(objective, start, jac=True, method="L-BFGS-B", options=options)


def _descend(
    inputs: Prepared, features: Features, y: np.ndarray, alpha: float, settings: Settings
) -> tuple[np.ndarray, Descent]:
    """The weights for a centred target of about unit scale, from the ridge solution."""
    ridge, centred = features.ridge(alpha), features.centred
    weights, whitening, iterations = ridge.weights(y @ centred), ridge.whitening().T, 0
    residual = y - centred @ weights
    sigma = _bandwidth(residual)
    while centred.any() and sigma > EXACT_FIT:
        if iterations >= settings.max_iter:
            return weights, Descent(iterations, "L-BFGS did not converge; raise max_iter")
        found = _minimise(
            inputs, centred, whitening, residual / sigma, settings, settings.max_iter - iterations
        )
        moved, iterations = weights + sigma * (whitening @ found.x), iterations + found.nit
        residual = y - centred @ moved
        before, sigma = sigma, _bandwidth(residual)
        if sigma > FAR * before:  # HSIC also falls as residuals fly many bandwidths apart
            return weights, Descent(iterations, INFLATED)
        weights = moved
        # Far narrower residuals mean that outliers had spoilt the start, so this is a new one.
        if found.status != 1 and sigma > before / FAR:
            break
    return weights, Descent(iterations)


class _Basis(NamedTuple):
    features: Features
    alpha: float
    mixing: np.ndarray  # turns the standardised columns, or their expansion, into the features
    expansion: Expansion | None = None


def _line(scores: np.ndarray, settings: Settings) -> _Basis:
    axes = principal_axes(scores)
    return _Basis(Features(scores @ axes), settings.alpha or 0.0, axes)


def _likeliest_expansion(
    scores: np.ndarray, inputs: Prepared, y: np.ndarray, settings: Settings
) -> _Basis:
    best, least, sigma = None, math.inf, inputs.kernel.sigma or 1.0
    for width in WIDTHS:
        expansion = Expansion.spanning(scores, width * sigma, settings.n_components)
        whitening = expansion.whitening()
        features = Features(expansion.combine(scores, whitening))
        cost, alpha = features.likeliest(y, settings.alpha)
        if best is None or cost < least:
            best, least = _Basis(features, alpha, whitening, expansion), cost
    assert best is not None
    return best


@serial_blas
def fit_models(X: np.ndarray, Y: np.ndarray, settings: Settings) -> list[Model]:
    """A model for each column of Y, from checked (n, columns) arrays of float64."""
    scaling, scores = Scaling.of(X)
    inputs = _input_kernel(scores, settings.n_basis)
    line = _line(scores, settings) if settings.kernel == "linear" else None
    target, targets = Scaling.of(Y)
    models = []
    for y, mean, deviation in zip(targets.T, target.mean, target.deviation, strict=True):
        basis = line or _likeliest_expansion(scores, inputs, y, settings)
        weights, descent = _descend(inputs, basis.features, y, basis.alpha, settings)
        weights *= deviation if y.any() else 0
        # HSIC cannot see a constant, so the intercept is what gives the residuals a mean of 0.
        offset = float(mean - basis.features.means @ weights)
        weights = basis.mixing @ weights
        models.append(Model(scaling, basis.expansion, weights, offset, basis.alpha, descent))
    return models


def held_out_residuals(X: np.ndarray, Y: np.ndarray) -> np.ndarray:
    """Residuals of standardised Y under Gaussian expansions, each row's from a fit without it.

    Row i is in fold i % FOLDS. The features and the ridge term are chosen once, for all folds.
    """
    scores, residuals, settings = standardise(X), standardise(Y), Settings("gaussian")
    every_row, folds = _input_kernel(scores, None), np.arange(len(X)) % FOLDS
    for column, y in enumerate(residuals.T.copy()):
        basis = _likeliest_expansion(scores, every_row, y, settings)
        for fold in range(FOLDS):
            seen, features = folds != fold, basis.features.centred
            part, mean = Features(features[seen]), y[seen].mean()
            inputs = _input_kernel(scores[seen], None)
            weights, _ = _descend(inputs, part, y[seen] - mean, basis.alpha, settings)
            residuals[~seen, column] -= mean + (features[~seen] - part.means) @ weights
    return residuals
