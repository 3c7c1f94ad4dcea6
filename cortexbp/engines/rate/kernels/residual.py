"""`Residual`: the message that would change most goes next (Elidan, McGraw and Koller, 2006)."""

from typing import Any, NamedTuple

from cortexbp.engines.rate.kernels.factors import distance, target
from cortexbp.engines.rate.kernels.nodes import cavity, plant_trees, skipping
from cortexbp.engines.rate.kernels.parts import Pointer, inline, routine
from cortexbp.engines.rate.kernels.plan import count_send, receive
from cortexbp.engines.rate.kernels.pointers import prefetch
from cortexbp.engines.rate.kernels.queue import Queue, set_priority
from cortexbp.engines.rate.kernels.state import Net, Shaping


@inline
def _rank(plan: Any, net: Net, edge: int) -> None:
    place = net.graph.edges[edge]
    row = place.row
    set_priority(plan.queue, edge, distance(net.cells + row, plan.wanted + row, plan.cavities + row, place.size))


@inline
def _reconsider(plan: Any, net: Net, shaping: Shaping | None, index: int, skip: int) -> None:
    """Recompute and rank the messages of a factor, except that on edge `skip`."""
    factor, weights = net.graph.factors[index], -1
    for port in range(factor.arity - (skip >= 0)):
        edge = skipping(factor.edge + port, skip)
        place = net.graph.edges[edge]
        wanted = target(net, shaping, factor, edge, plan.cavities + factor.row, place.weights != weights)
        weights = place.weights
        for unit in range(place.size):
            plan.wanted[place.row + unit] = wanted[unit]
        _rank(plan, net, edge)


@inline
def _pass_on(plan: Any, net: Net, shaping: Shaping | None, index: int, skip: int) -> None:
    """Follow a change at a node through its cavities, except that on edge `skip`."""
    node, skipped_slot = net.graph.nodes[index], net.graph.edges[skip].slot if skip >= 0 else -1
    for slot in range(node.degree - (skip >= 0)):
        edge = plan.node_edges[node.first + skipping(slot, skipped_slot)]
        cavity(net, shaping, edge, net.inputs, plan.cavities + net.graph.edges[edge].row)
        _reconsider(plan, net, shaping, net.graph.edges[edge].factor, edge)


@routine
def _reconsider_all(plan: Any, net: Net, shaping: Shaping | None) -> None:
    graph = net.graph
    for edge in range(graph.edge_count):
        cavity(net, shaping, edge, net.inputs, plan.cavities + graph.edges[edge].row)
    for index in range(graph.factor_count):
        _reconsider(plan, net, shaping, index, -1)
    for item in range(graph.edge_count, plan.queue.items):
        set_priority(plan.queue, item, -1.0)


@inline
def _look_ahead(plan: Any, net: Net, index: int) -> None:
    """Fetch at once what passing on from a node will need, so that the cache misses overlap."""
    graph, node = net.graph, net.graph.nodes[index]
    for slot in range(0 if node.tree else node.degree):
        edge = plan.node_edges[node.first + slot]
        place = graph.edges[edge]
        prefetch(graph.factors + place.factor)
        prefetch(graph.weights + place.weights)
        prefetch(net.cells + place.row)
        prefetch(plan.cavities + place.row)
        prefetch(plan.wanted + place.row)
        prefetch(plan.queue.priorities + (plan.queue.items + edge))
        prefetch(plan.queue.winners + (plan.queue.items + edge))


class Greedy(NamedTuple):
    """Passing on each message into a hub would take time quadratic in its degree. So a hub waits in the queue
    itself, after the edges, with the largest change that it has taken divided by its degree."""

    queue: Queue
    node_edges: Pointer
    cavities: Pointer
    wanted: Pointer

    def sweep(self, net: Net, shaping: Shaping | None, horizon: float, tol: float) -> bool:
        graph, queue, sent = net.graph, self.queue, 0
        while sent < net.sweep_updates:
            if queue.priorities[1] < tol:
                _reconsider_all(self, net, shaping)
                if queue.priorities[1] < tol:
                    break
            item, change = queue.winners[1], queue.priorities[1]
            index, skip = item - graph.edge_count, -1
            if index < 0:
                place = graph.edges[item]
                index, skip = place.node, item if shaping is None else -1
                _look_ahead(self, net, index)
                receive(net, shaping, item, self.wanted + place.row)
                count_send(net, item)
                sent += 1
            if item < graph.edge_count and (net.keep or shaping is not None):
                _rank(self, net, item)
            else:
                set_priority(queue, item, 0.0 if item < graph.edge_count else -1.0)
            node, hub = graph.nodes[index], graph.edge_count + index
            if node.tree and item != hub:
                set_priority(queue, hub, max(change / node.degree, queue.priorities[queue.items + hub]))
            else:
                _pass_on(self, net, shaping, index, skip)
        return True

    def restart(self, net: Net, shaping: Shaping | None) -> None:
        plant_trees(net)
        _reconsider_all(self, net, shaping)
