"""Factors as users write them, and blocks, the arrays in which a model stores them."""

import math
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import KW_ONLY, dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from cortexbp._util import memory
from cortexbp._util.arrays import Floats, Ints, read_only
from cortexbp.errors import CortexBPError, TooLarge
from cortexbp.model.variables import Name, Variables

MOST_TABLE_ENTRIES = 2**27
MOST_TABLE_AXES = 60  # NumPy has 64, and blocks and trials take some.
_BYTES_PER_ENTRY = 24.0  # A table is copied, stacked with others and normalised.
Rows = ArrayLike | Mapping[Any, Any]


@dataclass(frozen=True, eq=False)
class Factor:
    """A non-negative table with one axis for each variable of `scope`.

    `where`, such as "model.uai:12", opens any error about the factor.
    """

    scope: Sequence[Name]
    table: Any
    _: KW_ONLY
    where: str = ""


@dataclass(frozen=True, eq=False)
class CPT:
    """P(child | parents).

    `rows` is an array of shape (*parents' states, child's states), or a dict from the parents' states
    (a tuple, or one name for one parent) to a row. A row is a list, or a dict keyed by the child's states.
    """

    child: Name
    parents: Sequence[Name]
    rows: Rows
    _: KW_ONLY
    where: str = ""


@dataclass(frozen=True, eq=False)
class Block:
    """F factors of one shape."""

    scopes: Ints  # (F, arity) positions of variables
    tables: Floats  # (F, *states), or (1, *states) for one table that all share
    ids: Ints  # (F,) positions among the model's factors

    def __post_init__(self) -> None:
        for array in (self.scopes, self.tables, self.ids):
            read_only(array)

    @property
    def arity(self) -> int:
        return int(self.scopes.shape[1])

    def table(self, row: int) -> Floats:
        return np.asarray(self.tables[row if len(self.tables) > 1 else 0])


@contextmanager
def located(where: str) -> Iterator[None]:
    """Open the message of any error in the block with a place."""
    try:
        yield
    except CortexBPError as error:
        if not where:
            raise
        raise type(error)(f"{where}: {error}") from None


def as_floats(values: object, subject: str) -> Floats:
    try:
        array = np.asarray(values)
        if array.dtype.kind != "c":
            return np.array(array, dtype=np.float64, order="C")
    except (TypeError, ValueError, OverflowError):
        pass
    raise CortexBPError(f"{subject} must be a rectangular array of real numbers")


def check_table_size(shape: Sequence[int], subject: str) -> None:
    if len(shape) > MOST_TABLE_AXES or math.prod(shape) > MOST_TABLE_ENTRIES:
        raise TooLarge(
            f"{subject} is a table of 10^{sum(map(math.log10, shape)):.1f} entries over {len(shape)} "
            f"variables; the limits are {MOST_TABLE_ENTRIES:,} entries and {MOST_TABLE_AXES} variables"
        )


def require_entries(count: float, purpose: str) -> None:
    """Refuse tables of so many entries in all, if they would pass the memory limit."""
    memory.require(_BYTES_PER_ENTRY * count, purpose, "Use fewer or smaller tables")


def scope_of(variables: Variables, names: Sequence[Name]) -> tuple[int, ...]:
    return tuple(variables.index(name) for name in as_names(names))


def as_names(names: Sequence[Name] | Name) -> tuple[Name, ...]:
    """A lone name stands for a list of one."""
    if isinstance(names, str | int | np.integer):
        return (names if isinstance(names, str) else int(names),)
    if isinstance(names, set | frozenset) or not isinstance(names, Iterable):
        raise CortexBPError(f"variables must be given as a list, in the order of the table's axes, not {names!r}")
    return tuple(names)


def table_of(variables: Variables, scope: Sequence[int], values: Rows, subject: str) -> Floats:
    """An array, or rows keyed by state names, as a table with one axis for each variable of `scope`."""
    shape = tuple(len(variables.states(index)) for index in scope)
    check_table_size(shape, subject)
    # pandas objects are read by their labels, like dicts.
    labelled = getattr(values, "iterrows", None) or getattr(values, "items", None)
    if labelled and scope:
        return _keyed_table(variables, scope, shape, labelled(), subject)
    table = as_floats(values, subject)
    if table.shape != shape:
        axes = ", ".join(variables.names[index] for index in scope)
        raise CortexBPError(f"{subject} has shape {table.shape}, but ({axes}) need {shape}")
    return table


def _keyed_table(
    variables: Variables, scope: Sequence[int], shape: tuple[int, ...], rows: Iterable[tuple[Any, Any]], subject: str
) -> Floats:
    table, given = np.zeros(shape), np.zeros(shape, dtype=bool)
    for key, row in rows:
        labels = key if isinstance(key, tuple) else (key,)
        if len(labels) > len(scope):
            raise CortexBPError(f"{subject} has the key {key!r}, but only {len(scope)} variables")
        at = tuple(variables.state_index(*pair) for pair in zip(scope, labels, strict=False))
        if given[at].any():
            raise CortexBPError(f"{subject} has {key!r} twice")
        table[at] = table_of(variables, scope[len(at) :], row, f"{subject}, row {key!r}")
        given[at] = True
    if not given.all():
        missing = np.argwhere(~given)[0]
        raise CortexBPError(f"{subject} has no entry for {states_label(variables, scope, missing)}")
    return table


def states_label(variables: Variables, scope: Iterable[int], states: Iterable[int]) -> str:
    """Such as "(LOW, HIGH)". Covers the leading variables if there are fewer states."""
    return f"({', '.join(variables.states(i)[s] for i, s in zip(scope, states, strict=False))})"


def blocks_of(factors: Iterable[tuple[int, Sequence[int], Floats]]) -> list[Block]:
    """Stack (id, scope, table) by shape. Factors that hold the very same array keep one copy of it."""
    by_table: defaultdict[int, list[tuple[int, Sequence[int], Floats]]] = defaultdict(list)
    for factor in factors:
        by_table[id(factor[2])].append(factor)
    by_shape: defaultdict[tuple[int, ...], list[tuple[int, Sequence[int], Floats]]] = defaultdict(list)
    blocks = []
    for sharing in by_table.values():
        if len(sharing) == 1:
            by_shape[sharing[0][2].shape] += sharing
        else:
            blocks.append(_block(sharing, sharing[0][2][None]))
    return blocks + [_block(alike, np.stack([table for *_, table in alike])) for alike in by_shape.values()]


def _block(factors: Sequence[tuple[int, Sequence[int], Floats]], tables: Floats) -> Block:
    ids, scopes, _ = zip(*factors, strict=True)
    return Block(np.array(scopes, dtype=np.int64), tables, np.array(ids, dtype=np.int64))


def block_from_arrays(variables: Variables, arrays: object, first_id: int, subject: str) -> Block:
    """Check the shapes of one `(scopes, tables)` pair, and copy it."""
    if not isinstance(arrays, Sequence) or len(arrays) != 2:
        raise CortexBPError(f"{subject} must be a pair (scopes, tables)")
    numbers = as_floats(arrays[0], f"the scopes of {subject}")
    if numbers.ndim != 2 or (numbers != np.floor(numbers)).any():
        raise CortexBPError(f"the scopes of {subject} must be integers of shape (factors, arity)")
    if (outside := (numbers < 0) | (numbers >= len(variables))).any():
        raise CortexBPError(
            f"{subject} names variable {numbers[outside][0]:.0f}, but they run from 0 to {len(variables) - 1}"
        )
    scopes, tables = numbers.astype(np.int64), as_floats(arrays[1], f"the tables of {subject}")
    count, arity = scopes.shape
    if tables.ndim == arity:
        tables = tables[None]
    elif tables.ndim != arity + 1 or len(tables) != count:
        raise CortexBPError(
            f"{subject} has {count} scopes of {arity} variables, but tables of shape {tables.shape}; "
            "give one table for each scope, or one for all"
        )
    sizes = variables.cardinalities[scopes]
    if (wrong := sizes != tables.shape[1:]).any():
        row = wrong.any(axis=1).argmax()
        raise CortexBPError(
            f"{subject} has tables of shape {tables.shape[1:]}, but its scope {scopes[row].tolist()} "
            f"needs {tuple(sizes[row].tolist())}"
        )
    return Block(scopes, tables, np.arange(first_id, first_id + count))
