"""One message at a time from a list: `TwoPass`, `RandomOrder`, `Order` and `Inward`."""

from typing import NamedTuple

from cortexbp.engines.rate.kernels.chance import uniform
from cortexbp.engines.rate.kernels.factors import target
from cortexbp.engines.rate.kernels.nodes import listen
from cortexbp.engines.rate.kernels.parts import Pointer, inline
from cortexbp.engines.rate.kernels.plan import count_send, receive
from cortexbp.engines.rate.kernels.pointers import prefetch
from cortexbp.engines.rate.kernels.state import Net, Shaping

_AHEAD = 2  # updates
_FITS_IN_CACHE = 5000  # edges


@inline
def _look_ahead(net: Net, order: Pointer) -> None:
    """A large graph is bound by cache misses, so fetch each link of the chain a few updates before its use."""
    graph = net.graph
    prefetch(graph.edges + order[3 * _AHEAD])
    place = graph.edges[order[2 * _AHEAD]]
    prefetch(graph.factors + place.factor)
    prefetch(graph.weights + place.weights)
    prefetch(net.cells + place.row)
    prefetch(graph.nodes + place.node)
    edge = order[_AHEAD]
    first = graph.factors[graph.edges[edge].factor].edge
    source = graph.nodes[graph.edges[first + (edge == first)].node]
    prefetch(graph.incoming + source.first)
    prefetch(net.inputs + source.row)


class Ordered(NamedTuple):
    order: Pointer  # edges, and one more entry so that the last can look ahead
    length: int
    most_updates: int
    shuffle: bool
    key: int

    def sweep(self, net: Net, shaping: Shaping | None, horizon: float, tol: float) -> bool:
        order, edges, done = self.order, net.graph.edges, net.clock[0].updates
        if self.shuffle:
            for last in range(self.length - 1, 0, -1):
                other = int(uniform(self.key, done + last) * (last + 1))
                order[last], order[other] = order[other], order[last]
        at, shared, cavities = done % self.length, False, net.scratch
        for _ in range(min(net.sweep_updates, self.most_updates - done)):
            if self.length > _FITS_IN_CACHE and at + 3 * _AHEAD < self.length:
                _look_ahead(net, order + at)
            edge, fresh = order[at], not shared
            factor = net.graph.factors[edges[edge].factor]
            # A factor's messages leave its own cavities as they are (but for echoes), so ports that follow one
            # another can share the sums.
            shared = (shaping is None) & (order[at + 1] > edge) & (order[at + 1] < factor.edge + factor.arity)
            if fresh:
                cavities = listen(net, shaping, factor, -1 if shared else edge, net.inputs)
            receive(net, shaping, edge, target(net, shaping, factor, edge, cavities, fresh))
            shared = shared and edges[order[at + 1]].weights == edges[edge].weights
            count_send(net, edge)
            at = at + 1 if at + 1 < self.length else 0
        return True
