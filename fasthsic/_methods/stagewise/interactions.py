"""Every pair of columns against a target, beyond their separate effects."""

import numpy as np
from numpy.typing import ArrayLike

from fasthsic._columns.pairs import count_pairs
from fasthsic._input.opening import Categorical
from fasthsic._input.options import check_count, check_flag
from fasthsic._input.paired import WITH_KEEP
from fasthsic._methods.independence.pairwise import LEAST_ROWS
from fasthsic._methods.printing import column_name
from fasthsic._methods.selection.arguments import Options, read_problem
from fasthsic._methods.stagewise.bases import Basis
from fasthsic._methods.stagewise.pair_search import COARSE, find_candidates
from fasthsic._methods.stagewise.pair_test import evidence_of_pairs
from fasthsic._methods.stagewise.results import HSICInteractionsResult
from fasthsic._methods.stagewise.search import Search
from fasthsic._methods.stagewise.shortlist import Shortlist
from fasthsic._system.extras import progress_bar
from fasthsic._system.memory import require_memory
from fasthsic._system.threads import serial_blas

SEPARATE_ALPHA = 0.05  # effects too weak to pass it are taken out of each pair's own table
# The scan's order is near the test's, so it hands on twice as many pairs as are wanted, and these.
SPARE_PAIRS = 100
# With covariates or gaps, a pair that noise would match this seldom gets a second look.
MOST_EXPECTED = 0.5
BYTES_A_PAIR = 2000  # in the result, with the spare candidates, their copies and the threads' heaps


def _second_look(search: Search, pairs: np.ndarray) -> np.ndarray:
    """Log p-values that a pair cannot owe to a member that follows a covariate with which y
    interacts, nor to gaps that follow y, nor to the rows' groups.
    """
    model, logs = search.model, np.full(len(pairs), -np.inf)
    shortlist, members = Shortlist(search.source, np.unique(pairs)), dict[int, Basis]()
    with progress_bar(search.progress, len(pairs), "test") as advance:
        for place in np.lexsort(pairs.T):  # so that a pair often shares a basis with the last
            members = shortlist.members(model.bases | members, *pairs[place].tolist())
            has_gaps = any(basis.omitted is not None for basis in members.values())
            if search.has_covariates or search.groups or has_gaps:
                logs[place] = model.try_term(members, model.residual, 0.0).log_pvalue
            advance(1)
    return logs


@serial_blas
def hsic_interactions(
    X: object,
    y: ArrayLike,
    n_pairs: int = 100,
    *,
    task: str = "auto",
    categorical: Categorical = None,
    covariates: ArrayLike | None = None,
    groups: ArrayLike | None = None,
    nan_policy: str = "raise",
    missing_value: float | None = None,
    progress: bool = False,
) -> HSICInteractionsResult:
    """Test every pair of columns for an effect on y beyond the sum of their separate effects.

    The separate effects, of any shape, are selected and taken out first. A pair's statistic is then
    the HSIC between what is left of y and the product of two kernels, each with a line and a
    parabola in its column's rank, or with its categories. Its p-value holds on skewed, sparse and
    rare columns, and against a rare class. Time grows as ``n * d**2``, but memory does not.

    Parameters
    ----------
    X : (n, d) array, data frame, sparse matrix, memory map, h5py, Zarr or Dask array
        At least four samples, one to a row. It is read in chunks, and never copied whole.
    y : array_like of shape (n,) or (n, q)
        Class labels, one or several quantities, or censored times: a record as in scikit-survival,
        or two columns, the time and then whether it is an event's.
    n_pairs : int
        How many of the strongest pairs to return. There are fewer only if fewer pairs vary.
    task : {"auto", "regression", "classification", "survival"}
        "auto" raises where whole numbers could be classes or a quantity, and where two columns
        could be censored times.
    categorical : bool, or a mask, indices or names of columns, optional
        Columns to treat as categories, besides those of text or of a categorical dtype.
    covariates : array_like of shape (n,) or (n, c), optional
        Confounders, numeric or categorical, whose effect on y and on each column is removed first.
    groups : array_like of shape (n,), optional
        The donor or subject of each row, where only different ones are independent. A pair's
        variance then comes from the groups' sums, so it needs a few dozen of them.
    nan_policy : {"raise", "omit", "keep"}
        "omit" leaves out the rows in which y, a covariate or the group is missing. A missing cell
        of X costs only its own column that row; with "keep" it is a value of its own.
    missing_value : number, optional
        A code, such as -127, that counts as NaN in X.
    progress : bool
        Show a tqdm bar for its three stages, and within them for the passes over X and the tests.

    Returns
    -------
    HSICInteractionsResult
        Prints as a table. A p-value under ``0.05 / n_tested`` is significant among all pairs.

    Notes
    -----
    Effects add up on y's own scale, which for classes is that of their probabilities, and for
    censored times that of the log hazard.

    Examples
    --------
    >>> import numpy as np, fasthsic
    >>> X = np.random.default_rng(0).normal(size=(300, 500))
    >>> result = fasthsic.hsic_interactions(X, 3 * X[:, 1] + X[:, 42] * X[:, 99] + X[:, 2] ** 2)
    >>> result.pairs[result.pvalue < 0.05 / result.n_tested].tolist()
    [[42, 99]]
    """
    wanted = check_count(n_pairs, "n_pairs")
    check_flag(progress, "progress")
    options = Options(task, categorical, nan_policy, missing_value, policies=WITH_KEEP)
    problem = read_problem(X, y, covariates, groups, LEAST_ROWS, options)
    source = problem.source
    if not (n_tested := count_pairs(source.d, source.d)):
        raise ValueError("X needs at least 2 columns to make a pair; it has 1")
    wanted = min(wanted, n_tested)
    require_memory(float(BYTES_A_PAIR * wanted), f"a result of n_pairs={wanted:,}")
    with progress_bar(progress, 3, "stage") as advance:
        level = SEPARATE_ALPHA / source.d
        search = Search(problem, level, additive=True, with_pairs=True, progress=progress)
        for _ in search.significant():
            pass
        advance(1)
        count = 2 * wanted + SPARE_PAIRS
        pairs, binned = find_candidates(search, np.arange(source.d), COARSE, count)
        advance(1)
        share, logs = evidence_of_pairs(binned, pairs, search.model.residual.locations)
        notable = (np.exp(logs) * n_tested < MOST_EXPECTED) | bool(search.groups)
        if (search.has_covariates or search.groups or nan_policy == "omit") and notable.any():
            logs[notable] = np.maximum(logs[notable], _second_look(search, pairs[notable]))
        advance(1)
    best = np.argsort(logs, kind="stable")[:wanted]
    names = [
        (column_name(source.labels, a), column_name(source.labels, b))
        for a, b in pairs[best].tolist()
    ]
    return HSICInteractionsResult(
        pairs[best], names, share[best], np.exp(logs[best]), logs[best], n_tested, problem.task
    )
