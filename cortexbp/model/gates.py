"""Compact CPTs, linear in the number of parents: noisy-MAX, noisy-OR, OR and AND."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass
from functools import reduce

import numpy as np

from cortexbp._util import checks
from cortexbp._util.arrays import Floats, Ints
from cortexbp.errors import CortexBPError
from cortexbp.model.factors import CopiesArguments, Rows, as_names, require_entries, require_table, scope_of, table_of
from cortexbp.model.variables import Name, Variables

ROW_SUM_TOLERANCE = 0.0101  # Admits 0.33, 0.33, 0.33.
ROW_SUM_ROUNDING = 1e-14  # Rows this near to 1 are left alone, so that a round trip keeps every digit.
_ON = frozenset({"yes", "y", "true", "t", "on", "present", "active", "positive", "1"})
_OFF = frozenset({"no", "false", "off", "absent", "inactive", "negative", "none", "0"})


@dataclass(frozen=True, eq=False)
class Gate:
    """Each parent proposes a state for the child, as does a leak, and the strongest proposal wins."""

    scope: tuple[int, ...]  # the parents, then the child
    effects: tuple[Floats, ...]  # for each parent, P(proposal | its state): (parent's states, child's states)
    leak: Floats  # (child's states,)
    descending: bool  # whether the child's states run from strongest to absent

    def _strongest(self, first: Floats, second: Floats) -> Floats:
        """The distribution of the stronger of two proposals, with no subtraction to lose small entries."""
        order = slice(None, None, -1 if self.descending else 1)
        first, second = first[..., order], second[..., order]
        result = first * second.cumsum(axis=-1)
        result[..., 1:] += first.cumsum(axis=-1)[..., :-1] * second[..., 1:]
        return np.asarray(result[..., order])

    def _joint(self, base: Floats, effects: Sequence[Floats]) -> Floats:
        """The CPT of the strongest of a fixed proposal and one from each of some parents."""
        return reduce(lambda table, effect: self._strongest(table[..., None, :], effect), effects, base)

    @property
    def shape(self) -> tuple[int, ...]:
        return (*map(len, self.effects), len(self.leak))

    @property
    def deterministic(self) -> bool:
        return all(((table == 0) | (table == 1)).all() for table in (self.leak, *self.effects))

    def table(self, subject: str = "the gate") -> Floats:
        """The full CPT: (*parents' states, child's states)."""
        require_table(self.shape, subject)
        return np.array(self._joint(self.leak, self.effects), order="C")

    def rows(self, states: Ints) -> Floats:
        """P(child | parents) at joint states of all the model's variables: (..., variables) to (..., K)."""
        proposals = (effect[states[..., i]] for i, effect in zip(self.scope, self.effects, strict=False))
        return reduce(self._strongest, proposals, np.tile(self.leak, (*states.shape[:-1], 1)))

    @property
    def relay_shapes(self) -> list[tuple[int, ...]]:
        """The shapes of the tables of `relay_cpts`."""
        sizes = [*map(len, self.effects), *[len(self.leak)] * (len(self.effects) - 2)]
        return [(left, right, len(self.leak)) for left, right in zip(sizes[::2], sizes[1::2], strict=True)]

    def relay_cpts(self, first_relay: int) -> Iterator[tuple[tuple[int, ...], Floats]]:
        """The CPTs of a balanced tree that equals the gate once its relay variables are summed out.

        A gate of n >= 2 parents has n - 2 relays, numbered from `first_relay`, with the child's states.
        """
        copy = np.eye(len(self.leak))
        absent = copy[-1 if self.descending else 0]
        queue = list(zip(self.scope, self.effects, strict=False))
        for pair in range(len(self.effects) - 1):
            (left, left_effect), (right, right_effect) = queue[2 * pair : 2 * pair + 2]
            last = pair == len(self.effects) - 2
            child = self.scope[-1] if last else first_relay + pair
            yield ((left, right, child), self._joint(self.leak if last else absent, (left_effect, right_effect)))
            queue.append((child, copy))


@dataclass(frozen=True, eq=False)
class NoisyMax(CopiesArguments):
    """P(child <= k | parents) = leak(<= k) x the product over parents of effect(<= k | that parent's state).

    `effects` maps each parent to rows over the child's states, one for each of its own states, given as
    for a `CPT`. The child's first state means "absent", or its last if `descending`.

    `leak` (child's states,) is what the child draws on its own; by default it is absent.

    >>> import cortexbp as cb
    >>> fever = cb.NoisyMax("fever", {"flu": [[1, 0, 0], [0.25, 0.25, 0.5]]}, leak=[0.5, 0.5, 0])
    >>> net = cb.BayesNet({"flu": 2, "fever": ["none", "mild", "high"]}, [cb.CPT("flu", [], [0.9, 0.1]), fever])
    >>> net.cpt("fever").tolist()
    [[0.5, 0.5, 0.0], [0.125, 0.375, 0.5]]
    """

    child: Name
    effects: Mapping[str, Rows]
    leak: Rows | None = None
    _: KW_ONLY
    descending: bool = False
    where: str = ""

    def gate(self, variables: Variables) -> Gate:
        """This gate as arrays, checked against a model's variables."""
        subject = f"noisy-MAX of {self.child}"
        _check_by_parent(self.effects, f"{subject}: the effects")
        *parents, child = scope = scope_of(variables, [*self.effects, self.child])
        require_entries(int(variables.cardinalities[parents].sum() * variables.cardinalities[child]), subject)
        effects = tuple(
            _distributions(variables, (parent, child), rows, f"{subject}, effect of {name}")
            for parent, (name, rows) in zip(parents, self.effects.items(), strict=True)
        )
        absent = np.eye(1, variables.cardinalities[child])[0, :: -1 if self.descending else 1]
        leak = _distributions(variables, (child,), absent if self.leak is None else self.leak, f"{subject}, leak")
        return Gate(scope, effects, leak, self.descending)


@dataclass(frozen=True, eq=False)
class NoisyOr(CopiesArguments):
    """P(child off | parents) = (1 - leak) x the product of (1 - strength) over the parents that are on.

    All the variables have two states. `on` names the one that means "on"; by default it is the second,
    unless the first has a name such as yes or present, or the second one such as no or absent.

    `strengths` maps each parent to the probability that it alone turns the child on, and `leak` is the probability
    that something else does.

    >>> import cortexbp as cb
    >>> causes = [cb.CPT(name, [], [0.5, 0.5]) for name in "ab"]
    >>> net = cb.BayesNet(dict.fromkeys("abc", ["off", "on"]), [*causes, cb.NoisyOr("c", {"a": 0.5, "b": 0.75})])
    >>> net.cpt("c")[..., 1].tolist()  # P(c is on | a, b)
    [[0.0, 0.75], [0.5, 0.875]]
    """

    child: Name
    strengths: Mapping[str, float]
    leak: float = 0.0
    _: KW_ONLY
    on: Name | None = None
    where: str = ""

    def gate(self, variables: Variables) -> Gate:
        """This gate as arrays, checked against a model's variables."""
        subject = f"noisy-OR of {self.child}"
        _check_by_parent(self.strengths, f"{subject}: the strengths")
        chances = [
            checks.number(f"{subject}: the strength of {parent}", strength, least=0, most=1)
            for parent, strength in self.strengths.items()
        ]
        leak = checks.number(f"{subject}: the leak", self.leak, least=0, most=1)
        scope = scope_of(variables, [*self.strengths, self.child])
        return _binary_gate(scope, [_on_state(variables, index, self.on) for index in scope], chances, leak)


@dataclass(frozen=True, eq=False)
class Or(CopiesArguments):
    """`child` is on exactly when some of `parents`, a list of names, is. `on` is as for `NoisyOr`.

    >>> import cortexbp as cb
    >>> causes = [cb.CPT(name, [], [0.5, 0.5]) for name in "ab"]
    >>> net = cb.BayesNet(dict.fromkeys("abc", ["off", "on"]), [*causes, cb.Or("c", ["a", "b"])])
    >>> net.cpt("c")[..., 1].tolist()  # P(c is on | a, b)
    [[0.0, 1.0], [1.0, 1.0]]
    """

    child: Name
    parents: Sequence[Name]
    _: KW_ONLY
    on: Name | None = None
    where: str = ""

    def gate(self, variables: Variables) -> Gate:
        """This gate as arrays, checked against a model's variables."""
        scope = scope_of(variables, [*as_names(self.parents), self.child])
        on = [_on_state(variables, index, self.on) for index in scope]
        deciding = [1 - state for state in on] if isinstance(self, And) else on  # An AND is an OR of the off states.
        return _binary_gate(scope, deciding, [1.0] * (len(scope) - 1), 0.0)


class And(Or):
    """`child` is on exactly when all of `parents`, a list of names, are. `on` is as for `NoisyOr`.

    >>> import cortexbp as cb
    >>> causes = [cb.CPT(name, [], [0.5, 0.5]) for name in "ab"]
    >>> net = cb.BayesNet(dict.fromkeys("abc", ["off", "on"]), [*causes, cb.And("c", ["a", "b"])])
    >>> net.cpt("c")[..., 1].tolist()  # P(c is on | a, b)
    [[0.0, 0.0], [0.0, 1.0]]
    """


def _check_by_parent(given: object, subject: str) -> None:
    if not isinstance(given, Mapping):
        raise CortexBPError(f"{subject} must be a dict keyed by the parents' names, not {given!r:.80}")


def _on_state(variables: Variables, index: int, on: Name | None) -> int:
    states = variables.states(index)
    if len(states) != 2:
        raise CortexBPError(f"{variables.names[index]!r} has {len(states)} states, not 2; use NoisyMax")
    if on is not None:
        return variables.state_index(index, on)
    return 0 if states[0].casefold() in _ON or states[1].casefold() in _OFF else 1


def _binary_gate(scope: tuple[int, ...], active: Sequence[int], chances: Sequence[float], leak: float) -> Gate:
    """`active` is the "on" state of each variable of `scope`, and `chances` the strength of each parent."""

    def row(chance: float) -> list[float]:
        """The distribution over the child's states in which it is on with this probability."""
        return [1 - chance, chance] if active[-1] else [chance, 1 - chance]

    effects = tuple(
        np.array([row(chance if state == active_state else 0.0) for state in (0, 1)])
        for active_state, chance in zip(active, chances, strict=False)
    )
    return Gate(scope, effects, np.array(row(leak)), descending=not active[-1])


def _distributions(variables: Variables, scope: Sequence[int], rows: Rows, subject: str) -> Floats:
    table = table_of(variables, scope, rows, subject)
    sums = table.sum(axis=-1, keepdims=True)
    if not (table.min() >= 0 and np.abs(sums - 1).max() <= ROW_SUM_TOLERANCE):
        raise CortexBPError(f"{subject}: each row must be probabilities that sum to 1, not {table.tolist()}")
    return normalised_rows(table, sums)


def normalised_rows(table: Floats, sums: Floats) -> Floats:
    """Divide each row by its sum, unless that is 1 but for rounding."""
    return np.asarray(table / np.where(np.abs(sums - 1) > ROW_SUM_ROUNDING, sums, 1))
