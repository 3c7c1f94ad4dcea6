"""Each schedule as a recipe for the kernels: its timing, its damping, and the arrays of its plan."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import singledispatch
from typing import Any

import numpy as np

from cortexbp._util.arrays import Floats, Ints, offsets_of
from cortexbp.circuit import Circuit
from cortexbp.circuit.selection import as_messages, select
from cortexbp.circuit.wiring import Wiring
from cortexbp.engines.rate import schedules
from cortexbp.engines.rate.kernels.board import new_board
from cortexbp.engines.rate.kernels.chance import stream_key
from cortexbp.engines.rate.kernels.double_loop import ROUND, Adapting, loop_degrees
from cortexbp.engines.rate.kernels.ordered import Ordered
from cortexbp.engines.rate.kernels.poisson import LINE, Clocks
from cortexbp.engines.rate.kernels.queue import empty_queue
from cortexbp.engines.rate.kernels.residual import Greedy
from cortexbp.engines.rate.kernels.together import Together
from cortexbp.engines.rate.layout import HUB_DEGREE
from cortexbp.engines.rate.numbers import Numbers
from cortexbp.engines.rate.orders import inward_and_outward
from cortexbp.errors import CortexBPError, TooLarge

FOREVER = 2**62
_STEPS_PER_TAU = 10
_MOST_RATES_UNDER_WAY = 2**31 - 1


@dataclass(frozen=True, eq=False)
class Recipe:
    plan: Callable[[Numbers], Any]  # makes a fresh plan for a job
    sweep_time: float  # seconds; the mean, if `own_clock`
    keep: float | Floats = 0.0  # the share of the old rate that an update keeps, or one for each edge
    slowness: float = 1.0  # how many more sweeps than undamped BP it should be allowed
    most_sweeps: int = FOREVER
    together: bool = False  # factors may share a vector
    lockstep: bool = True  # trials may share a vector, since they all take the same steps
    own_clock: bool = False
    adapts: bool = False  # needs `Net.inputs` of its own, and the change in each sweep
    flight_slots: Ints | None = None  # (E,): room for drives under way
    lag: Ints | None = None  # (E,): delays in sweeps
    memory: float = 0.0  # the longest delay, in seconds


@singledispatch
def recipe(schedule: Any, circuit: Circuit, seed: int, delays: Floats | None) -> Recipe:
    """`delays` are seconds for each edge, or None if there are none."""
    raise CortexBPError(f"{schedule!r} is not a schedule that can be run; try cb.TwoPass()")


def by_message(circuit: Circuit, values: schedules.ByPopulation, default: float) -> float | Floats:
    if not isinstance(values, Mapping):
        return float(values)
    result = np.full(circuit.wiring.edges, default)
    for selection, value in values.items():
        result[as_messages(circuit.wiring, select(circuit.naming, selection, ("message",)))] = value
    return result if len(result) else default


def _slots(wiring: Wiring, drives: Floats) -> Ints:
    """(E,): whole numbers of drives that may be under way to each message."""
    if drives @ wiring.edge_sizes > _MOST_RATES_UNDER_WAY:
        raise TooLarge(
            f"the delays keep over {_MOST_RATES_UNDER_WAY:,} rates under way; shorten them, or step less often"
        )
    return drives.astype(np.int64)


def together(wiring: Wiring, step: float, keep: float | Floats = 0.0, delays: Floats | None = None) -> Recipe:
    step, slowness = float(step), 1 / max(1 - (keep if isinstance(keep, float) else float(keep.max())), 1e-16)
    if delays is None:
        return Recipe(lambda _: Together(new_board()), step, keep, slowness, together=True)
    lag = _slots(wiring, np.rint(delays / step))
    if not lag.any():
        raise CortexBPError(f"every delay is under half of the {step:g} s step; give a smaller dt or sweep_time")
    memory = float(lag.max() * step)
    return Recipe(
        lambda _: Together(new_board()),
        step,
        keep,
        slowness + lag.max(),
        together=True,
        lockstep=False,
        flight_slots=lag,
        lag=lag,
        memory=memory,
    )


@recipe.register
def _(schedule: schedules.Sync, circuit: Circuit, seed: int, delays: Floats | None) -> Recipe:
    return together(circuit.wiring, schedule.sweep_time, float(schedule.damping), delays)


@recipe.register
def _(schedule: schedules.Continuous, circuit: Circuit, seed: int, delays: Floats | None) -> Recipe:
    tau = by_message(circuit, schedule.tau, schedules.DEFAULT_TAU)
    step = schedule.dt or float(np.min(tau)) / _STEPS_PER_TAU
    if schedule.dt is None and delays is not None and delays.max() < _STEPS_PER_TAU * step:
        step /= math.ceil(_STEPS_PER_TAU * step / max(delays.max(), step / 10) - 1e-9)
    # The exact step for an input held constant over it.
    keep = math.exp(-step / tau) if isinstance(tau, float) else np.exp(-step / tau)
    return together(circuit.wiring, step, keep, delays)


def _one_at_a_time(schedule: Any, delays: Floats | None, plan: Callable[[Numbers], Any], **options: Any) -> Recipe:
    if delays is not None:
        raise CortexBPError(f"{type(schedule).__name__} has no delays; use Continuous, Poisson or Sync")
    keep = float(getattr(schedule, "damping", 0))
    return Recipe(plan, float(schedule.sweep_time), keep, **{"slowness": 1 / (1 - keep), **options})


def _repeated(edges: Ints) -> Ordered:
    return Ordered(_listed(edges), length=len(edges), most_updates=FOREVER, shuffle=False, key=0)


def _listed(edges: Ints) -> Ints:
    return np.append(edges, -1).astype(np.int32)


@recipe.register
def _(schedule: schedules.TwoPass, circuit: Circuit, seed: int, delays: Floats | None) -> Recipe:
    plan = circuit.cached("two-pass", lambda: _repeated(np.concatenate(inward_and_outward(circuit.wiring))))
    return _one_at_a_time(schedule, delays, lambda _: plan)


@recipe.register
def _(schedule: schedules.RandomOrder, circuit: Circuit, seed: int, delays: Floats | None) -> Recipe:
    edges, key = circuit.wiring.edges, stream_key(seed, "order")
    return _one_at_a_time(schedule, delays, lambda _: _repeated(np.arange(edges))._replace(shuffle=True, key=key))


def _once(schedule: Any, circuit: Circuit, delays: Floats | None, edges: Ints) -> Recipe:
    plan = _repeated(edges)._replace(length=max(len(edges), 1), most_updates=len(edges))
    return _one_at_a_time(schedule, delays, lambda _: plan, most_sweeps=-(-len(edges) // max(circuit.wiring.edges, 1)))


@recipe.register
def _(schedule: schedules.Inward, circuit: Circuit, seed: int, delays: Floats | None) -> Recipe:
    root = circuit.model.variables.index(schedule.target)
    return _once(schedule, circuit, delays, inward_and_outward(circuit.wiring, root)[0])


@recipe.register
def _(schedule: schedules.Order, circuit: Circuit, seed: int, delays: Floats | None) -> Recipe:
    listed = schedule.messages if isinstance(schedule.messages, list | tuple) else [schedule.messages]
    # A long list is quicker to look up among all the names than to select one by one.
    numbers = circuit.populations.numbers if 20 * len(listed) > circuit.wiring.edges else {}
    parts = [
        [numbers[part]]
        if isinstance(part, str) and numbers.get(part, FOREVER) < circuit.wiring.edges
        else as_messages(circuit.wiring, select(circuit.naming, part, ("message",)))
        for part in listed
    ]
    edges = np.concatenate(parts)
    if not schedule.repeat or not len(edges):
        return _once(schedule, circuit, delays, edges)
    return _one_at_a_time(schedule, delays, lambda _: _repeated(edges))


@recipe.register
def _(schedule: schedules.Residual, circuit: Circuit, seed: int, delays: Floats | None) -> Recipe:
    wiring = circuit.wiring
    first, node_edges = wiring.incidence
    items, listed = wiring.edges + wiring.nodes * (np.diff(first).max() > HUB_DEGREE), _listed(node_edges)

    def plan(numbers: Numbers) -> Greedy:
        return Greedy(empty_queue(int(items)), listed, *(numbers.empty(wiring.message_units) for _ in range(2)))

    return _one_at_a_time(schedule, delays, plan, lockstep=False)


@recipe.register
def _(schedule: schedules.DoubleLoop, circuit: Circuit, seed: int, delays: Floats | None) -> Recipe:
    wiring = circuit.wiring
    arrays = wiring.first_edge, wiring.edge_factor, wiring.edge_node, *wiring.incidence
    degrees = circuit.cached("loop degrees", lambda: loop_degrees(*(array.astype(np.int64) for array in arrays)))
    shares, listed = 1 - 1 / np.maximum(degrees, 1), _listed(wiring.incidence[1])

    def plan(numbers: Numbers) -> Adapting:
        slow = numbers.encode(np.repeat(1 / wiring.node_sizes, wiring.node_sizes)[None])
        return Adapting(listed, shares, slow, np.zeros(1, ROUND), int(schedule.inner), float(schedule.settled))

    return _one_at_a_time(schedule, delays, plan, lockstep=False, adapts=True, slowness=20.0)


@recipe.register
def _(schedule: schedules.Poisson, circuit: Circuit, seed: int, delays: Floats | None) -> Recipe:
    wiring = circuit.wiring
    if not wiring.edges:
        return together(wiring, 1 / schedules.DEFAULT_RATE)
    lines = np.zeros(wiring.edges, LINE)
    lines["rate"] = rates = np.broadcast_to(by_message(circuit, schedule.rate, schedules.DEFAULT_RATE), wiring.edges)
    lines["fires"] = np.random.default_rng(stream_key(seed, "first")).exponential(1 / rates)
    lines["delay"] = 0 if delays is None else delays
    under_way = lines["delay"] * rates
    slots = _slots(wiring, np.where(under_way > 0, np.ceil(under_way + 8 * np.sqrt(under_way) + 12), 0))
    lines["room"], lines["slot"] = slots, offsets_of(slots)[:-1]
    lines["row"] = offsets_of(slots * wiring.edge_sizes)[:-1]

    def plan(_: Numbers) -> Clocks:
        return Clocks(empty_queue(wiring.edges), lines.copy(), np.empty(slots.sum()), stream_key(seed, "clocks"))

    sweep_time, memory = 1 / float(rates.mean()), float(lines["delay"].max())
    slowness = 2 / (sweep_time * rates.min() * (1 - schedule.damping)) + memory / sweep_time
    return Recipe(
        plan,
        sweep_time,
        float(schedule.damping),
        slowness,
        lockstep=delays is None,
        own_clock=True,
        flight_slots=slots,
        memory=memory,
    )
