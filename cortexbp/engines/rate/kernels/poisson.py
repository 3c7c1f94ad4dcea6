"""`Poisson`: each message fires on its own clock, and its drive may take time to arrive."""

import math
from typing import Any, NamedTuple

import numpy as np

from cortexbp.engines.rate.kernels.chance import exponential
from cortexbp.engines.rate.kernels.nodes import plant_trees
from cortexbp.engines.rate.kernels.parts import Pointer, inline
from cortexbp.engines.rate.kernels.plan import count_send, present_target, receive
from cortexbp.engines.rate.kernels.queue import Queue, set_priority
from cortexbp.engines.rate.kernels.state import Net, Shaping

# Drives under way wait in a ring of `room` slots, from `slot` in `arrivals` and from `row` in `Net.flight`.
LINE = np.dtype(
    [(name, np.float64) for name in ("rate", "delay", "fires")]
    + [(name, np.int32) for name in ("room", "slot", "row", "head", "waiting")],
    align=True,
)


@inline
def _enqueue(plan: Any, edge: int) -> None:
    line = plan.lines[edge]
    arrives = plan.arrivals[line.slot + line.head] if line.waiting else math.inf
    set_priority(plan.queue, edge, -min(line.fires, arrives))


class Clocks(NamedTuple):
    queue: Queue  # by minus the time of each edge's next event
    lines: Pointer
    arrivals: Pointer
    key: int

    def sweep(self, net: Net, shaping: Shaping | None, horizon: float, tol: float) -> bool:
        clock = net.clock[0]
        end = (clock.sweeps + 1) * net.sweep_updates
        while clock.updates < end:
            edge, now = self.queue.winners[1], -self.queue.priorities[1]
            if now > horizon:
                clock.time = horizon
                return False
            clock.time = now
            line, size = self.lines[edge], net.graph.edges[edge].size
            # A ring is made so long that it should never fill. If it does, its oldest drive arrives early.
            if line.waiting and (now < line.fires or line.waiting == line.room):
                wanted, arrived = net.flight + (line.row + line.head * size), True
                line.head, line.waiting = (line.head + 1) % line.room, line.waiting - 1
            else:
                wanted, arrived = present_target(net, shaping, edge), line.room == 0
                line.fires = now + exponential(self.key, clock.updates) / line.rate
                count_send(net, edge)
            if arrived:
                receive(net, shaping, edge, wanted)
            else:
                tail = (line.head + line.waiting) % line.room
                self.arrivals[line.slot + tail], line.waiting = now + line.delay, line.waiting + 1
                for unit in range(size):
                    net.flight[line.row + tail * size + unit] = wanted[unit]
            _enqueue(self, edge)
        return True

    def restart(self, net: Net, shaping: Shaping | None) -> None:
        plant_trees(net)
        for edge in range(net.graph.edge_count):
            _enqueue(self, edge)
