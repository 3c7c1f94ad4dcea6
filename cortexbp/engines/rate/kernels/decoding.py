"""A joint state from max-product messages."""

import math
from functools import partial

from cortexbp._util.arrays import Floats, Ints
from cortexbp._util.compiling import kernel
from cortexbp.engines.rate.kernels.parts import Pointer
from cortexbp.engines.rate.kernels.pointers import pointers
from cortexbp.engines.rate.kernels.state import Graph


@partial(kernel, _nrt=False)
def decode(arrays: Graph, order: Ints, log_cavities: Floats, states: Ints, scores: Floats) -> None:
    """Fill `states` (trials, nodes), which start at -1, one factor at a time.

    Each factor takes its best branch that agrees with the nodes decided so far, so ties cannot be broken
    against each other. Nodes that no branch fits stay at -1. `scores` is scratch, one for each row of a factor.
    """
    graph = pointers(arrays)
    for trial in range(len(states)):
        for index in order:
            factor = graph.factors[index]
            ports, leads = graph.edges + factor.edge, factor.arity - 1
            for port in range(factor.arity):
                place = ports[port]
                for unit in range(place.size):
                    state, score = states[trial, place.node], log_cavities[trial, place.row + unit]
                    scores[place.row - factor.row + unit] = score if state < 0 else 0 if state == unit else -math.inf
            code: Pointer = graph.code
            at, weight, best, best_run, best_last = factor.code, ports[leads].weights, -math.inf, 0, 0
            while at < factor.code_end:
                shared = 0.0
                for port in range(leads):
                    shared += scores[code[at + 1 + port]]
                for branch in range(code[at]):
                    last = code[at + 1 + leads + branch]
                    if shared + scores[last] > -math.inf and graph.weights[weight + branch] > 0:
                        score = shared + scores[last] + math.log(graph.weights[weight + branch])
                        if score > best:
                            best, best_run, best_last = score, at, last
                weight, at = weight + code[at], at + 1 + leads + code[at]
            for port in range(factor.arity if best > -math.inf else 0):
                unit = code[best_run + 1 + port] if port < leads else best_last
                states[trial, ports[port].node] = unit + factor.row - ports[port].row
