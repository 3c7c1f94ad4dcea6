"""What the main loop asks of a schedule's plan, and what plans that send one message at a time share.

A plan is a named tuple of arrays. Its methods are compiled in place of the functions of the same name here.
"""

from typing import Any

from cortexbp.engines.rate.kernels import nodes
from cortexbp.engines.rate.kernels.factors import deliver, target
from cortexbp.engines.rate.kernels.parts import Pointer, implement, inline
from cortexbp.engines.rate.kernels.state import Net, Shaping


def sweep(plan: Any, net: Net, shaping: Shaping | None, horizon: float, tol: float) -> Any:
    """Make one sweep and return True, or stop at the time `horizon` and return False."""


def restart(plan: Any, net: Net, shaping: Shaping | None) -> None:
    """Take note that the evidence, the perturbations or the messages have been changed from outside."""
    nodes.plant_trees(net)


def refresh(plan: Any, net: Net, shaping: Shaping | None) -> None:
    """Make the cavities and beliefs in `net.cells` current."""
    nodes.spread(net, shaping, net.inputs)


def cavities_of(plan: Any, net: Net, shaping: Shaping | None, factor: Any) -> Pointer:
    """A factor's cavities under the true evidence."""
    return nodes.listen(net, shaping, factor, -1, net.evidence)


def _dispatch(default: Any) -> None:
    implement(default, lambda plan, *_: getattr(plan.instance_class, default.__name__, default), inlined=False)


for _method in (sweep, restart, refresh, cavities_of):
    _dispatch(_method)


@inline
def count_send(net: Net, edge: int) -> None:
    clock = net.clock[0]
    clock.updates += 1
    if net.send_room:
        net.sent[clock.sends], net.sent_at[clock.sends] = edge, clock.time
        clock.sends += 1


@inline
def present_target(net: Net, shaping: Shaping | None, edge: int) -> Pointer:
    factor = net.graph.factors[net.graph.edges[edge].factor]
    return target(net, shaping, factor, edge, nodes.listen(net, shaping, factor, edge, net.inputs), True)


@inline
def receive(net: Net, shaping: Shaping | None, edge: int, wanted: Pointer) -> None:
    deliver(net, shaping, edge, wanted)
    nodes.update_tree(net, edge)
