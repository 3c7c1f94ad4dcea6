"""The joint state that max-product rates point to."""

import numpy as np

from cortexbp._util.arrays import Floats, Ints, first_peaks
from cortexbp.engines.rate.kernels.decoding import decode
from cortexbp.engines.rate.layout import Layout
from cortexbp.engines.rate.orders import breadth_first_ranks


def joint_states(layout: Layout, log_cavities: Floats, node_beliefs: Floats) -> Ints:
    """(trials, nodes): traced back through the cavities, so that ties break consistently."""
    wiring, graph = layout.wiring, layout.graph
    states, order = np.full((len(log_cavities), wiring.nodes), -1), np.argsort(breadth_first_ranks(wiring)[1])
    decode(graph, order, np.ascontiguousarray(log_cavities), states, np.empty(graph.factor_room))
    return np.where(states < 0, first_peaks(node_beliefs, wiring.node_offsets), states)
