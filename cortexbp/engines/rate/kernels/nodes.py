"""The node side: from messages to cavities and beliefs. Nothing is divided out, so zeros stay exact.

Cavities and beliefs are left unnormalised, since whatever reads them normalises.
"""

from typing import Any

from cortexbp.engines.rate.kernels.arithmetic import normalise
from cortexbp.engines.rate.kernels.parts import Pointer, inline, routine
from cortexbp.engines.rate.kernels.shaping import add_echo, shape
from cortexbp.engines.rate.kernels.state import Net, Shaping

_RESCALE_EVERY = 16  # messages, so that long products stay in range


@inline
def _spread_node(net: Net, node: Any, size: int, inputs: Pointer) -> None:
    graph, cells, degree = net.graph, net.cells, node.degree
    incoming, belief = graph.incoming + node.first, cells + (2 * graph.cavity_row + node.row)
    after = net.scratch
    before = after + size
    messages = before + degree * size
    for unit in range(size):
        belief[unit] = inputs[node.row + unit]
        after[unit] = 1.0
    for slot in range(degree):
        at = incoming[slot]
        for unit in range(size):
            message = cells[at + unit]
            messages[slot * size + unit], before[slot * size + unit] = message, belief[unit]
            belief[unit] *= message
        if slot % _RESCALE_EVERY == _RESCALE_EVERY - 1:
            normalise(belief, size)
    cavities = cells + graph.cavity_row
    for slot in range(degree - 1, -1, -1):
        at = incoming[slot]
        for unit in range(size):
            cavities[at + unit] = before[slot * size + unit] * after[unit]
            after[unit] *= messages[slot * size + unit]
        if slot % _RESCALE_EVERY == _RESCALE_EVERY - 1:
            normalise(after, size)


@routine
def spread_nodes(net: Net, shaping: Shaping | None, inputs: Pointer, first: int, stop: int) -> None:
    graph = net.graph
    for index in range(first, stop):
        node = graph.nodes[index]
        if node.size == 2:
            _spread_node(net, node, 2, inputs)
        else:
            _spread_node(net, node, node.size, inputs)
        row = 2 * graph.cavity_row + node.row
        shape(shaping, 2 * graph.edge_count + index, row, net.cells + row, node.size)


@inline
def finish_cavities(net: Net, shaping: Shaping | None) -> None:
    if shaping is not None:
        for edge in range(net.graph.edge_count):
            add_echo(net, shaping, edge, net.cells + (net.graph.cavity_row + net.graph.edges[edge].row))


@inline
def spread(net: Net, shaping: Shaping | None, inputs: Pointer) -> None:
    """Bring every cavity and belief up to date."""
    spread_nodes(net, shaping, inputs, 0, net.graph.node_count)
    finish_cavities(net, shaping)


@inline
def _tree_row(net: Net, node: Any, position: int) -> Any:
    """A hub's tree is a binary heap, whose leaves, from position `degree`, are the messages themselves."""
    if position >= node.degree:
        return net.graph.incoming[node.first + position - node.degree]
    return node.tree + position * node.size


@inline
def _join(net: Net, node: Any, position: int) -> None:
    product = net.cells + _tree_row(net, node, position)
    left, right = _tree_row(net, node, 2 * position), _tree_row(net, node, 2 * position + 1)
    for unit in range(node.size):
        product[unit] = net.cells[left + unit] * net.cells[right + unit]
    normalise(product, node.size)


@routine
def plant_trees(net: Net) -> None:
    for index in range(net.graph.node_count):
        node = net.graph.nodes[index]
        if node.tree:
            for position in range(node.degree - 1, 0, -1):
                _join(net, node, position)


@inline
def update_tree(net: Net, edge: int) -> None:
    """Call after a message has changed."""
    place = net.graph.edges[edge]
    node = net.graph.nodes[place.node]
    if node.tree:
        position = (node.degree + place.slot) >> 1
        while position:
            _join(net, node, position)
            position >>= 1


@inline
def skipping(position: int, skip: int) -> int:
    """Count past `skip`, unless that is negative. A branch here would be mispredicted half of the time."""
    return position + ((skip >= 0) & (position >= skip))


@inline
def product(net: Net, node: Any, skip: int, inputs: Pointer, result: Pointer) -> None:
    """The input times every message but that in slot `skip`, or every one if that is -1."""
    cells, size, incoming = net.cells, node.size, net.graph.incoming + node.first
    if not node.tree:
        for unit in range(size):
            value = inputs[node.row + unit]
            for other in range(node.degree - (skip >= 0)):
                value *= cells[incoming[skipping(other, skip)] + unit]
            result[unit] = value
        return
    whole = _tree_row(net, node, 1)
    for unit in range(size):
        result[unit] = inputs[node.row + unit] if skip >= 0 else inputs[node.row + unit] * cells[whole + unit]
    position = node.degree + skip if skip >= 0 else 1
    while position > 1:
        row = _tree_row(net, node, position ^ 1)
        for unit in range(size):
            result[unit] *= cells[row + unit]
        position >>= 1


@inline
def cavity(net: Net, shaping: Shaping | None, edge: int, inputs: Pointer, result: Pointer) -> None:
    place = net.graph.edges[edge]
    product(net, net.graph.nodes[place.node], place.slot, inputs, result)
    add_echo(net, shaping, edge, result)


@inline
def listen(net: Net, shaping: Shaping | None, factor: Any, skip: int, inputs: Pointer) -> Pointer:
    """A factor's present cavities, in scratch rows. That of edge `skip` is not needed, and is left at 1."""
    cavities = net.scratch + net.graph.factor_room
    for row in range(factor.rows):
        cavities[row] = 1.0
    for port in range(factor.arity - (skip >= 0)):
        edge = skipping(factor.edge + port, skip)
        cavity(net, shaping, edge, inputs, cavities + (net.graph.edges[edge].row - factor.row))
    return cavities
