"""Checks of numeric and named options, with one wording for all of them."""

import math
from collections.abc import Collection, Iterable
from numbers import Integral, Real
from typing import TypeVar

from cortexbp.errors import CortexBPError, unknown_name

Item = TypeVar("Item")


def number(
    name: str,
    value: object,
    *,
    above: float | None = None,
    least: float | None = None,
    below: float | None = None,
    most: float | None = None,
) -> float:
    """`value` as a finite float within the bounds given."""
    if isinstance(value, (float, int, Real)) and _is_finite(value):  # The built-in types are quicker to test.
        result = float(value)
        high_enough = (above is None or result > above) and (least is None or result >= least)
        if high_enough and (below is None or result < below) and (most is None or result <= most):
            return result
    bounds = {"above": above, "at least": least, "below": below, "at most": most}
    limits = " and".join(f" {words} {bound:g}" for words, bound in bounds.items() if bound is not None)
    raise CortexBPError(f"{name} must be a finite number{limits}, not {value!r}")


def _is_finite(value: float | Real) -> bool:
    try:
        return math.isfinite(value)
    except OverflowError:  # an integer beyond any float
        return False


def whole_number(name: str, value: object, *, least: int = 0) -> int:
    if isinstance(value, (int, Integral)) and not isinstance(value, bool) and int(value) >= least:
        return int(value)
    raise CortexBPError(f"{name} must be a whole number, at least {least}, not {value!r}")


def one_of(name: str, value: object, valid: Collection[str]) -> str:
    if isinstance(value, str) and value in valid:
        return value
    raise unknown_name(name, value, valid)


def several(name: str, value: Iterable[Item]) -> Iterable[Item]:
    if not isinstance(value, Iterable):
        raise CortexBPError(f"{name} must be a list, not {value!r:.80}")
    return value


def trial_number(trial: int, trials: int) -> int:
    if whole_number("trial", trial) >= trials:
        raise CortexBPError(f"there is no trial {trial}: they are numbered from 0 to {trials - 1}")
    return trial
