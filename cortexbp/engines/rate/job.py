"""One block of trials on the kernels: its state, and its way through a run's legs and windows."""

import copy
import math
from collections.abc import Callable
from typing import Any, NamedTuple, Self

import numpy as np

from cortexbp._util import memory
from cortexbp._util.arrays import Floats, Ints, log, log_normalised, ranges
from cortexbp.circuit.effects import FROZEN
from cortexbp.engines.rate.chunks import Chunks
from cortexbp.engines.rate.kernels.chance import stream_key
from cortexbp.engines.rate.kernels.loop import advance
from cortexbp.engines.rate.kernels.state import (
    ACTIVE,
    CLOCK,
    LAST_CHANGE,
    TALLIES,
    Arrays,
    Changes,
    Graph,
    Limits,
    Net,
    Shaping,
)
from cortexbp.engines.rate.numbers import FACTOR_LANES, Numbers
from cortexbp.engines.rate.plans import FOREVER
from cortexbp.engines.rate.setup import Setup, Window, layout_of
from cortexbp.engines.rate.tape import Tape, frame_map
from cortexbp.run.timeline import INSTANT, Timeline

_NO_INTS, _NO_FLOATS, _NEVER = np.empty(0, dtype=np.int64), np.empty(0), np.array([math.inf])
Report = Callable[["Job"], None]


class Leg(NamedTuple):
    """One call of `simulate` or `resume`. Its limits count from the start of the run."""

    timeline: Timeline
    until: float
    sweeps: int
    tol: float  # 0 never stops early
    wakes: bool = True  # whether trials that had converged go on
    frames: int = 0  # how many will have been recorded, if that is known


class Job:
    """Any method may raise FloatingPointError, after which the trials must start again in wide numbers."""

    def __init__(self, setup: Setup, trials: range, numbers: Numbers) -> None:
        self.setup, self.trials, self.numbers = setup, trials, numbers
        self.layout = layout = layout_of(setup.circuit, numbers is FACTOR_LANES)
        self.plan, self.tape = setup.recipe.plan(numbers), setup.tape(layout, numbers)
        self.legs, self.window = 0, -1  # finished, and in force
        self.shaping: Shaping | None = None
        self.sends: tuple[tuple[Ints, Floats], ...] = ()
        graph, experiment, recipe = layout.graph, setup.experiment, setup.recipe
        cells, tally = numbers.empty(layout.rows), numbers.reals(TALLIES)
        tally[ACTIVE] = tally[LAST_CHANGE] = 1
        cells[graph.cavity_row : 2 * graph.cavity_row] = 1  # Spare lanes are never written, but are read.
        likelihoods = setup.padded(experiment.timeline.first.likelihoods[trials.start : trials.stop])
        units = layout.node_units(slice(None))
        evidence = setup.inputs(numbers, likelihoods[:, units], units)
        self.net = Net(
            graph=graph,
            cells=cells,
            evidence=evidence,
            inputs=evidence.copy() if recipe.adapts else evidence,
            flight=numbers.empty(setup.flight_rows),
            scratch=numbers.empty(2 * graph.factor_room + graph.node_room),
            tally=tally,
            clock=np.zeros(1, CLOCK),
            sent=_NO_INTS,
            sent_at=_NO_FLOATS,
            flight_rows=setup.flight_rows,
            send_room=0,
            sweep_updates=setup.wiring.edges,
            keep=recipe.keep if isinstance(recipe.keep, float) else 0.0,
            maximise=experiment.mode == "max",
            log_code=experiment.code == "log",
            watch=recipe.adapts or experiment.record is not None,
        )
        self._set_messages(experiment.initial)

    def _set_messages(self, initial: Any) -> None:
        wiring, graph, cells = self.setup.wiring, self.layout.graph, self.net.cells
        flat = self.layout.flat_rates
        cells[: graph.cavity_row].T[:] = flat
        if initial is not None and wiring.edges:
            if isinstance(initial, str):
                keys = (stream_key(self.setup.experiment.seed, "initial", trial) for trial in self.trials)
                initial = np.array([np.random.default_rng(key).lognormal(0, 2, wiring.message_units) for key in keys])
            elif len(initial) > 1:
                initial = initial[self.trials.start : self.trials.stop]
            rates = np.ones((len(initial), graph.cavity_row * self.layout.width))
            rates[:, self.layout.message_addresses] = np.exp(log_normalised(log(initial), wiring.edge_offsets))
            cells[: graph.cavity_row] = self.numbers.encode(rates)
        if self.net.flight_rows and (slots := self.setup.recipe.flight_slots) is not None:
            starts, sizes = np.repeat(wiring.edge_offsets[:-1], slots), np.repeat(wiring.edge_sizes, slots)
            self.net.flight[:] = cells[ranges(starts, sizes)]

    def _changes(self, timeline: Timeline) -> Changes:
        if not len(timeline.times):
            return self._no_changes
        setup, layout, mine = self.setup, self.layout, slice(self.trials.start, self.trials.stop)
        addresses = np.arange(layout.node_rows * layout.width)[layout.belief_addresses]
        rows = np.unique(addresses[timeline.units] // layout.width)
        units = np.asarray(layout.node_units(rows))
        steady = setup.padded(timeline.first.likelihoods[mine])
        values, moving = np.repeat(steady[:, None, units], len(timeline.times), axis=1), np.isin(units, timeline.units)
        values[..., moving] = timeline.values[:, mine][..., timeline.units.searchsorted(units[moving])].swapaxes(0, 1)
        encoded = setup.inputs(self.numbers, values.reshape(len(values), -1), np.tile(units, len(timeline.times)))
        return Changes(np.append(timeline.times, math.inf), rows, encoded, len(rows))

    @property
    def clock(self) -> Any:
        return self.net.clock[0]

    def copy(self, recording: bool = True) -> Self:
        """A job that can go on without changing this one."""
        twin, net = copy.copy(self), self.net
        # The circuit's own layout, since an unpickled one has writable weights, which kernels take as another type.
        twin.layout = layout_of(self.setup.circuit, self.numbers is FACTOR_LANES)
        copies: dict[int, Any] = {id(net.graph): twin._graph(self.setup.windows[self.window])}
        copies |= {id(net.sent): net.sent, id(net.sent_at): net.sent_at}
        for rows in (net.cells, net.evidence, net.scratch):
            copies[id(rows)] = self.numbers.empty(len(rows))  # deepcopy would not align them.
            copies[id(rows)][:] = rows
        twin.net, twin.plan = copy.deepcopy((net, self.plan), copies)
        twin.tape = copy.copy(self.tape)
        if not recording:
            twin.net, twin.tape.frames = twin.net._replace(send_room=0), self.tape.frames._replace(every=0.0)
        if twin.tape.frames.every:
            twin._turn_tape(0)
        if twin.net.send_room:
            twin._turn_sends()
        return twin

    def coast(self, until: float, tol: float) -> None:
        """Go on until this time or residual, with the evidence and perturbations held as they are."""
        self.clock["changes"], self.net.tally[ACTIVE] = 0, 1
        leg = Leg(self.setup.experiment.timeline, until, FOREVER, tol)
        self._run_window(leg, self._no_changes, begin=False, report=lambda _: None)

    def watch(self, populations: Ints, sweeps: int, tol: float) -> Floats:
        """Coast, and give these populations' rates after each sweep's time: (trials, sweeps or fewer, units)."""
        every = self.setup.recipe.sweep_time
        self.tape = Tape(frame_map(self.layout, self.numbers, populations), self.numbers, every, len(self.trials))
        first = math.floor((self.clock["time"] + INSTANT) / every + 1e-6) + 1
        self.clock["frames"], self.clock["buffered"] = first, 0
        self._turn_tape(sweeps + 1)
        self.coast((first + sweeps - 1) * every, tol)
        return self.tape.read(int(self.clock["buffered"]), len(self.trials))[0][0][:, :-1]

    @property
    def _no_changes(self) -> Changes:
        return Changes(_NEVER, _NO_INTS, self.net.evidence, 0)

    def run(self, leg: Leg, report: Report) -> None:
        """`report` is called between chunks, and may raise to stop the job there."""
        if leg.wakes:
            self.net.tally[ACTIVE] = 1
        changes, windows = self._changes(leg.timeline), self.setup.windows
        record = self.setup.experiment.record
        if record is not None and record.sends and not self.setup.recipe.together and not self.net.send_room:
            self._turn_sends()
        begin = self.window < 0
        if begin:
            self._open(changes)
        while True:
            ends = windows[self.window + 1].start if self.window + 1 < len(windows) else math.inf
            part = leg if ends == math.inf else leg._replace(until=min(ends, leg.until), tol=0.0)
            self._run_window(part, changes, begin, report)
            if ends + INSTANT >= leg.until or self.clock["time"] + INSTANT < ends or self.clock["sweeps"] >= leg.sweeps:
                break
            self._open(changes)
            begin = True
        self.legs += 1

    def _open(self, changes: Changes) -> None:
        """Switch to the next window's weights and perturbations."""
        window, first = self.setup.windows[self.window + 1], self.window < 0
        net, shaping = self.net._replace(graph=self._graph(window)), self.setup.shaping(self.window + 1, self.layout)
        if shaping is not None and window.differs_by_trial:
            shaping = shaping._replace(key=stream_key(self.setup.experiment.seed, "noise", self.trials[0]))
            if (frozen := shaping.held == FROZEN).any():
                if first:  # Nothing has computed the cavities and beliefs yet.
                    advance(Arrays(self.plan, net, shaping, changes, self.tape.frames._replace(every=0.0)), Limits())
                shaping = shaping._replace(held=np.where(frozen, np.exp(self.log_rates()[0]), shaping.held))
        self.net, self.shaping, self.window = net, shaping, self.window + 1

    def _graph(self, window: Window) -> Graph:
        return (window.layout or self.layout).graph

    def _run_window(self, leg: Leg, changes: Changes, begin: bool, report: Report) -> None:
        recipe, chunks = self.setup.recipe, Chunks(self.setup, self.numbers)
        sweep_time = 0.0 if recipe.own_clock else recipe.sweep_time
        limits = Limits(leg.until, leg.sweeps, leg.tol, sweep_time, recipe.memory, begin=begin)
        while True:
            if self.tape.frames.every and self.clock["buffered"] == self.tape.frames.capacity:
                self._turn_tape(leg.frames)
            if self.net.send_room and self.clock["sends"] + self.net.sweep_updates > self.net.send_room:
                self._turn_sends()
            if chunks.advance(Arrays(self.plan, self.net, self.shaping, changes, self.tape.frames), limits):
                return
            limits = limits._replace(begin=False)
            report(self)

    def _turn_tape(self, expected: int) -> None:
        self.tape.turn(int(self.clock["buffered"]), expected)
        self.clock["buffered"] = 0

    def _turn_sends(self) -> None:
        self.sends = self.sent()
        room = max(4096, 2 * self.net.sweep_updates, int(self.clock["updates"]) // 2)
        need = 48.0 * self.setup.trials * (self.clock["updates"] + room) / len(self.trials)
        memory.require(need, "recording every message sent", "Shorten the run")
        self.net = self.net._replace(sent=np.empty(room, dtype=np.int64), sent_at=np.empty(room), send_room=room)
        self.clock["sends"] = 0

    def sent(self) -> tuple[tuple[Ints, Floats], ...]:
        """Stretches of (edges, times)."""
        return (*self.sends, (self.net.sent[: self.clock["sends"]], self.net.sent_at[: self.clock["sends"]]))

    def tallies(self) -> Floats:
        """(trials, TALLIES)."""
        return self.numbers.per_trial(self.net.tally, len(self.trials))

    def beliefs(self) -> Floats:
        """(trials, node units), once a leg has finished."""
        first = 2 * self.layout.graph.cavity_row
        rows = self.net.cells[first : first + self.layout.node_rows]
        return self.numbers.decode(rows, len(self.trials))[:, self.layout.belief_addresses]

    def messages(self) -> Floats:
        """(trials, message units)."""
        rows = self.net.cells[: self.layout.graph.cavity_row]
        return self.numbers.decode(rows, len(self.trials))[:, self.layout.message_addresses]

    def _logs(self, first_row: int, rows: int, addresses: Ints | slice) -> Floats:
        return self.numbers.logs(self.net.cells[first_row : first_row + rows], len(self.trials), addresses)

    def log_cavities(self) -> Floats:
        """(trials, message units), not normalised, once a leg has finished."""
        rows = self.layout.graph.cavity_row
        return self._logs(rows, rows, self.layout.message_addresses)

    def log_rates(self) -> Floats:
        """(trials, units), normalised, once a leg has finished."""
        layout, rows = self.layout, self.layout.graph.cavity_row
        messages = self._logs(0, rows, layout.message_addresses)
        beliefs = self._logs(2 * rows, layout.node_rows, layout.belief_addresses)
        return log_normalised(np.concatenate([messages, self.log_cavities(), beliefs], axis=1), layout.wiring.offsets)
