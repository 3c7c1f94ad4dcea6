"""The circuit: named populations and projections wired from a model."""

from collections.abc import Callable, Hashable, Iterable
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any, NamedTuple, TypeVar

import numpy as np

from cortexbp._util import checks
from cortexbp._util.display import html_table
from cortexbp.circuit.effects import Effects
from cortexbp.circuit.naming import Naming
from cortexbp.circuit.parts import Parts, Population, Projection
from cortexbp.circuit.perturbations import Perturbation
from cortexbp.circuit.plain import plain_wiring
from cortexbp.circuit.wiring import Wiring
from cortexbp.errors import CortexBPError
from cortexbp.model import FactorGraph

if TYPE_CHECKING:
    import networkx as nx

Value = TypeVar("Value")


class Size(NamedTuple):
    populations: int
    units: int
    weights: int


@dataclass(frozen=True, eq=False, repr=False)
class Circuit:
    """Made by `wire`. It never changes, and one circuit answers every query."""

    model: FactorGraph
    naming: Naming
    budget: float | None = None
    perturbations: tuple[Perturbation, ...] = ()
    _cache: dict[Hashable, Any] = field(default_factory=dict, compare=False)

    @property
    def wiring(self) -> Wiring:
        return self.naming.wiring

    @property
    def clusters(self) -> bool:
        return self.naming.clustered

    @cached_property
    def populations(self) -> Parts[Population]:
        return Parts(self.naming, Population)

    @cached_property
    def projections(self) -> Parts[Projection]:
        """As wired. `realised` shows them with perturbed weights."""
        return Parts(self.naming, Projection)

    @property
    def size(self) -> Size:
        return Size(len(self.populations), self.wiring.units, self.wiring.weight_count)

    @property
    def intact(self) -> "Circuit":
        return replace(self, perturbations=())

    def perturbed(self, *perturbations: Perturbation | Iterable[Perturbation]) -> "Circuit":
        """A circuit with these perturbations as well. They apply in order."""
        added: list[Any] = []
        for given in perturbations:
            added += given if isinstance(given, Iterable) and not isinstance(given, str) else [given]
        for one in added:
            if not isinstance(one, Perturbation):
                raise CortexBPError(f"expected a perturbation such as cb.Lesion(...), not {one!r}")
        return replace(self, perturbations=(*self.perturbations, *added))

    @property
    def change_times(self) -> list[float]:
        """When the set of active perturbations changes, from 0."""
        return sorted({0.0, *(float(t) for one in self.perturbations for t in (one.start, one.stop) if t)})

    def effects(self, seed: int, time: float = 0.0) -> Effects:
        """What the perturbations active at `time` do in a run with this seed."""
        effects, seed = Effects.none(self.wiring), checks.whole_number("seed", seed)
        for position, perturbation in enumerate(self.perturbations):
            if perturbation.active(time):
                perturbation.apply(effects, self.naming, np.random.default_rng([seed, position]))
        return effects

    def realised(self, seed: int, time: float = 0.0) -> Parts[Projection]:
        """The projections with the weights that a run with this seed has at `time`."""
        return Parts(replace(self.naming, wiring=self.effects(seed, time).wiring), Projection)

    def for_mode(self, mode: str) -> "Circuit":
        """This circuit, unless max mode needs noisy gates as full tables in place of their relays."""
        if len((tabulated := self.model.tabulated(mode)).variables) == len(self.naming.model.variables):
            return self
        rewired = self.cached(mode, lambda: _wire(self.model, tabulated, self.clusters, self.budget))
        return rewired.perturbed(self.perturbations)

    def cached(self, key: Hashable, make: Callable[[], Value], version: object = None) -> Value:
        """Lets back ends keep what they derive from the unperturbed wiring. Only the last `version` is kept."""
        entry = self._cache.get(key)
        if entry is None or entry[0] != version:
            entry = self._cache[key] = version, make()
        value: Value = entry[1]
        return value

    def __getstate__(self) -> dict[str, Any]:
        return {**self.__dict__, "_cache": {}}

    def to_networkx(self) -> "nx.DiGraph[str]":
        """A node for each population, and an edge from each source to its target."""
        import networkx as nx

        graph: nx.DiGraph[str] = nx.DiGraph()
        for name, part in self.populations.items():
            graph.add_node(name, kind=part.kind, states=part.states, direction=part.direction)
        for name, projection in self.projections.items():
            graph.add_edges_from((source.name, name) for source in projection.sources)
        return graph

    def __repr__(self) -> str:
        title = f"{'Cluster circuit' if self.clusters else 'Circuit'} of {self.model.name or 'a model'}"
        counts = ", ".join(f"{count:,} {name}" for name, count in self.size._asdict().items())
        return f"<{title}: {counts}{''.join(f'; {one}' for one in self.perturbations)}>"

    def _repr_html_(self) -> str:
        count = len(self.populations)
        parts = (Population(self.naming, (n - self.wiring.nodes) % count) for n in range(count))
        rows = ((part.name, part.kind, part.label or "", str(part.size)) for part in parts)
        return html_table(repr(self)[1:-1], ("population", "kind", "label", "units"), rows, count)


def wire(model: FactorGraph, clusters: bool = False, budget: float | None = None) -> Circuit:
    """Make the circuit of a model.

    The plain circuit has a belief population for each variable, and is exact on trees. `clusters=True` adds
    populations for conjunctions of variables, and is exact on any graph. `budget=N` holds a cluster circuit to
    N times the plain one's weights, and removes the loops that matter most.
    """
    if not isinstance(model, FactorGraph):
        raise CortexBPError(f"wire takes a model, such as cb.read(path) returns, not {model!r:.80}")
    if clusters not in (True, False, None):
        raise CortexBPError(f"clusters must be True or False, not {clusters!r:.80}")
    return _wire(model, model.tabulated(), bool(clusters) or budget is not None, budget)


def _wire(model: FactorGraph, tabulated: FactorGraph, clusters: bool, budget: float | None) -> Circuit:
    if clusters:
        from cortexbp.circuit.clusters import cluster_wiring

        return Circuit(model, Naming(tabulated, cluster_wiring(tabulated, budget), True), budget)
    return Circuit(model, Naming(tabulated, plain_wiring(tabulated), False))
