"""A model and its circuit as wired. Stored rates are numbered by the wiring, so loading never wires again."""

from collections.abc import Mapping
from dataclasses import fields
from typing import Any

import numpy as np

from cortexbp._util.arrays import Ints
from cortexbp.circuit import Circuit
from cortexbp.circuit.naming import Naming
from cortexbp.circuit.wiring import Wiring
from cortexbp.io.runfile.packing import Packer, Unpacker
from cortexbp.model import BayesNet, FactorGraph, MarkovNet, Variables

_MODELS: dict[str, type[FactorGraph]] = {kind.__name__: kind for kind in (BayesNet, MarkovNet, FactorGraph)}


def describe_circuit(circuit: Circuit, packer: Packer) -> dict[str, Any]:
    """Without its perturbations."""
    model, tabulated = circuit.model, circuit.naming.model
    wiring = {field.name: getattr(circuit.wiring, field.name) for field in fields(Wiring)}
    return {
        "model": _describe_model(model, packer),
        "tabulated": _describe_model(tabulated, packer) if model.gates else None,
        "wiring": packer.pack(wiring | {"conjunctions": list(circuit.wiring.conjunctions)}),
        "clusters": circuit.clusters,
        "budget": packer.pack(circuit.budget),
    }


def _describe_model(model: FactorGraph, packer: Packer) -> dict[str, Any]:
    return {
        "kind": next(name for name, kind in _MODELS.items() if isinstance(model, kind)),
        "name": str(model.name),
        "states": None if model.variables.is_numbered else dict(model.variables.items()),
        "arrays": packer.pack([model.variables.cardinalities, model.blocks, model.gates]),
    }


def rebuild_circuit(stored: Mapping[str, Any], unpacker: Unpacker) -> Circuit:
    model, wiring = _model(stored["model"], unpacker), Wiring(**unpacker.unpack(stored["wiring"]))
    tabulated = _model(stored["tabulated"], unpacker) if stored["tabulated"] else model
    if not _fits(wiring, tabulated.variables):
        raise ValueError("the circuit does not fit its model")
    return Circuit(model, Naming(tabulated, wiring, stored["clusters"]), stored["budget"])


def _model(stored: Mapping[str, Any], unpacker: Unpacker) -> FactorGraph:
    cardinalities, blocks, gates = unpacker.unpack(stored["arrays"])
    variables = Variables.numbered(cardinalities) if stored["states"] is None else Variables(stored["states"])
    for block in blocks:
        if (block.scopes < 0).any() or (variables.cardinalities[block.scopes] != block.tables.shape[1:]).any():
            raise ValueError("a table does not fit its variables")
    return _MODELS[stored["kind"]].from_blocks(variables, blocks, gates=gates, name=stored["name"])


def _within(positions: Ints, counts: Ints | int) -> bool:
    return bool(((positions >= 0) & (positions < counts)).all())


def _fits(wiring: Wiring, variables: Variables) -> bool:
    """Whether every index is in range, which the kernels take on trust."""
    arities, factors = np.diff(wiring.first_edge), [np.arange(0), *(group.factors for group in wiring.groups)]
    return (
        np.array_equal(wiring.node_offsets[: len(variables) + 1], variables.offsets)
        and bool((wiring.node_sizes >= 0).all())
        and wiring.log_bias.shape == (wiring.node_offsets[-1],)
        and (wiring.first_edge[0], wiring.first_edge[-1]) == (0, wiring.edges)
        and _within(wiring.edge_node, wiring.nodes)
        and np.array_equal(np.sort(np.concatenate(factors)), np.arange(wiring.factors))
        and all(
            (arities[group.factors] == group.arity).all()
            and group.all_weights.shape[-1] == group.weights.shape[-1]
            and _within(group.branches, wiring.edge_sizes[wiring.edges_of(group)].min(axis=0))
            for group in wiring.groups
        )
    )
