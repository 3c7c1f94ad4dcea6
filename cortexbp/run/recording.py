"""What to record, and the record as labelled arrays."""

from dataclasses import KW_ONLY, dataclass
from functools import cached_property, partial
from typing import Any

import numpy as np

from cortexbp._util import checks, memory
from cortexbp._util.arrays import Bools, Floats, Ints, filled_places, offsets_of, padded, per_unit
from cortexbp._util.lazy import pd, xr
from cortexbp._util.options import Options
from cortexbp.circuit import Circuit, Select
from cortexbp.circuit.selection import Selection, select
from cortexbp.model import Beliefs

PEAK_RATE = 100.0  # Hz at probability 1
_WORDS = {"messages": Select(kind="message"), "cavities": Select(kind="cavity"), "all": Select()}
_COPIES = 3  # As recorded, joined up, and padded.


@dataclass(frozen=True)
class Record(Options):
    """Which populations to record, and every how many seconds (by default, each sweep).

    `populations` is "beliefs", "messages", "cavities", "all", a selection, or a list of those.
    `sends=True` also notes which message was sent when.

    >>> import cortexbp as cb
    >>> run = cb.simulate(cb.wire(cb.examples.sprinkler()), duration=0.1, record=cb.Record(["R", "C"], every=0.05))
    >>> dict(run.traces["beliefs"].sizes)
    {'time': 3, 'variable': 2, 'state': 2}
    """

    populations: Selection = "beliefs"
    _: KW_ONLY
    every: float | None = None
    sends: bool = False
    _listed = ("populations",)

    def _check(self) -> None:
        if self.every is not None:
            checks.number("every", self.every, least=1e-8)

    def numbers(self, circuit: Circuit) -> Ints:
        """The chosen populations: beliefs first, each kind in the order given."""
        first_belief = 2 * circuit.wiring.edges
        parts = self.populations if isinstance(self.populations, list | tuple) else [self.populations]
        found: list[Ints] = [np.arange(0)]
        for part in parts:
            if part == "beliefs":
                found.append(first_belief + np.arange(len(circuit.model.variables)))
            elif part is not None and (circuit.wiring.edges or part not in ("messages", "cavities")):
                found.append(select(circuit.naming, _WORDS.get(part, part) if isinstance(part, str) else part))
        numbers = np.concatenate(found)
        if len(parts) > 1:
            numbers = numbers[np.sort(np.unique(numbers, return_index=True)[1])]
        beliefs = is_belief(circuit, numbers)
        return np.concatenate([numbers[beliefs], numbers[~beliefs]])


def is_belief(circuit: Circuit, populations: Ints) -> Bools:
    """Whether each population is the belief of one of the model's own variables."""
    nodes = populations - 2 * circuit.wiring.edges
    return (nodes >= 0) & (nodes < len(circuit.model.variables))


def require_room(trials: int, frames: float, units: int) -> None:
    memory.require(
        8.0 * _COPIES * trials * frames * units,
        f"recording {units:,} units in up to {frames:,.0f} frames of {trials:,} trial{'s' * (trials > 1)}",
        "Record fewer populations or less often with cb.Record(populations, every=...), shorten the run",
    )


@dataclass(frozen=True, eq=False)
class Recording:
    """Frames on a clock that all trials share. A trial that has stopped keeps its last values."""

    circuit: Circuit
    populations: Ints  # (P,) numbers, as `Record.numbers` orders them
    times: Floats  # (T,) seconds
    values: Floats  # (trials, T, units): normalised rates of the populations, one after another
    updates: Ints | None = None  # (T,) messages sent by then
    residual: Floats | None = None  # (trials, T)

    @property
    def nodes(self) -> Ints:
        return self.circuit.wiring.population_node[self.populations]

    @cached_property
    def offsets(self) -> Ints:
        """(P + 1,): where each population starts in the last axis of `values`."""
        return offsets_of(self.circuit.wiring.sizes_of(self.populations))

    def to_xarray(self, final: Beliefs) -> "xr.Dataset":
        """`beliefs` (trial, time, variable, state), `messages` (trial, time, population, unit), `residual`.

        `final` has the trials' labels, and says which are impossible. Their rates are missing values.
        """
        evidence, impossible, attributes = final.evidence, final.impossible, final.attributes
        coords: dict[str, Any] = {"time": ("time", self.times, {"units": "s"})}
        data: dict[str, Any] = {}
        if self.updates is not None:
            coords["updates"] = ("time", self.updates)
            coords["sweep"] = ("time", self.updates / max(self.circuit.wiring.edges, 1))
        if self.residual is not None:
            data["residual"] = (("trial", "time"), self.residual)
        beliefs, sizes = is_belief(self.circuit, self.populations), np.diff(self.offsets)
        kinds = (("beliefs", "variable", "state", beliefs), ("messages", "population", "unit", ~beliefs))
        for name, rows, columns, chosen in kinds:
            if chosen.any():
                shape = (*self.values.shape[:2], int(chosen.sum()), int(sizes[chosen].max()))
                require_room(shape[0], shape[1] / _COPIES, shape[2] * shape[3])
                values = self.values if chosen.all() else self.values[..., per_unit(chosen, self.offsets)]
                values = padded(values, filled_places(sizes[chosen]), copy=False)
                values = np.where(impossible[:, None, None, None], np.nan, values) if impossible.any() else values
                data[name] = (("trial", "time", rows, columns), values)
                populations = self.populations[chosen]
                make = partial(self._labels, populations, rows, columns)
                coords |= self.circuit.cached(("labels", name), make, version=populations.tobytes())
        if evidence.batch:
            coords["trial"] = evidence.index()
            coords["impossible"] = ("trial", impossible)
            labels = {name: cells for name, cells in (evidence.labels or {}).items() if name not in coords | data}
            coords |= {name: ("trial", pd.Series(cells).to_numpy()) for name, cells in labels.items()}
            return xr.Dataset(data, coords, attributes)
        return xr.Dataset(data, coords, attributes).isel(trial=0, missing_dims="ignore")

    def _labels(self, populations: Ints, rows: str, columns: str) -> dict[str, Any]:
        """States index by name where all the populations have the same ones, and otherwise by position."""
        naming = self.circuit.naming
        nodes = self.circuit.wiring.population_node[populations].tolist()
        names = naming.populations(populations)
        states = list(map(naming.states, nodes))
        distinct = {row: position for position, row in enumerate(dict.fromkeys(states))}
        width = max(map(len, distinct))
        table = np.array([row + ("",) * (width - len(row)) for row in distinct], dtype=str)
        index = table[0] if len(distinct) == 1 else np.arange(width)
        table = table[[distinct[row] for row in states]]
        return {
            rows: pd.Index(np.array(names, dtype=object), dtype=object, name=rows),
            columns: index,
            f"{columns}_name": ((rows, columns), table),
        }
