"""The main loop, which every schedule shares: the clock, evidence, recording and the test of convergence."""

import math
from functools import partial
from typing import Any

from cortexbp._util.compiling import kernel
from cortexbp.engines.rate.kernels.arithmetic import if_less, larger, normalise_exactly, real
from cortexbp.engines.rate.kernels.factors import distance, overlap, target
from cortexbp.engines.rate.kernels.lanes import greatest, positions
from cortexbp.engines.rate.kernels.nodes import spread
from cortexbp.engines.rate.kernels.parts import Number, Real, inline, routine
from cortexbp.engines.rate.kernels.plan import cavities_of, refresh, restart, sweep
from cortexbp.engines.rate.kernels.pointers import pointers, whole_trial
from cortexbp.engines.rate.kernels.shaping import FAINT, hold
from cortexbp.engines.rate.kernels.state import (
    ACTIVE,
    CHANGE,
    DEAD,
    LAST_CHANGE,
    RESIDUAL,
    TIME,
    UPDATES,
    Arrays,
    Changes,
    Frames,
    Limits,
    Net,
    Shaping,
)
from cortexbp.run.timeline import INSTANT


@inline
def _is_dead(shaping: Shaping | None, total: Number) -> Real:
    """1 where a total of zero proves the evidence impossible."""
    silent = real(if_less(0.0, total, 0.0, 1.0))
    if shaping is None:
        return silent
    return silent * (0.0 if shaping.silences else 1.0)


@routine
def _measure(plan: Any, net: Net, shaping: Shaping | None, tol: float) -> None:
    """Tally the residual of the present state, or just enough of it to show that no trial is below `tol`."""
    graph, tally, clock = net.graph, net.tally, net.clock[0]
    tally[RESIDUAL] = 0.0
    for _ in range(graph.factor_count):
        factor = graph.factors[clock.cursor]
        cavities = cavities_of(plan, net, shaping, factor)
        live = if_less(positions(tally[ACTIVE]), factor.lanes, 1.0, 0.0)
        for port in range(factor.arity):
            place = graph.edges[factor.edge + port]
            wanted = target(net, shaping, factor, factor.edge + port, cavities, port == 0)
            cavity = cavities + (place.row - factor.row)
            change = live * distance(net.cells + place.row, wanted, cavity, place.size)
            tally[RESIDUAL] = larger(tally[RESIDUAL], change)
            tally[DEAD] = larger(tally[DEAD], live * _is_dead(shaping, overlap(cavity, wanted, place.size)))
        # The cursor stays on a factor that is still moving, which makes the next test short.
        if tol and greatest(if_less(whole_trial(graph.incoming, tally[RESIDUAL]), tol, tally[ACTIVE], 0.0)) == 0:
            return
        clock.cursor = clock.cursor + 1 if clock.cursor + 1 < graph.factor_count else 0


@routine
def _normalise_beliefs(net: Net, shaping: Shaping | None) -> None:
    for index in range(net.graph.node_count):
        node = net.graph.nodes[index]
        total = normalise_exactly(net.cells + (2 * net.graph.cavity_row + node.row), node.size)
        net.tally[DEAD] = larger(net.tally[DEAD], _is_dead(shaping, total))


@routine
def _revive(net: Net, shaping: Shaping | None, level: Real) -> None:
    """Lift silent messages to `level`. Zeros that earlier evidence left could circle a loop for ever."""
    graph = net.graph
    for row in range(graph.cavity_row):
        net.cells[row] = if_less(0.0, net.cells[row], net.cells[row], level)
    for row in range(net.flight_rows):
        net.flight[row] = if_less(0.0, net.flight[row], net.flight[row], level)
    if shaping is not None:
        for edge in range(graph.edge_count):
            if shaping.shaped[edge]:
                place = graph.edges[edge]
                hold(shaping.held + place.row, net.cells + place.row, place.size)


@routine
def _freed(net: Net, changes: Changes) -> Real:
    """1 for the trials in which the next change of evidence allows a state that was ruled out."""
    values, freed = changes.values + net.clock[0].changes * changes.width, 0.0 * net.tally[ACTIVE]
    for position in range(changes.width):
        old = net.evidence[changes.rows[position]]
        freed = larger(freed, real(if_less(0.0, old, 0.0, if_less(0.0, values[position], 1.0, 0.0))))
    return whole_trial(net.graph.incoming, freed) + 0.0 * freed


@routine
def _change_evidence(net: Net, changes: Changes) -> bool:
    """Make the next change, and say whether it made any difference."""
    clock = net.clock[0]
    values, moved = changes.values + clock.changes * changes.width, 0.0 * net.tally[ACTIVE]
    clock.changes += 1
    if not greatest(net.tally[DEAD]):
        clock.last_live_epoch = clock.changes
    for position in range(changes.width):
        old, new = net.evidence[changes.rows[position]], values[position]
        moved = larger(moved, real(if_less(old, new, 1.0, if_less(new, old, 1.0, 0.0))))
        net.evidence[changes.rows[position]] = new
    return bool(greatest(moved))


@routine
def _record(net: Net, frames: Frames) -> None:
    """Fill the next frame. It counts only once the clock says so."""
    frame = net.clock[0].buffered
    values = frames.values + frame * frames.width
    for position in range(frames.populations):
        span, place = frames.spans[position], frames.places[position]
        for unit in range(span.size):
            net.scratch[unit] = net.cells[span.row + unit]
        normalise_exactly(net.scratch, span.size)
        for unit in range(span.size):
            values[place + unit] = real(net.scratch[unit])
    frames.change[frame], frames.updates[frame] = net.tally[LAST_CHANGE], net.clock[0].updates


@inline
def _stop_settled(net: Net, tol: float, memory: float) -> None:
    tally, clock, incoming = net.tally, net.clock[0], net.graph.incoming
    moving = if_less(whole_trial(incoming, tally[RESIDUAL]), tol, 0.0, 1.0)
    if greatest(moving):
        clock.unsettled_at = clock.time
    if memory == 0 or clock.time > clock.unsettled_at + memory:
        tally[ACTIVE] *= moving
    tally[ACTIVE] *= 1.0 - whole_trial(incoming, tally[DEAD])


@partial(kernel, _nrt=False)
def advance(arrays: Arrays, limits: Limits) -> bool:
    """Run until the limits are reached (True), or until it is time to return to Python (False).

    On True, `cells` holds normalised beliefs under the true evidence, `tally` the full residual, and
    the frame after the last one counted holds the final rates.
    Every large part is called from here, since numba compiles a function again within each of its callers.
    """
    plan, net, shaping, changes, frames = pointers(arrays)
    tally, clock, stale = net.tally, net.clock[0], limits.begin
    if limits.begin:
        _revive(net, shaping, FAINT + 0.0 * tally[ACTIVE])
    for step in range(limits.steps + 1):
        if stale:
            restart(plan, net, shaping)
            stale = False
        next_frame, next_change = (
            clock.frames * frames.every if frames.every else math.inf,
            changes.times[clock.changes],
        )
        done = clock.time + INSTANT >= limits.until or clock.sweeps >= limits.sweeps or not greatest(tally[ACTIVE])
        sends_full = net.send_room and clock.sends + net.sweep_updates > net.send_room
        if step == limits.steps or sends_full or (frames.every and clock.buffered == frames.capacity):
            break
        if next_frame <= clock.time + INSTANT:
            refresh(plan, net, shaping)
            _record(net, frames)
            clock.buffered += 1
            clock.frames += 1
        elif done or next_change <= clock.time + INSTANT:
            freed = 0.0 * tally[ACTIVE] if done else _freed(net, changes)
            if done or greatest(freed):
                spread(net, shaping, net.evidence)
                if frames.every:
                    _record(net, frames)
                _normalise_beliefs(net, shaping)
                _measure(plan, net, shaping, 0.0)
                if done:
                    return True
                _revive(net, shaping, FAINT * freed)
            stale = _change_evidence(net, changes)
        else:
            horizon, due = min(limits.until, next_frame, next_change), (clock.sweeps + 1) * limits.sweep_time
            tol, updates = limits.tol if next_change == math.inf else 0.0, clock.updates
            clock.time = horizon if due > horizon + INSTANT else max(clock.time, due)
            complete = due <= horizon + INSTANT and sweep(plan, net, shaping, horizon, tol)
            tally[UPDATES] += tally[ACTIVE] * (clock.updates - updates)
            tally[TIME] = if_less(0.0, tally[ACTIVE], clock.time, tally[TIME])
            if complete:
                clock.sweeps += 1
                tally[LAST_CHANGE], tally[CHANGE] = tally[CHANGE], 0.0
            if not tol:
                clock.unsettled_at = clock.time
            elif complete:
                _measure(plan, net, shaping, tol)
                _stop_settled(net, tol, limits.memory)
    return False
