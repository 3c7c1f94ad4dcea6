"""The factor side: from cavities to messages."""

from typing import Any

from cortexbp.engines.rate.kernels.arithmetic import if_less, larger, normalise, power, real, relative_change
from cortexbp.engines.rate.kernels.lanes import greatest, positions
from cortexbp.engines.rate.kernels.parts import Number, Pointer, Real, inline, routine
from cortexbp.engines.rate.kernels.shaping import FAINT, add_noise, hold, shape
from cortexbp.engines.rate.kernels.state import ACTIVE, CHANGE, Net, Shaping

# A rate below this that is still falling, for a state whose belief is as small, counts for less in the residual.
# Loops of hard constraints drive such rates toward zero for ever.
NEGLIGIBLE = 1e-20


@inline
def _pool(a: Number, b: Number, maximise: bool) -> Number:
    return larger(a, b) if maximise else a + b


@inline
def _sum_branches(
    code: Pointer,
    length: int,
    leads: int,
    weights: Pointer,
    cavities: Pointer,
    drives: Pointer,
    before: Pointer,
    maximise: bool,
) -> None:
    """All ports at once. Products from the left and from the right leave each port out without dividing."""
    at = 0
    while at < length:
        count, lead = code[at], code + (at + 1)
        last = lead + leads
        product = cavities[lead[0]]
        for port in range(1, leads):
            before[port] = product
            product *= cavities[lead[port]]
        total = weights[0] * cavities[last[0]]
        drives[last[0]] = _pool(drives[last[0]], weights[0] * product, maximise)
        for branch in range(1, count):
            unit, weight = last[branch], weights[branch]
            total = _pool(total, weight * cavities[unit], maximise)
            drives[unit] = _pool(drives[unit], weight * product, maximise)
        for port in range(leads - 1, 0, -1):
            unit = lead[port]
            drives[unit] = _pool(drives[unit], before[port] * total, maximise)
            total *= cavities[unit]
        drives[lead[0]] = _pool(drives[lead[0]], total, maximise)
        weights += count
        at += 1 + leads + count


@inline
def drive(net: Net, factor: Any, weights_at: int, cavities: Pointer) -> Pointer:
    """The weighted sums for every port of a factor, in scratch rows that count from the factor's first."""
    graph, drives = net.graph, net.scratch
    before = net.scratch + 2 * graph.factor_room
    code, length, weights = graph.code + factor.code, factor.code_end - factor.code, graph.weights + weights_at
    for row in range(factor.rows):
        drives[row] = 0.0
    # Constant arguments let LLVM make a tight copy for the commonest cases.
    if net.maximise:
        _sum_branches(code, length, factor.arity - 1, weights, cavities, drives, before, True)
    elif factor.arity == 2:
        _sum_branches(code, length, 1, weights, cavities, drives, before, False)
    else:
        _sum_branches(code, length, factor.arity - 1, weights, cavities, drives, before, False)
    return drives


@inline
def target(net: Net, shaping: Shaping | None, factor: Any, edge: int, cavities: Pointer, fresh: bool) -> Pointer:
    """The rates that a message is driven toward. Ports are taken in order: all but a `fresh` one reuse the sums
    of the port before, if their weights are the same."""
    place = net.graph.edges[edge]
    if fresh or place.weights != net.graph.edges[edge - 1].weights:
        drive(net, factor, place.weights, cavities)
    rates = net.scratch + (place.row - factor.row)
    normalise(rates, place.size)
    shape(shaping, edge, place.row, rates, place.size)
    return rates


@inline
def _leak(rates: Pointer, wanted: Pointer, size: int, keep: float, active: Real) -> None:
    for unit in range(size):
        old, new = rates[unit], wanted[unit]
        if keep:
            # A faint unit with next to no input goes straight to it. Zeros would otherwise never be exact.
            new = if_less(new, if_less(old, FAINT, old * FAINT, 0.0), new, keep * old + (1 - keep) * new)
        rates[unit] = if_less(0.0, active, new, old)


@routine
def _leak_logs(rates: Pointer, wanted: Pointer, size: int, keep: float, spare: Pointer, active: Pointer) -> None:
    for unit in range(size):
        new = wanted[unit]
        spare[unit] = new * power(rates[unit] / if_less(0.0, new, new, 1.0), keep)
    normalise(spare, size)
    _leak(rates, spare, size, 0.0, active[0])


@inline
def deliver(net: Net, shaping: Shaping | None, edge: int, wanted: Pointer) -> None:
    """Move a message toward the wanted rates, in the trials that have not stopped."""
    place = net.graph.edges[edge]
    rates, size = net.cells + place.row, place.size
    if net.watch:
        change = before = net.tally[CHANGE + net.thread]
        for unit in range(size):
            change = larger(change, relative_change(rates[unit], wanted[unit]))
        lanes = net.graph.factors[place.factor].lanes
        net.tally[CHANGE + net.thread] = if_less(positions(change), lanes, change, before)
    keep = net.keep if shaping is None else shaping.keep[edge]
    spare, active = net.scratch + 2 * net.graph.factor_room, net.tally + ACTIVE
    if net.log_code and keep:
        _leak_logs(rates, wanted, size, keep, spare, active)
    else:
        _leak(rates, wanted, size, keep, active[0])
    if shaping is not None:
        if shaping.noise[edge] or shaping.count_noise[edge]:
            add_noise(net, shaping, edge, rates)
        if shaping.shaped[edge]:
            for unit in range(size):
                spare[unit] = rates[unit]
            hold(shaping.held + place.row, spare, size)
            _leak(rates, spare, size, 0.0, active[0])


@inline
def overlap(cavity: Pointer, wanted: Pointer, size: int) -> Number:
    """The normaliser of the factor's belief. Zero proves the evidence impossible."""
    total = cavity[0] * wanted[0]
    for unit in range(1, size):
        total += cavity[unit] * wanted[unit]
    return total


@inline
def distance(rates: Pointer, wanted: Pointer, cavity: Pointer, size: int) -> Real:
    """The residual of one message: the largest relative change that an undamped update would make."""
    worst, lowest = relative_change(rates[0], wanted[0]), rates[0]
    for unit in range(1, size):
        worst = larger(worst, relative_change(rates[unit], wanted[unit]))
        lowest = if_less(rates[unit], lowest, rates[unit], lowest)
    if greatest(real(if_less(lowest, NEGLIGIBLE, 1.0, 0.0))) == 0:
        return worst
    total = overlap(cavity, wanted, size)
    worst *= 0.0
    for unit in range(size):
        rate = rates[unit]
        belief = if_less(0.0, total, cavity[unit] * rate, 1.0) / if_less(0.0, total, total, 1.0)
        weight = real(if_less(larger(rate, belief), NEGLIGIBLE, larger(rate, belief), NEGLIGIBLE) / NEGLIGIBLE)
        worst = larger(worst, relative_change(rate, wanted[unit]) * if_less(wanted[unit], rate, weight, 1.0))
    return worst
