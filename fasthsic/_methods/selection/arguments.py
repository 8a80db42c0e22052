"""The arguments that selection and screening share: X, y, covariates and groups."""

from typing import NamedTuple

from fasthsic._columns.targets import TASKS, Target, make_target
from fasthsic._input.codes import warn_of_code
from fasthsic._input.columns import times_and_events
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
    """On the rows in which y, the covariates and the groups have no missing cell."""

    source: Source
    target: Target
    task: str
    covariates: Table | None
    groups: Table | None


def given(**arguments: object) -> dict[str, object]:
    return {name: values for name, values in arguments.items() if values is not None}


def read_problem(
    X: object, y: object, covariates: object, groups: object, least_rows: int, options: Options
) -> Problem:
    task, categorical, nan_policy, missing_value, sigma_y, policies = options
    if task in ("auto", "survival") and (censored := times_and_events(y)) is not None:
        y, task = censored, "survival"
    labels = (
        ["y", "groups"] if check_choice(task, "task", TASKS) == "classification" else ["groups"]
    )
    source = unchecked_source(X, "X", categorical, least_rows, missing_value)
    values = {"y": y} | given(covariates=covariates)
    arguments = values | given(groups=groups)
    read, _ = read_tables(
        arguments, least_rows, nan_policy, labels=labels, sources=[source], policies=policies
    )
    warn_of_code(missing_value, values)
    tables = dict(zip(arguments, read, strict=True))
    target, task = make_target(tables["y"], task, sigma_y)
    return Problem(source, target, task, tables.get("covariates"), tables.get("groups"))
