"""The arguments that selection and screening share: X, y and covariates."""

from typing import NamedTuple

from fasthsic._columns.targets import TASKS, Target, make_target
from fasthsic._input.codes import warn_of_code
from fasthsic._input.opening import Categorical, unchecked_source
from fasthsic._input.options import check_choice
from fasthsic._input.paired import NAN_POLICIES, read_tables
from fasthsic._input.sources import Source
from fasthsic._input.tables import Table


class Options(NamedTuple):
    task: str
    categorical: Categorical
    nan_policy: str
    missing_value: float | None
    sigma_y: float | None = None
    policies: tuple[str, ...] = NAN_POLICIES  # that `nan_policy` may be


class Problem(NamedTuple):
    """On the rows in which y and the covariates have no missing cell."""

    source: Source
    target: Target
    task: str
    covariates: Table | None


def read_problem(
    X: object, y: object, covariates: object, least_rows: int, options: Options
) -> Problem:
    task, categorical, nan_policy, missing_value, sigma_y, policies = options
    labels = ["y"] if check_choice(task, "task", TASKS) == "classification" else []
    source = unchecked_source(X, "X", categorical, least_rows, missing_value)
    arguments = {"y": y} if covariates is None else {"y": y, "covariates": covariates}
    tables, _ = read_tables(
        arguments, least_rows, nan_policy, labels=labels, sources=[source], policies=policies
    )
    warn_of_code(missing_value, arguments)
    return Problem(
        source, *make_target(tables[0], task, sigma_y), None if covariates is None else tables[1]
    )
