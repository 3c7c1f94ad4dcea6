"""How one cluster is built. Every port costs a weight for each branch, so small ports share a node."""

from typing import NamedTuple

from cortexbp.circuit.clusters.feasible import Axes, JointStates, SetAlgebra

# Ports share a smaller factor if that has this many times fewer branches, which pays for its own ports and units.
POOLING_GAIN = 4


class FactorShape(NamedTuple):
    """One factor of the circuit, in terms that alike factors share."""

    states: JointStates  # one branch for each
    axes: tuple[Axes, ...]  # of its variables, for each port; the largest port is last
    units: tuple[int, ...]  # of each port


class ClusterShape(NamedTuple):
    """A cluster's own factor, then the smaller ones that pool its ports."""

    factor_shapes: tuple[FactorShape, ...] = ()
    slots: tuple[int, ...] = ()  # for each port of each factor, which of the cluster's nodes it leads to
    # The nodes between factors, whose slots follow those of the cluster's ports.
    inner: tuple[tuple[Axes, JointStates], ...] = ()


class _Port(NamedTuple):
    units: int
    axes: Axes  # of the cluster
    slot: int


def pooled(algebra: SetAlgebra, states: JointStates, ports: tuple[Axes, ...]) -> ClusterShape:
    """The factors of a cluster that has these states, and a port for each tuple of its axes."""
    factor_shapes: list[FactorShape] = []
    slots: list[int] = []
    inner: list[tuple[Axes, JointStates]] = []
    # A variable's own node keeps all its states.
    units = [algebra.projected(states, axes).count if len(axes) > 1 else states.shape[axes[0]] for axes in ports]
    waiting = [(states, tuple(range(len(states.shape))), list(map(_Port, units, ports, range(len(ports)))))]
    for own, variables, given in waiting:  # `variables` are the cluster's axes that `own` covers.
        kept = []
        for covered, members in _bins(states.shape, given, own.count / POOLING_GAIN):
            port = members[0]
            if len(members) > 1:
                union = tuple(sorted(covered))
                shared = algebra.projected(own, tuple(map(variables.index, union)))
                if all(member.axes != union for member in members):
                    members.append(_Port(shared.count, union, len(ports) + len(inner)))
                    inner.append((union, shared))
                port = next(member for member in members if member.axes == union)
                waiting.append((shared, union, members))
            kept.append(port)
        sizes, axes, leads = zip(*sorted(kept), strict=True)
        factor_shapes.append(FactorShape(own, tuple([tuple(map(variables.index, each)) for each in axes]), sizes))
        slots += leads
    return ClusterShape(tuple(factor_shapes), tuple(slots), tuple(inner))


def _bins(shape: Axes, ports: list[_Port], most: float) -> list[tuple[set[int], list[_Port]]]:
    """Share out the ports so that those of one bin have at most `most` joint states, unless it has only one."""
    bins: list[tuple[set[int], list[_Port]]] = []
    counts: list[int] = []
    for port in sorted(ports, key=lambda port: (-port.units, -len(port.axes))):
        least, best = int(most) + 1, None
        for at, count in enumerate(counts):
            if count < least:
                growth = 1
                for axis in port.axes:
                    growth *= 1 if axis in bins[at][0] else shape[axis]
                if (grown := count * min(port.units, growth)) < least:
                    least, best = grown, at
        if best is None:
            bins.append((set(port.axes), [port]))
            counts.append(port.units)
        else:
            bins[best][0].update(port.axes)
            bins[best][1].append(port)
            counts[best] = least
    return bins
