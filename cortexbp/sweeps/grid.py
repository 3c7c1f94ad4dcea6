"""The grid of arguments. Its cells are numbered with the last axis running fastest."""

import inspect
import math
import random
from collections.abc import Callable, Iterable, Mapping, Sized
from dataclasses import dataclass
from itertools import islice
from typing import Any

import numpy as np
from numpy.typing import NDArray

from cortexbp._util import memory
from cortexbp.errors import CortexBPError, TooLarge
from cortexbp.sweeps.identity import Identities, hashed
from cortexbp.sweeps.labels import labels_of
from cortexbp.sweeps.records import FAILURE

_BYTES_A_CELL = 500.0
_LONGEST_ITERATOR = 10**6
_STATEFUL = (np.random.Generator, np.random.RandomState, random.Random)


@dataclass(frozen=True, eq=False)
class Axis:
    name: str
    values: list[Any]
    labels: NDArray[Any]
    keys: list[str]  # what each value adds to a cell's key; nothing if it is the function's default


@dataclass(frozen=True, eq=False)
class Grid:
    axes: list[Axis]

    @classmethod
    def of(cls, given: Mapping[str, Any], function: Callable[..., Any], identities: Identities) -> "Grid":
        if not isinstance(given, Mapping) or not all(isinstance(name, str) for name in given):
            raise CortexBPError("the grid must be a dict from each argument's name to a list of its values")
        if FAILURE in given:
            raise CortexBPError(f"a sweep keeps the name {FAILURE!r} for failed cells; rename that argument")
        defaults = _defaults(function, given)
        listed = {name: _listed(name, values) for name, values in given.items()}
        size = math.prod(map(len, listed.values()))
        memory.require(_BYTES_A_CELL * size, f"a sweep of {size:,} cells", "Sweep it in parts")
        return cls([_axis(name, values, defaults, identities) for name, values in listed.items()])

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(len(axis.values) for axis in self.axes)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    def _places(self, cell: int) -> list[tuple[Axis, int]]:
        places = []
        for axis in reversed(self.axes):
            cell, at = divmod(cell, len(axis.values))
            places.append((axis, at))
        return places[::-1]

    def arguments(self, cell: int) -> dict[str, Any]:
        return {axis.name: axis.values[at] for axis, at in self._places(cell)}

    def describe(self, cell: int) -> str:
        """Such as "coupling=0.5, schedule=Sync()"."""
        return ", ".join(f"{axis.name}={axis.labels[at]}" for axis, at in self._places(cell))

    def key(self, cell: int) -> str:
        """Follows the cell's arguments alone, whatever else the grid holds and in whatever order."""
        return hashed("".join(sorted(axis.keys[at] for axis, at in self._places(cell))))


def _defaults(function: Callable[..., Any], names: Iterable[str]) -> dict[str, object]:
    """The function's default arguments, once it is known to accept `names`."""
    try:
        signature = inspect.signature(function, follow_wrapped=False)
    except ValueError:  # Compiled functions may not tell.
        return {}
    try:
        signature.bind_partial(**dict.fromkeys(names))  # A misspelt name says more than the one it leaves out.
        signature.bind(**dict.fromkeys(names))
    except TypeError as error:
        takes = ", ".join(signature.parameters)
        raise CortexBPError(f"the grid does not fit the function, which takes ({takes}): {error}") from None
    return {name: its.default for name, its in signature.parameters.items() if its.default is not its.empty}


def _listed(name: str, given: Any) -> Any:
    if (
        isinstance(given, str | bytes | set | frozenset)
        or not isinstance(given, Iterable)
        or getattr(given, "ndim", 1) == 0
    ):
        raise CortexBPError(f"the grid's {name!r} must be a list of values, even of one, not {given!r:.80}")
    if hasattr(given, "dims"):  # a coordinate of an earlier result
        return np.asarray(given)
    if isinstance(given, Sized):
        return given
    if len(values := list(islice(given, _LONGEST_ITERATOR + 1))) > _LONGEST_ITERATOR:
        raise TooLarge(f"the grid's {name!r} yields more than {_LONGEST_ITERATOR:,} values, and may never end")
    return values


def _axis(name: str, given: Any, defaults: Mapping[str, object], identities: Identities) -> Axis:
    named = isinstance(given, Mapping)
    values = [_plain(value) for value in (given.values() if named else given)]
    if not values:
        raise CortexBPError(f"the grid's {name!r} has no values")
    if any(isinstance(value, _STATEFUL) for value in values):
        raise CortexBPError(f"the grid's {name!r} holds a random generator, which its cells would share; give seeds")
    labels = labels_of([_plain(label) for label in given] if named else values)

    def key(value: object) -> str:
        # 1 and 1.0 are one point on an axis, so widening [0, 1] to [0.0, 0.5, 1.0] reuses both.
        return identities.digest((name, int(value) if type(value) is float and value.is_integer() else value))

    keys = [key(value) for value in values]
    if not named and len(last := {its: at for at, its in enumerate(keys)}) < len(keys):
        twice = next(at for at, its in enumerate(keys) if last[its] != at)
        raise CortexBPError(f"the grid's {name!r} has {labels_of([values[twice]])[0]} twice")
    default = key(_plain(defaults[name])) if name in defaults else None
    return Axis(name, values, labels, ["" if its == default else its for its in keys])


def _plain(value: object) -> object:
    return value.item() if isinstance(value, np.number | np.bool_ | np.str_) else value
