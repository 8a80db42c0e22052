"""Selection in stages, of single columns and of pairs."""

from collections.abc import Iterator

import numpy as np
from numpy.typing import ArrayLike

from fasthsic._input.opening import Categorical
from fasthsic._input.options import check_count, check_flag, check_level
from fasthsic._methods.independence.pairwise import LEAST_ROWS
from fasthsic._methods.printing import column_name
from fasthsic._methods.selection.arguments import Options, read_problem
from fasthsic._methods.stagewise.pair_search import PairSearch
from fasthsic._methods.stagewise.results import HSICSelectResult
from fasthsic._methods.stagewise.search import Search
from fasthsic._system.threads import serial_blas

PAIRS_SHARE = 0.4  # of alpha: most features can be found alone


def _stages(search: Search, pairs: PairSearch | None) -> Iterator[None]:
    """Pauses whenever more of the selection may have settled."""
    yield from search.significant()
    while pairs is not None and pairs.advance():
        search.selection.settle()
        yield
        yield from search.significant()


@serial_blas
def hsic_select(
    X: object,
    y: ArrayLike,
    n_features: int | None = None,
    *,
    alpha: float = 0.05,
    interactions: bool = True,
    task: str = "auto",
    categorical: Categorical = None,
    covariates: ArrayLike | None = None,
    nan_policy: str = "raise",
    missing_value: float | None = None,
    progress: bool = False,
) -> HSICSelectResult:
    """Select the features that y depends on, in any way, alone or in pairs, and no others.

    Every column is tested by HSIC against what the features so far leave of y. The strongest enter,
    y is regressed on them, and so on, so that strong features do not drown weak ones. When no
    column is significant, pairs are tested as in `hsic_interactions`. A feature that later ones
    make redundant is dropped. Nothing is random.

    Parameters
    ----------
    X : (n, d) array, data frame, sparse matrix, memory map, h5py, Zarr or Dask array
        At least four samples, one to a row. It is read in chunks, and never copied whole.
    y : array_like of shape (n,) or (n, q)
        Class labels, or one or several quantities.
    n_features : int, optional
        Return exactly this many, significant or not. The first k are those of ``n_features=k``.
        By default it stops when nothing more is significant, and may select nothing.
    alpha : float
        The chance of selecting any column that is independent of y and of its true features.
    interactions : bool
        Whether to test pairs. Past 2e10 pairs times rows, which is 6,300 columns at n = 1,000, it
        tests only those with a member among the strongest columns.
    task : {"auto", "regression", "classification"}
        "auto" raises where whole numbers could be either.
    categorical : bool, or a mask, indices or names of columns, optional
        Columns to treat as categories, besides those of text or of a categorical dtype.
    covariates : array_like of shape (n,) or (n, c), optional
        Confounders, numeric or categorical, whose effect on y and on each column is removed first.
    nan_policy : {"raise", "omit"}
        "omit" leaves out the rows in which y or a covariate is missing. A missing cell of X costs
        only its own column that row.
    missing_value : number, optional
        A code, such as -127, that counts as NaN in X.
    progress : bool
        Show a tqdm bar for each pass over X.

    Returns
    -------
    HSICSelectResult
        Prints as a table.

    See Also
    --------
    hsic_lasso : one pass, with weights and a path, but no significance and no pairs.

    Examples
    --------
    >>> import numpy as np, fasthsic
    >>> X = np.random.default_rng(0).normal(size=(500, 300))
    >>> result = fasthsic.hsic_select(X, X[:, 7] ** 2 + 2 * np.sign(X[:, 42] * X[:, 99]))
    >>> result.names, result.pairs.tolist()
    (['x7', 'x42', 'x99'], [[42, 99]])
    """
    wanted = None if n_features is None else check_count(n_features, "n_features")
    level = check_level(alpha, "alpha")
    check_flag(interactions, "interactions")
    check_flag(progress, "progress")
    options = Options(task, categorical, nan_policy, missing_value)
    problem = read_problem(X, y, covariates, LEAST_ROWS, options)
    source = problem.source
    if wanted and wanted > source.d:
        raise ValueError(f"n_features is {wanted:,}, but X has only {source.d:,} feature(s)")
    share = PAIRS_SHARE if interactions and source.d > 1 else 0
    search = Search(problem, level * (1 - share) / source.d, False, progress)
    pairs = PairSearch(search, level * share) if share else None
    for _ in _stages(search, pairs):
        if wanted and search.selection.settled >= wanted:
            break
    significant = len(search.selection.entries)
    if wanted and wanted > significant:
        search.extend(wanted)
    entries = list(search.selection.entries.items())[:wanted]
    logs = np.array([entry.log_pvalue for _, entry in entries], float)
    paired = [sorted((k, e.partner)) for k, e in entries if e.partner is not None]
    return HSICSelectResult(
        np.array([column for column, _ in entries], np.intp),
        [column_name(source.labels, column) for column, _ in entries],
        np.exp(logs),
        logs,
        [None if e.partner is None else column_name(source.labels, e.partner) for _, e in entries],
        np.array(list(dict.fromkeys(map(tuple, paired))), np.intp).reshape(-1, 2),
        min(significant, len(entries)),
        source.d,
        pairs.n_tested if pairs else 0,
        problem.task,
    )
