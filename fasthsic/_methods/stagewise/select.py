"""Selection in stages, of single columns, of pairs and of triples."""

import warnings
from collections.abc import Iterator
from functools import partial
from typing import Literal

import numpy as np
from numpy.typing import ArrayLike

from fasthsic._input.opening import Categorical
from fasthsic._input.options import check_count, check_flag, check_level
from fasthsic._input.paired import WITH_KEEP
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
        yield from search.settle()
        yield from search.significant()


def _result(
    search: Search, wanted: int | None, significant: int, n_pairs: int, task: str
) -> HSICSelectResult:
    selection, name = search.selection, partial(column_name, search.source.labels)
    entries = dict(list(selection.entries.items())[:wanted])
    columns, logs = list(entries), np.array([e.log_pvalue for e in entries.values()], float)
    partners = {k: e.partners[0] for k, e in entries.items() if len(e.partners) == 1}
    pairs = dict.fromkeys(tuple(sorted(pair)) for pair in partners.items())
    return HSICSelectResult(
        selected=np.array(columns, np.intp),
        names=list(map(name, columns)),
        pvalue=np.exp(logs),
        log_pvalue=logs,
        partners=[name(partners[k]) if k in partners else None for k in columns],
        pairs=np.array(list(pairs), np.intp).reshape(-1, 2),
        n_significant=min(significant, len(columns)),
        n_columns=search.source.d,
        n_pairs_tested=n_pairs,
        task=task,
        terms=selection.terms(columns),
        gain=search.model.shares(columns),
        stand_ins=[list(map(name, own)) for own in selection.copies.of(columns).values()],
    )


@serial_blas
def hsic_select(
    X: object,
    y: ArrayLike,
    n_features: int | None = None,
    *,
    alpha: float = 0.05,
    interactions: bool | Literal["all"] = True,
    task: str = "auto",
    categorical: Categorical = None,
    covariates: ArrayLike | None = None,
    groups: ArrayLike | None = None,
    nan_policy: str = "raise",
    missing_value: float | None = None,
    progress: bool = False,
) -> HSICSelectResult:
    """Select the features that y depends on, in any way, alone or together, and no others.

    Every column is tested by HSIC against what the features so far leave of y. The strongest enter,
    y is regressed on them, and so on, so that strong features do not drown weak ones. When no
    column is significant, pairs are tested as in `hsic_interactions`, and then triples. A feature
    that later ones make redundant is dropped. Nothing is random.

    Parameters
    ----------
    X : (n, d) array, data frame, sparse matrix, memory map, h5py, Zarr or Dask array
        At least four samples, one to a row. It is read in chunks, and never copied whole.
    y : array_like of shape (n,) or (n, q)
        Class labels, one or several quantities, or censored times: a record as in scikit-survival,
        or two columns, the time and then whether it is an event's.
    n_features : int, optional
        Return exactly this many, significant or not. The first k are those of ``n_features=k``.
        By default it stops when nothing more is significant, and may select nothing.
    alpha : float
        The chance of selecting any column that is independent of y and of its true features.
    interactions : bool or "all"
        Whether to test pairs and triples. Past 8e10 pairs times rows, which is 10,000 columns at
        n = 1,600, it tests only the pairs with a member among the strongest columns, unless "all".
        Triples are those of the strongest columns: about 100 at n = 1,600, and 20 at 200,000.
    task : {"auto", "regression", "classification", "survival"}
        "auto" raises where whole numbers could be classes or a quantity, and where two columns
        could be censored times.
    categorical : bool, or a mask, indices or names of columns, optional
        Columns to treat as categories, besides those of text or of a categorical dtype.
    covariates : array_like of shape (n,) or (n, c), optional
        Confounders, numeric or categorical, whose effect on y and on each column is removed first.
    groups : array_like of shape (n,), optional
        The donor or subject of each row, where only different ones are independent. Columns are
        then tested as in `hsic_screen`, and pairs as in `hsic_interactions`.
    nan_policy : {"raise", "omit", "keep"}
        "omit" leaves out the rows in which y, a covariate or the group is missing. A missing cell
        of X costs only its own column that row; with "keep" it is a value of its own.
    missing_value : number, optional
        A code, such as -127, that counts as NaN in X.
    progress : bool
        Show a tqdm bar for each pass over X.

    Returns
    -------
    HSICSelectResult
        Prints as a table.

    Warns
    -----
    UserWarning
        If nothing is significant, and the budget has left pairs untested.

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
    if interactions not in (True, False, "all"):
        raise TypeError(f"interactions must be True or False, or 'all'; got {interactions!r}")
    check_flag(progress, "progress")
    options = Options(task, categorical, nan_policy, missing_value, policies=WITH_KEEP)
    problem = read_problem(X, y, covariates, groups, LEAST_ROWS, options)
    source = problem.source
    if wanted and wanted > source.d:
        raise ValueError(f"n_features is {wanted:,}, but X has only {source.d:,} feature(s)")
    share = PAIRS_SHARE if interactions and source.d > 1 else 0
    # The differences of near-copies share the level of one more column.
    tests = source.d + 1 if source.d > 1 else 1
    search = Search(
        problem,
        level * (1 - share) / tests,
        additive=False,
        with_pairs=share > 0,
        progress=progress,
    )
    pairs = PairSearch(search, level * share, interactions == "all") if share else None
    for _ in _stages(search, pairs):
        if wanted and search.selection.settled >= wanted:
            break
    significant = len(search.selection.entries)
    if wanted and wanted > significant:
        search.extend(wanted)
    result = _result(search, wanted, significant, pairs.n_tested if pairs else 0, problem.task)
    if not significant and result.n_pairs_tested and not result.all_pairs_tested:
        warnings.warn(
            f"no feature is significant, but the budget allowed only {result.n_pairs_tested:,} "
            f"pairs of the {source.d:,} columns to be tested; interactions='all' tests every pair",
            stacklevel=3,
        )
    return result
