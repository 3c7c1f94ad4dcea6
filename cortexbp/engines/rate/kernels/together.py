"""Every message at once: `Sync`, and `Continuous` with keep = exp(-dt / tau)."""

from functools import partial
from typing import Any, NamedTuple

from cortexbp._util.compiling import kernel
from cortexbp.engines.rate.kernels.arithmetic import larger
from cortexbp.engines.rate.kernels.board import DISMISSED, FINISHED, PIECES, add, await_pieces, claim, open_phase, read
from cortexbp.engines.rate.kernels.factors import deliver, target
from cortexbp.engines.rate.kernels.nodes import finish_cavities, spread, spread_nodes
from cortexbp.engines.rate.kernels.parts import Pointer, inline, routine
from cortexbp.engines.rate.kernels.pointers import pointers
from cortexbp.engines.rate.kernels.state import CHANGE, MOST_THREADS, Arrays, Net, Shaping

_FACTORS, _NODES = 0, 1  # the phases of a sweep


@inline
def _delay(net: Net, shaping: Shaping | None, edge: int, wanted: Pointer) -> None:
    """Swap the drive for the one that set out `lag` sweeps ago."""
    if shaping is not None and shaping.lag[edge]:
        size = net.graph.edges[edge].size
        slot = net.flight + (shaping.lag_row[edge] + net.clock[0].sweeps % shaping.lag[edge] * size)
        for unit in range(size):
            slot[unit], wanted[unit] = wanted[unit], slot[unit]


@routine
def _work(net: Net, shaping: Shaping | None, phase: int, piece: int, pieces: int) -> None:
    """One of so many equal parts of the factors, or of the nodes."""
    graph = net.graph
    count = graph.factor_count if phase == _FACTORS else graph.node_count
    first, stop = count * piece // pieces, count * (piece + 1) // pieces
    if phase == _NODES:
        spread_nodes(net, shaping, net.inputs, first, stop)
        return
    for index in range(first, stop):
        factor = graph.factors[index]
        cavities = net.cells + (graph.cavity_row + factor.row)
        for port in range(factor.arity):
            wanted = target(net, shaping, factor, factor.edge + port, cavities, port == 0)
            _delay(net, shaping, factor.edge + port, wanted)
            deliver(net, shaping, factor.edge + port, wanted)


@inline
def _take_pieces(board: Pointer, net: Net, shaping: Shaping | None, leader: bool) -> None:
    phase, piece = claim(board, leader)
    while piece >= 0:
        _work(net, shaping, phase, piece, PIECES)
        add(board + FINISHED, 1)
        phase, piece = claim(board, leader)


@partial(kernel, _nrt=False)
def assist(arrays: Arrays) -> None:
    """Take pieces of the leader's sweeps until dismissed. `arrays.net` has this thread's own scratch."""
    plan, net, shaping, _, _ = pointers(arrays)
    while not read(plan.board + DISMISSED):
        _take_pieces(plan.board, net, shaping, False)


class Together(NamedTuple):
    board: Pointer  # on which helpers are dismissed, unless some are at work

    def sweep(self, net: Net, shaping: Shaping | None, horizon: float, tol: float) -> bool:
        for phase in range(_FACTORS, _NODES + 1):
            if read(self.board + DISMISSED):
                _work(net, shaping, phase, 0, 1)
                continue
            open_phase(self.board, phase)
            _take_pieces(self.board, net, shaping, True)
            await_pieces(self.board)
        finish_cavities(net, shaping)
        for row in range(CHANGE + 1, CHANGE + MOST_THREADS):
            net.tally[CHANGE], net.tally[row] = larger(net.tally[CHANGE], net.tally[row]), 0.0
        net.clock[0].updates += net.sweep_updates
        return True

    def restart(self, net: Net, shaping: Shaping | None) -> None:
        spread(net, shaping, net.inputs)

    def refresh(self, net: Net, shaping: Shaping | None) -> None:
        pass

    def cavities_of(self, net: Net, shaping: Shaping | None, factor: Any) -> Pointer:
        return net.cells + (net.graph.cavity_row + factor.row)
