"""Regression that makes the residual independent of the input (Mooij et al. 2009).

From the ridge solution v, L-BFGS minimises n HSIC(X, y - Fw) + t (w - v)'(F'F + alpha I)(w - v),
with the residual in units of its bandwidth. The second term is a proximal one. HSIC cannot see a
constant, so the intercept gives the residuals a mean of 0.
"""

import math
from dataclasses import dataclass
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from fasthsic._gram import routes
from fasthsic._gram.bandwidths import fitting_bandwidth, standardise
from fasthsic._gram.gradients import LossKernel, hsic_and_gradients
from fasthsic._gram.kernel import distance_kernel, make_kernel
from fasthsic._gram.scales import robust_scale
from fasthsic._input.options import check_choice, check_count, check_positive
from fasthsic._input.tables import Table
from fasthsic._smoothing.expansion import (
    Basis,
    Expansion,
    Features,
    gaussian_bases,
    likeliest_basis,
    principal_axes,
)
from fasthsic._stored import stored
from fasthsic._system.threads import serial_blas

if TYPE_CHECKING:
    from scipy.optimize import OptimizeResult

# HSIC barely sees rough changes of the fit, and would spend them on cancelling its own sampling
# noise. The ridge objective, at this weight over sqrt(n), holds them at their start.
PROXIMAL_WEIGHTS = {"linear": 0.01, "gaussian": 0.1}
# A residual this small beside the target is rounding noise.
EXACT_FIT = 1e-10
# A fit that changes the residual's bandwidth by this factor has left the region of its start.
FAR = 1.5
FOLDS = 5  # each fit then has nearly all the rows, at five times the cost of one
HELD_OUT_TOLERANCE = 1e-3  # a tenth of it takes 1.4 times the steps, for the same accuracy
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
    """The map that standardises some columns, by the values that are not wild."""

    mean: np.ndarray
    deviation: np.ndarray  # infinite for a constant column
    # Scores end at these, so that wild values stay apart from the rest but in range.
    lowest: np.ndarray | float = -math.inf
    highest: np.ndarray | float = math.inf

    @classmethod
    def of(cls, numbers: np.ndarray, bounded: bool = False) -> "Scaling":
        scale = robust_scale(numbers)
        deviation = np.where(scale.deviation > 0, scale.deviation, np.inf)
        if not bounded:
            return cls(scale.mean, deviation)
        lowest = np.where(np.isfinite(scale.low), scale.scores.min(axis=0), -np.inf)
        highest = np.where(np.isfinite(scale.high), scale.scores.max(axis=0), np.inf)
        return cls(scale.mean, deviation, lowest, highest)

    def __call__(self, numbers: np.ndarray) -> np.ndarray:
        return ((numbers - self.mean) / self.deviation).clip(self.lowest, self.highest)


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
        scores = self.scaling(X)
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


def _input_kernel(scores: np.ndarray, n_basis: int | None) -> LossKernel:
    kernel = make_kernel(Table.of("X", scores), fitting=True)
    return LossKernel(kernel, n_basis or routes.rank_for_fit(kernel))


def _minimise(
    inputs: LossKernel,
    features: np.ndarray,
    whitening: np.ndarray,
    residual: np.ndarray,
    settings: Settings,
    max_iter: int,
) -> "OptimizeResult":
    """L-BFGS on n HSIC + t |z|^2, for a residual in bandwidths and weights moved by Mz."""
    from scipy.optimize import minimize

    n = len(residual)
    t = PROXIMAL_WEIGHTS[settings.kernel] / math.sqrt(n)

    def objective(step: np.ndarray) -> tuple[float, np.ndarray]:
        moved = residual - features @ (whitening @ step)
        kernel = distance_kernel("gaussian", moved[:, None], 1.0)
        value, _, gradient = hsic_and_gradients(inputs, LossKernel(kernel))
        assert gradient is not None
        slope = gradient[:, 0] @ features @ whitening
        return n * value + t * (step @ step), 2 * t * step - n * slope

    options = {"maxiter": max_iter, "gtol": settings.tol, "ftol": 1e-12}
    start = np.zeros(whitening.shape[1])
    return minimize(objective, start, jac=True, method="L-BFGS-B", options=options)


def _descend(
    inputs: LossKernel, features: Features, y: np.ndarray, alpha: float, settings: Settings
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


def tame_rows(numbers: np.ndarray) -> np.ndarray:
    """A mask of the rows that have no wild value."""
    wild = robust_scale(numbers).wild
    return np.ones(len(numbers), bool) if wild is None else wild.sum(axis=1) == 0


def _without_wild_cells(X: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """X and the rows to fit a line to: those without a wild cell, while they are the majority.

    Else it is all rows, with the mean of its column's other values in place of each wild cell.
    """
    scale = robust_scale(X)
    if scale.wild is None:
        return X, np.ones(len(X), bool)
    if 2 * np.count_nonzero(tame := scale.wild.sum(axis=1) == 0) > len(X):
        return X, tame
    return np.where(scale.wild, scale.mean, X), np.ones(len(X), bool)


class _Problem:
    """The inputs of regressions on the same rows."""

    def __init__(self, X: np.ndarray, settings: Settings) -> None:
        self.settings, is_line = settings, settings.kernel == "linear"
        self.scaling = Scaling.of(X, bounded=not is_line)
        self.scores = self.scaling(X)
        self._inputs, self._line = _input_kernel(self.scores, settings.n_basis), None
        if is_line:
            axes = principal_axes(self.scores)
            self._line = Basis(Features(self.scores @ axes), axes)

    def basis(self, y: np.ndarray) -> tuple[Basis, float]:
        """With the weight of its ridge term."""
        sigma, settings = self._inputs.kernel.sigma or 1.0, self.settings
        if self._line:
            return self._line, settings.alpha or 0.0
        bases = gaussian_bases(self.scores, sigma, settings.n_components)
        return likeliest_basis(bases, y, settings.alpha)

    def fit(self, target: np.ndarray) -> Model:
        scale = robust_scale(target[:, None])
        y, (mean,), (deviation,) = scale.scores[:, 0], scale.mean, scale.deviation
        basis, alpha = self.basis(y)
        weights, descent = _descend(self._inputs, basis.features, y, alpha, self.settings)
        centre = robust_scale((y - basis.features.centred @ weights)[:, None]).mean[0]
        offset = float(mean + deviation * (centre - basis.features.means @ weights))
        weights = deviation * (basis.mixing @ weights)
        return Model(self.scaling, basis.expansion, weights, offset, alpha, descent)


@serial_blas
def fit_models(X: np.ndarray, Y: np.ndarray, settings: Settings) -> list[Model]:
    """A model for each column of Y, from checked (n, columns) arrays of float64.

    A row with a wild target is left out. An expansion fits a wild input apart from the rest.
    """
    usable = np.ones(len(X), bool)
    if settings.kernel == "linear":
        X, usable = _without_wild_cells(X)
    models, problem, before = [], None, None
    for target in Y.T:
        rows = usable.copy()
        rows[usable] = tame_rows(target[usable, None])
        if problem is None or (rows != before).any():
            problem, before = _Problem(X[rows], settings), rows
        models.append(problem.fit(target[rows]))
    return models


def held_out_residuals(X: np.ndarray, Y: np.ndarray) -> np.ndarray:
    """Residuals of standardised Y under Gaussian expansions, each row's from a fit without it.

    Row i is in fold i % FOLDS. The features and the ridge term are chosen once, for all folds.
    Under heavy-tailed noise, ridge regression alone has the true model rejected in 30% of draws,
    and the descent in 3%.
    """
    problem = _Problem(X, Settings("gaussian", tol=HELD_OUT_TOLERANCE))
    residuals = standardise(Y)
    folds = np.arange(len(X)) % FOLDS
    for column, y in enumerate(residuals.T.copy()):
        basis, alpha = problem.basis(y)
        for fold in range(FOLDS):
            seen, features = folds != fold, basis.features.centred
            part, mean = Features(features[seen]), y[seen].mean()
            inputs = _input_kernel(problem.scores[seen], None)
            weights, _ = _descend(inputs, part, y[seen] - mean, alpha, problem.settings)
            residuals[~seen, column] -= mean + (features[~seen] - part.means) @ weights
    return residuals
