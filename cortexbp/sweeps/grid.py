"""The grid of arguments, and readable labels for its values. Cells are numbered with the last axis running fastest."""

import dataclasses
import inspect
import math
import random
from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence, Sized
from dataclasses import dataclass
from enum import Enum
from functools import partial
from itertools import count, islice
from typing import Any

import numpy as np
from numpy.typing import NDArray

from cortexbp._util import memory
from cortexbp.errors import CortexBPError, TooLarge
from cortexbp.model import FactorGraph
from cortexbp.sweeps.fingerprints import Fingerprint, hashed
from cortexbp.sweeps.records import FAILURE

_BYTES_PER_CELL = 500.0
_LONGEST_LABEL = 80
_MOST_ITEMS_IN_LABEL = 8
_LONGEST_ITERATOR = 10**6
_SIMPLE = (type(None), bool, int, float, str)
_STATEFUL = (np.random.Generator, np.random.RandomState, random.Random)


@dataclass(frozen=True, eq=False)
class Axis:
    """One argument of the function, and the values that it takes."""

    name: str
    values: list[Any]
    labels: NDArray[Any]
    keys: list[str]  # what each value adds to a cell's key; nothing if it is the function's default
    default: Any = None  # the label of the function's default
    fingerprints: dict[int, Fingerprint] = dataclasses.field(default_factory=dict)  # of values that are not simple


@dataclass(frozen=True, eq=False)
class Grid:
    """Every combination of the axes' values."""

    axes: list[Axis]

    @classmethod
    def of(
        cls, given: Mapping[str, Any], function: Callable[..., Any], fingerprint: Callable[[Any], Fingerprint]
    ) -> "Grid":
        if not isinstance(given, Mapping) or not all(isinstance(name, str) for name in given):
            raise CortexBPError("the grid must be a dict from each argument's name to a list of its values")
        if FAILURE in given:
            raise CortexBPError(f"a sweep keeps the name {FAILURE!r} for failed cells; rename that argument")
        defaults = _defaults(function, given)
        listed = {name: _listed(name, values) for name, values in given.items()}
        require_room(math.prod(map(len, listed.values())))
        return cls([_axis(name, values, defaults, fingerprint) for name, values in listed.items()])

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(len(axis.values) for axis in self.axes)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def value_fingerprints(self) -> list[Fingerprint]:
        return [fingerprint for axis in self.axes for fingerprint in axis.fingerprints.values()]

    def _places(self, cell: int) -> list[tuple[Axis, int]]:
        places = []
        for axis in reversed(self.axes):
            cell, at = divmod(cell, len(axis.values))
            places.append((axis, at))
        return places[::-1]

    def arguments(self, cell: int) -> dict[str, Any]:
        return {axis.name: axis.values[at] for axis, at in self._places(cell)}

    def fingerprints(self, cell: int) -> list[Fingerprint]:
        return [axis.fingerprints[at] for axis, at in self._places(cell) if at in axis.fingerprints]

    def describe(self, cell: int) -> str:
        """Such as "coupling=0.5, schedule=Sync()"."""
        return ", ".join(f"{axis.name}={axis.labels[at]}" for axis, at in self._places(cell))

    def key(self, cell: int) -> str:
        """Follows the cell's arguments alone, whatever else the grid holds and in whatever order."""
        return hashed("".join(sorted(axis.keys[at] for axis, at in self._places(cell))))


def require_room(cells: int) -> None:
    memory.require(_BYTES_PER_CELL * cells, f"a sweep of {cells:,} cells", "Sweep it in parts")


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
    return {name: each.default for name, each in signature.parameters.items() if each.default is not each.empty}


def _listed(name: str, given: Any) -> Any:
    is_one_value = not isinstance(given, Iterable) or getattr(given, "ndim", 1) == 0
    if is_one_value or isinstance(given, str | bytes | set | frozenset):
        raise CortexBPError(f"the grid's {name!r} must be a list of values, even of one, not {given!r:.80}")
    if hasattr(given, "dims"):  # a coordinate of an earlier result
        return np.asarray(given)
    if isinstance(given, Sized):
        return given
    if len(values := list(islice(given, _LONGEST_ITERATOR + 1))) > _LONGEST_ITERATOR:
        raise TooLarge(f"the grid's {name!r} yields more than {_LONGEST_ITERATOR:,} values, and may never end")
    return values


def _axis(name: str, given: Any, defaults: Mapping[str, object], fingerprint: Callable[[Any], Fingerprint]) -> Axis:
    named = isinstance(given, Mapping)
    values = [_plain(value) for value in (given.values() if named else given)]
    if not values:
        raise CortexBPError(f"the grid's {name!r} has no values")
    if any(isinstance(value, _STATEFUL) for value in values):
        raise CortexBPError(f"the grid's {name!r} holds a random generator, which its cells would share; give seeds")
    labels = labels_of([_plain(label) for label in given] if named else values)

    fingerprints = {at: fingerprint(value) for at, value in enumerate(values) if type(value) not in _SIMPLE}
    keys = [_key(name, value, fingerprints.get(at)) for at, value in enumerate(values)]
    if not named and len(last := {key: at for at, key in enumerate(keys)}) < len(keys):
        twice = next(at for at, key in enumerate(keys) if last[key] != at)
        raise CortexBPError(f"the grid's {name!r} has {labels_of([values[twice]])[0]} twice")
    if name not in defaults:
        return Axis(name, values, labels, keys, "default", fingerprints)
    default = _plain(defaults[name])
    default_key = _key(name, default, fingerprint(default))
    keys = ["" if key == default_key else key for key in keys]
    return Axis(name, values, labels, keys, labels_of([default]).tolist()[0], fingerprints)


def _key(name: str, value: Any, fingerprint: Fingerprint | None) -> str:
    if fingerprint and type(value) not in _SIMPLE:
        return hashed(f"{name}:{fingerprint.digest}")
    # 1 and 1.0 are one point on an axis, so widening [0, 1] to [0.0, 0.5, 1.0] reuses both.
    is_whole = type(value) is int or (type(value) is float and value.is_integer())
    return hashed(f"{name}={hex(int(value)) if is_whole else repr(value)}")


def _plain(value: object) -> object:
    """NumPy's scalars as Python's own."""
    return value.item() if isinstance(value, np.number | np.bool_ | np.str_) else value


def labels_of(values: Sequence[object]) -> NDArray[Any]:
    """Numbers and booleans stand for themselves. Anything else is described, and numbered if two read alike."""
    kinds = {type(value) for value in values}
    if (kinds <= {int, float} or kinds == {bool}) and len(set(numbers := np.array(values))) == len(values):
        return numbers
    names = [value.name for value in values if isinstance(value, FactorGraph) and value.name]
    if len(set(names)) == len(values):
        return np.array(names)
    texts = [value if type(value) is str else _shortened(_described(value)) for value in values]
    counts = Counter(texts)
    numbered = [text if counts[text] == 1 else f"{text} #{at + 1}" for at, text in enumerate(texts)]
    if len(set(numbered)) < len(numbered):
        numbered = [f"{text} #{at + 1}" for at, text in enumerate(texts)]
    return np.array(numbered)


def with_repeats(labels: Iterable[Hashable]) -> list[tuple[Any, int]]:
    """Each label with the number of times that it came before, so that repeated labels keep their own places."""
    repeats: defaultdict[Hashable, Iterator[int]] = defaultdict(count)
    return [(label, next(repeats[label])) for label in labels]


def _shortened(text: str) -> str:
    return text[: _LONGEST_LABEL - 3] + "..." if len(text) > _LONGEST_LABEL else text


def _described(value: Any) -> str:
    """A value as a label, which is the same in every process."""
    kind = type(value)
    if isinstance(value, Enum):
        return value.name
    if isinstance(value, np.ndarray | np.generic):
        return _described(value.tolist()) if value.size <= _MOST_ITEMS_IN_LABEL else f"array{list(value.shape)}"
    if isinstance(value, partial):
        return _call(_described(value.func), value.args, value.keywords)
    if kind in (list, tuple, set, frozenset):
        items = sorted(map(_described, value)) if isinstance(value, set | frozenset) else map(_described, value)
        return ("[{}]" if kind is list else "({})").format(", ".join(items))
    if kind is dict:
        return _call("", (), value, brackets="{}")
    if callable(value) and hasattr(value, "__name__"):
        return str(value.__name__)
    if dataclasses.is_dataclass(value) and hasattr(kind.__repr__, "__wrapped__"):  # not a repr of its own
        return _call(kind.__name__, (), _settings(value))
    text = " ".join(repr(value).split())
    if " at 0x" in text:  # An address differs from run to run.
        fields = getattr(value, "__dict__", {}).items()
        public = {name: item for name, item in fields if name[:1] != "_" and isinstance(item, int | float | str)}
        return _call(kind.__name__, (), public)
    return text[1:-1] if text[:1] + text[-1:] == "<>" else text


def _settings(option: Any) -> dict[str, object]:
    """A dataclass's fields that are not at their defaults."""
    settings = {}
    for field in sorted(dataclasses.fields(option), key=lambda field: field.kw_only is True):
        value = getattr(option, field.name)
        default = field.default if field.default_factory is dataclasses.MISSING else field.default_factory()
        if field.init and _described(value) != _described(default):
            settings[field.name] = value
    return settings


def _call(name: str, values: Sequence[object], named: Mapping[Any, object], brackets: str = "()") -> str:
    parts = [*map(_described, values), *(f"{key}={_described(value)}" for key, value in named.items())]
    return f"{name}{brackets[0]}{', '.join(parts)}{brackets[1]}"
