"""Checks of scalar arguments. Each error names the argument."""

import math
from collections.abc import Collection
from numbers import Integral, Real
from typing import Any

import numpy as np

Seed = int | np.random.Generator | np.random.RandomState | None


def check_choice(value: Any, name: str, choices: Collection[str]) -> str:
    if not isinstance(value, str) or value not in choices:
        raise ValueError(f"{name} must be one of {', '.join(map(repr, choices))}; got {value!r}")
    return value


def check_count(value: Any, name: str, least: int = 1) -> int:
    if type(value) is not int and (isinstance(value, bool) or not isinstance(value, Integral)):
        raise TypeError(f"{name} must be an integer; got {value!r}")
    if int(value) < least:
        raise ValueError(f"{name} must be at least {least}; got {value}")
    return int(value)


def check_positive(value: Any, name: str, *, or_zero: bool = False) -> float:
    if isinstance(value, bool) or not isinstance(value, Real):
        raise TypeError(f"{name} must be a number; got {value!r}")
    number = float(value)
    if not (0 < number < math.inf or (or_zero and number == 0)):
        raise ValueError(
            f"{name} must be {'non-negative' if or_zero else 'positive'} and finite; got {value}"
        )
    return number


def check_level(value: Any, name: str) -> float:
    if (level := check_positive(value, name)) >= 1:
        raise ValueError(f"{name} is a chance, and must be below 1; got {value}")
    return level


def check_flag(value: Any, name: str) -> bool:
    if value not in (True, False):
        raise TypeError(f"{name} must be True or False; got {value!r}")
    return bool(value)


def check_rng(rng: Any) -> Any:
    """A NumPy generator, from one or from a seed; None seeds it from the system."""
    try:
        return rng if isinstance(rng, np.random.RandomState) else np.random.default_rng(rng)
    except (TypeError, ValueError) as error:
        raise type(error)(
            f"rng must be a non-negative integer or a NumPy generator; got {rng!r}"
        ) from error
