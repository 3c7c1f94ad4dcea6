"""`DoubleLoop`: descent on the Bethe free energy (Yuille, 2002; Heskes, Albers and Kappen, 2003).

The free energy's concave part, (d - 1) times the entropy of a node with d factors on loops, is bounded by its
tangent at a slow belief q. The bound is convex. Minimising it over one node's messages is BP with the node's input
multiplied by (q / B)^(1 - 1/d), where B is its ordinary belief. The slow loop then sets q to the belief reached.
At a fixed point q = B, so the multiplier is 1 and the messages are a fixed point of BP.
"""

from typing import Any, NamedTuple

import numpy as np

from cortexbp._util.arrays import Ints
from cortexbp._util.compiling import kernel
from cortexbp.engines.rate.kernels.arithmetic import normalise, power
from cortexbp.engines.rate.kernels.nodes import plant_trees, product
from cortexbp.engines.rate.kernels.parts import Pointer, routine
from cortexbp.engines.rate.kernels.plan import count_send, present_target, receive
from cortexbp.engines.rate.kernels.state import CHANGE, Net, Shaping

ROUND = np.dtype([("sweeps", np.int64), ("first_change", np.float64)], align=True)


@kernel
def loop_degrees(first_edge: Ints, edge_factor: Ints, edge_node: Ints, first: Ints, node_edges: Ints) -> Ints:
    """Each node's degree once the parts that are trees, where plain BP is exact, have been peeled away."""
    nodes = len(first) - 1
    degrees = np.concatenate((np.diff(first), np.diff(first_edge)))
    peeled = np.zeros(len(edge_node), dtype=np.bool_)
    for start in range(len(degrees)):
        vertex = start
        while degrees[vertex] == 1:
            at_node = vertex < nodes
            position = first[vertex] if at_node else first_edge[vertex - nodes]
            while peeled[edge := node_edges[position] if at_node else position]:
                position += 1
            peeled[edge], degrees[vertex] = True, 0
            vertex = nodes + edge_factor[edge] if at_node else edge_node[edge]
            degrees[vertex] -= 1
    return degrees[:nodes]


@routine
def _adapt(plan: Any, net: Net, index: int) -> None:
    node, belief, share = net.graph.nodes[index], net.scratch, plan.slow_share[index]
    if share:
        product(net, node, -1, net.evidence, belief)
        normalise(belief, node.size)
    for unit in range(node.size):
        value, slow = net.evidence[node.row + unit], plan.slow[node.row + unit]
        if share and slow > 0.0 and belief[unit] > 0.0:
            value *= power(slow / belief[unit], share)
        net.inputs[node.row + unit] = value


class Adapting(NamedTuple):
    node_edges: Pointer
    slow_share: Pointer  # (N,): 1 - 1/d
    slow: Pointer  # q, by node row
    round: Pointer
    most_sweeps: int
    settled: float

    def sweep(self, net: Net, shaping: Shaping | None, horizon: float, tol: float) -> bool:
        graph, state = net.graph, self.round[0]
        backward = net.clock[0].sweeps % 2
        for step in range(graph.node_count):
            index = graph.node_count - 1 - step if backward else step
            for slot in range(graph.nodes[index].degree):
                edge = self.node_edges[graph.nodes[index].first + slot]
                receive(net, shaping, edge, present_target(net, shaping, edge))
                count_send(net, edge)
            _adapt(self, net, index)
        state.sweeps += 1
        if state.sweeps == 1:
            state.first_change = net.tally[CHANGE]
        if state.sweeps >= self.most_sweeps or net.tally[CHANGE] <= self.settled * state.first_change:
            state.sweeps = 0
            for index in range(graph.node_count):
                node = graph.nodes[index]
                product(net, node, -1, net.inputs, self.slow + node.row)
                normalise(self.slow + node.row, node.size)
                _adapt(self, net, index)
        return True

    def restart(self, net: Net, shaping: Shaping | None) -> None:
        plant_trees(net)
        for index in range(net.graph.node_count):
            _adapt(self, net, index)
