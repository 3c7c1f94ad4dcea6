"""The named variables of a model and their named states."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import cached_property, lru_cache
from numbers import Integral, Real
from operator import length_hint
from typing import Any, Self, TypeVar

import numpy as np
from numpy.typing import ArrayLike

from cortexbp._util import memory
from cortexbp._util.arrays import Bools, Ints, filled_places, offsets_of, read_only
from cortexbp.errors import CortexBPError, TooLarge, unknown_name
from cortexbp.model.matching import state_matcher

Name = str | int
States = Iterable[Name | float] | int
Value = TypeVar("Value")
MOST_STATES = 2**24
MOST_UNITS = 2**28


class ByName(Mapping[str, Value]):
    """A mapping whose lookup answers an unknown name with the valid ones, and so raises no KeyError."""

    def get(self, name: Name, default: Any = None) -> Any:
        """The value for a name, or `default` if there is no such name."""
        return self[str(name)] if name in self else default


class Variables(ByName[tuple[str, ...]]):
    """An ordered map from each variable's name to its states' names.

    `states` gives each variable a list of state names, or a count for "0", "1", ... Every model has one of these as
    `model.variables`. A *unit* is one state of one variable, and flat arrays of likelihoods or beliefs list the units.

    names          the variables' names, in order
    cardinalities  (variables,) how many states each has
    offsets        (variables + 1,) variable i owns the units from `offsets[i]` up to `offsets[i + 1]`

    >>> import cortexbp as cb
    >>> variables = cb.Variables({"rain": ["no", "yes"], "dose": 3})
    >>> variables["dose"], variables.index("dose"), variables.offsets.tolist()
    (('0', '1', '2'), 1, [0, 2, 5])
    """

    def __init__(self, states: Mapping[str, States]) -> None:
        if not isinstance(states, Mapping):
            raise CortexBPError("variables must be a dict from each name to its states, or to their number")
        self.names = _distinct(states, "variable", "the model")
        named = [_state_names(name, given) for name, given in zip(self.names, states.values(), strict=True)]
        self._states: Sequence[tuple[str, ...]] | None = named
        self._set_sizes(np.array(list(map(len, named))))

    @classmethod
    def numbered(cls, cardinalities: ArrayLike) -> Self:
        """Variables and states named "0", "1", ..., with no Python object for each until names are used."""
        _check_limits(most_states=1, units=(count := length_hint(cardinalities)))  # A range takes no memory yet.
        memory.require(24.0 * count, f"a model of {count:,} variables", "Make it smaller")
        try:
            sizes = np.asarray(cardinalities)
        except ValueError:  # ragged
            sizes = np.asarray(None)
        if sizes.ndim != 1 or (sizes.size and (sizes.dtype.kind not in "iu" or sizes.min() < 1)):
            raise CortexBPError("cardinalities must be a list of whole numbers, each at least 1")
        variables = cls.__new__(cls)
        variables._states = None
        variables._set_sizes(sizes)
        return variables

    def _set_sizes(self, sizes: Ints) -> None:
        """Check the numbers of states, and only then copy them."""
        if not len(sizes):
            raise CortexBPError("a model needs at least one variable")
        _check_limits(sizes.max(), sizes.sum())
        self.cardinalities: Ints = read_only(sizes.astype(np.int64))
        self.offsets: Ints = read_only(offsets_of(self.cardinalities))

    @cached_property
    def names(self) -> tuple[str, ...]:
        """The variables' names, in order."""
        return tuple(map(str, range(len(self))))

    @cached_property
    def _indices(self) -> dict[str, int]:
        return {name: index for index, name in enumerate(self.names)}

    @cached_property
    def places(self) -> Bools:
        """(variables, most states): which entries of a padded array belong to a state."""
        return read_only(filled_places(self.cardinalities))

    @property
    def is_numbered(self) -> bool:
        """Whether it was made by `numbered`, and so holds no names."""
        return self._states is None

    @property
    def units(self) -> int:
        """How many states the variables have in all."""
        return int(self.offsets[-1])

    def index(self, name: Name) -> int:
        """The position of a variable. An integer matches the name that it prints as."""
        try:
            return self._indices[str(name)]
        except KeyError:
            raise unknown_name("variable", name, self.names) from None

    def states(self, index: int) -> tuple[str, ...]:
        """The state names of the variable at a position."""
        return _numerals(int(self.cardinalities[index])) if self._states is None else self._states[index]

    def state_index(self, index: int, state: object) -> int:
        """The position of a state of the variable at `index`. States match by name, never by position."""
        states = self.states(index)
        if (name := str(state)) in states:
            return states.index(name)
        # A number or a boolean has no spelling of its own: 1 is also "1.0", and True "TRUE".
        if isinstance(state, Real | np.bool_) and len(found := state_matcher(states).candidates(name)) == 1:
            return found[0]
        raise unknown_name("state", state, states, owner=f"variable {self.names[index]!r}")

    def positions(self, assignments: Iterable[Mapping[str, str] | None]) -> Ints:
        """(count, variables) the positions of the states in engines' assignments, with zeros for None."""
        listed = list(self.items())
        rows = [[states.index(joint[name]) if joint else 0 for name, states in listed] for joint in assignments]
        return np.array(rows, dtype=np.int64)

    def span(self, index: int) -> slice:
        """The units of the variable at a position."""
        return slice(int(self.offsets[index]), int(self.offsets[index + 1]))

    def __getitem__(self, name: Name) -> tuple[str, ...]:
        return self.states(self.index(name))

    def __contains__(self, name: object) -> bool:
        return str(name) in self._indices

    def __iter__(self) -> Iterator[str]:
        return iter(self.names)

    def __len__(self) -> int:
        return len(self.cardinalities)

    def __eq__(self, other: object) -> bool:
        """Order counts, since arrays are laid out by it."""
        if isinstance(other, Variables) and self._states is None and other._states is None:
            return np.array_equal(self.cardinalities, other.cardinalities)
        return self is other or (isinstance(other, Mapping) and list(self.items()) == list(other.items()))

    def __repr__(self) -> str:
        return f"Variables({dict(self)})" if len(self) <= 20 else f"<{len(self):,} variables>"


def _check_limits(most_states: int, units: int) -> None:
    if most_states > MOST_STATES or units > MOST_UNITS:
        raise TooLarge(f"a variable may have {MOST_STATES:,} states, and a model {MOST_UNITS:,} in all")


@lru_cache(maxsize=256)
def _numerals(count: int) -> tuple[str, ...]:
    return tuple(map(str, range(count)))


def _state_names(variable: str, states: States) -> tuple[str, ...]:
    if isinstance(states, Integral) and not isinstance(states, bool):
        if int(states) > MOST_STATES:
            raise TooLarge(f"variable {variable!r} has {states:,} states, and the limit is {MOST_STATES:,}")
        names = _numerals(int(states))
    elif isinstance(states, str | bytes | set | frozenset) or not isinstance(states, Iterable):
        raise CortexBPError(f"the states of {variable!r} must be a list of names or a count, not {states!r}")
    else:
        names = _distinct(states, "state", f"variable {variable!r}")
    if not names:
        raise CortexBPError(f"variable {variable!r} has no states")
    return names


def _distinct(items: Iterable[object], kind: str, owner: str) -> tuple[str, ...]:
    names = tuple(map(str, items))
    if len(set(names)) < len(names):
        raise CortexBPError(f"{owner} has the {kind} {Counter(names).most_common(1)[0][0]!r} twice")
    return names
