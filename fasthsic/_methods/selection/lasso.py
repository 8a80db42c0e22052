"""HSIC Lasso and LAND.

With r the columns' NHSIC with y, and Q that between columns, the weights minimise

    a'Qa / 2 - r'a + penalty * sum(a),  over a >= 0

(Yamada et al. 2014). This file chooses the estimator of r and Q, and `lars.py` follows the path.
"""

import math
from dataclasses import replace

import numpy as np
from numpy.typing import ArrayLike

from fasthsic._columns.blocks import BlockComparison, random_blocks, require_memory_for_rounds
from fasthsic._columns.comparisons import Comparison, KernelComparison, Scorer, Scores, stream
from fasthsic._columns.targets import Target, WeightedTargets
from fasthsic._gram.bandwidths import BASE
from fasthsic._input.opening import Categorical
from fasthsic._input.options import Seed, check_count, check_flag, check_positive, check_rng
from fasthsic._input.sources import Source
from fasthsic._methods.selection.arguments import Options, Problem, read_problem
from fasthsic._methods.selection.lars import LassoPath, Stop, back_to_enough
from fasthsic._methods.selection.lookahead import score_and_solve, score_columns
from fasthsic._methods.selection.null_model import fit_target, residual_features
from fasthsic._methods.selection.result import HSICLassoResult, assemble_result, warn_if_short
from fasthsic._methods.selection.significance import Screen, Significance
from fasthsic._methods.selection.working_set import solve
from fasthsic._nulls.distributions import Gamma
from fasthsic._smoothing.covariates import Covariates
from fasthsic._system.extras import progress_bar
from fasthsic._system.threads import serial_blas

DEFAULT_FEATURES = 10  # as scikit-learn's SelectKBest
# "auto" selects from pure noise with this chance; beside real features, it admits this many others.
AUTO_LEVEL = 0.05
AUTO_FALSE_FEATURES = 0.5
# The noise from shuffling falls as 1 / sqrt(rounds), so by here it is 1% of one round's.
MOST_ROUNDS = 10_000


def check_rounds(rounds: int, name: str) -> int:
    """How many times to shuffle the rows into blocks."""
    if (count := check_count(rounds, name)) > MOST_ROUNDS:
        raise ValueError(f"{name} must be at most {MOST_ROUNDS:,}; got {count:,}")
    return count


def _stopping_rule(n_features: int | str | None, penalty: float | None) -> Stop:
    least = 0.0 if penalty is None else check_positive(penalty, "penalty", or_zero=True)
    if n_features is None:
        return Stop(DEFAULT_FEATURES if penalty is None else math.inf, least)
    if not isinstance(n_features, str):
        return Stop(check_count(n_features, "n_features"), least)
    if n_features != "auto":
        raise ValueError(f"n_features must be an integer or 'auto'; got {n_features!r}")
    return Stop(math.inf, least)


def _choose_estimator(
    n: int, n_basis: int | None, block_size: int | None, n_rounds: int, rng: Seed
) -> Comparison:
    rounds = check_rounds(n_rounds, "n_rounds")
    if block_size is None:
        return KernelComparison(0 if n_basis is None else check_count(n_basis, "n_basis"))
    if n_basis is not None:
        raise ValueError("n_basis and block_size are two different approximations; give one")
    size = check_count(block_size, "block_size", 3)
    if n < 2 * size:  # one block of all rows is the full kernel
        return KernelComparison()
    require_memory_for_rounds(n, size, rounds, "n_rounds")
    return BlockComparison(random_blocks(n, size, rounds, check_rng(0 if rng is None else rng)))


def _above_noise(found: Significance) -> tuple[np.ndarray, float]:
    """A mask of the columns that beat noise, and the penalty that noise has.

    That penalty is how far the relevance of the luckiest noise column is expected to pass its mean.
    """
    d, logs = found.log_pvalue.size, found.log_pvalue[0]
    level = min(AUTO_FALSE_FEATURES / d, AUTO_LEVEL)
    if logs.min() >= math.log(AUTO_LEVEL / d):
        return np.zeros(d, bool), math.inf
    passes = logs < math.log(level)
    nulls = Gamma.from_moments(0.0, found.deviation[0, passes], found.skewness[0, passes])
    return passes, float(np.median(nulls.critical_value(level)))


def _solve_above_noise(
    source: Source,
    found: Significance,
    relevance: np.ndarray,
    estimator: Comparison,
    stop: Stop,
    progress: bool,
) -> LassoPath:
    """Among the columns that beat noise, and down to its penalty."""
    passes, noise = _above_noise(found)
    full = found.statistic[0] if isinstance(estimator, BlockComparison) else relevance
    # Just under the best relevance at most, since that column has passed its test and must enter.
    noise = min(noise, 0.99 * full[passes].max()) if passes.any() else float(full.max())
    if isinstance(estimator, BlockComparison):
        # Its noise is on another scale, so the full kernel says how many.
        path = solve(
            source, full * passes, KernelComparison(), Stop(math.inf, noise), progress
        ).path
        stop = replace(stop, most_features=int(np.count_nonzero(path.coef[-1])) or 1)
    else:
        stop = replace(stop, least_penalty=max(stop.least_penalty, noise))
    return solve(source, relevance * passes, estimator, stop, progress).path


def _find_path(
    problem: Problem, estimator: Comparison, stop: Stop, automatic: bool, progress: bool
) -> tuple[WeightedTargets | Scorer, Scores, LassoPath]:
    """What gave the relevance, the scores, and the path.

    With covariates or censoring the relevance is the screen's statistic. But within a block the
    target is not orthogonal to their model, so there only it is adjusted.
    """
    source, plain, covariates = problem.source, problem.target, Covariates.of(problem.covariates)
    in_blocks = isinstance(estimator, BlockComparison)
    n_basis = estimator.n_basis if isinstance(estimator, KernelComparison) else 0
    target = WeightedTargets.of(plain)
    is_residual = covariates is not None or plain.kernel == "survival"
    if is_residual and in_blocks:
        residuals = residual_features(plain, covariates).features[BASE]
        target = WeightedTargets.of(Target("linear", residuals.T))
    if not automatic and (in_blocks or not is_residual):
        return target, *score_and_solve(source, target, estimator, stop, progress)
    model = fit_target(plain, covariates, n_basis, multiscale=False)
    tests = Screen(source, [model], covariates.model if covariates else None, multiscale=False)
    if not automatic:
        with progress_bar(progress, source.d, "feature") as advance:
            scores = stream(tests.score, source, advance)
        return (
            tests.score,
            scores,
            solve(source, scores.nhsic[:, 0], estimator, stop, progress).path,
        )
    found, is_binned = tests.run(source, progress), is_residual and not in_blocks
    if is_binned:
        scores = Scores(found.statistic.T, found.sigma[0])
    else:
        scores = score_columns(source, target, estimator, progress)
    path = _solve_above_noise(source, found, scores.nhsic[:, 0], estimator, stop, progress)
    return tests.score if is_binned else target, scores, path


@serial_blas
def hsic_lasso(
    X: object,
    y: ArrayLike,
    n_features: int | str | None = None,
    *,
    penalty: float | None = None,
    task: str = "auto",
    categorical: Categorical = None,
    covariates: ArrayLike | None = None,
    nan_policy: str = "raise",
    missing_value: float | None = None,
    n_basis: int | None = None,
    block_size: int | None = None,
    n_rounds: int = 3,
    rng: Seed = None,
    progress: bool = False,
) -> HSICLassoResult:
    """Select features that depend on y, in any way, and little on one another.

    Minimises ``0.5 |L - sum_k a_k K_k|_F^2 + penalty * sum_k a_k`` over ``a >= 0``, where K_k and L
    are the centred, normalised kernels of column k and of y. Numbers get a Gaussian kernel whose
    bandwidth is their standard deviation without wild values, and categories the delta kernel.

    Parameters
    ----------
    X : (n, d) array, data frame, sparse matrix, memory map, h5py, Zarr or Dask array
        One sample to a row. It is read in chunks, and never copied whole.
    y : array_like of shape (n,) or (n, q)
        Class labels, one or several quantities, or censored times: a record as in scikit-survival,
        or two columns, the time and then whether it is an event's.
    n_features : int or "auto", optional
        Stop where one more would enter. The default is 10, or no limit if `penalty` is given.
        "auto" stops where what remains cannot be told from noise, and may select nothing.
        If the path ends before that many have entered, there is a warning.
    penalty : float, optional
        Stop at this penalty, unless `n_features` stops the path first.
    task : {"auto", "regression", "classification", "survival"}
        "auto" raises where whole numbers could be classes or a quantity, and where two columns
        could be censored times.
    categorical : bool, or a mask, indices or names of columns, optional
        Columns to treat as categories, besides those of text or of a categorical dtype.
    covariates : array_like of shape (n,) or (n, c), optional
        Confounders, numeric or categorical, whose effect on y and on each column is removed first.
    nan_policy : {"raise", "omit"}
        "omit" leaves out the rows in which y or a covariate is missing. A missing cell of X costs
        only its own column that row.
    missing_value : number, optional
        A code, such as -127, that counts as NaN in X.
    n_basis : int, optional
        LAND: approximate each Gaussian kernel with this many basis points.
    block_size : int, optional
        The block estimator: average NHSIC over random blocks of about this many rows.
    n_rounds : int
        How many times the rows are shuffled into blocks, up to 10,000.
    rng : int or numpy.random.Generator, optional
        Seeds those shuffles. By default they are the same in every call.
    progress : bool
        Show a tqdm bar for each pass over X.

    Returns
    -------
    HSICLassoResult
        Prints as a table.

    Notes
    -----
    Columns that reach the penalty together, up to rounding, enter in their order in X. If
    `n_features` has no room for them all, the later ones are shut out, and the path goes on to the
    next entry (or at most half way to the next drop), so that the earlier ones gain weight. At
    that last knot the weights are optimal for X without the columns that were shut out; at every
    other knot, for all of X. Of columns with the same kernel, only the first is selected.

    References
    ----------
    Yamada et al. (2014), High-dimensional feature selection by feature-wise kernelized Lasso.
    Yamada et al. (2018), Ultra high-dimensional nonlinear feature selection for big biological
    data. Climente-Gonzalez et al. (2019), Block HSIC Lasso.

    Examples
    --------
    >>> import numpy as np, fasthsic
    >>> X = np.random.default_rng(0).normal(size=(300, 1000))
    >>> sorted(fasthsic.hsic_lasso(X, X[:, 7] ** 2 + np.sin(2 * X[:, 42]), 2).names)
    ['x42', 'x7']
    """
    stop, automatic = _stopping_rule(n_features, penalty), isinstance(n_features, str)
    check_flag(progress, "progress")
    least_rows = 4 if automatic else 3  # a test needs four
    options = Options(task, categorical, nan_policy, missing_value)
    problem = read_problem(X, y, covariates, None, least_rows, options)
    source, task = problem.source, problem.task
    estimator = _choose_estimator(source.n, n_basis, block_size, n_rounds, rng)
    target, scores, path = _find_path(problem, estimator, stop, automatic, progress)
    result = assemble_result(source, target, estimator, scores, back_to_enough(path, stop), task)
    # With under ten columns, the default means as many as there are to be had.
    if n_features is not None or source.d >= DEFAULT_FEATURES:
        warn_if_short(result, stop, stacklevel=3)
    return result
