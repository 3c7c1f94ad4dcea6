"""GeNIe and SMILE's .xdsl, with cpt, deterministic and noisymax nodes."""

import re
from collections.abc import Iterator
from itertools import islice

import numpy as np

from cortexbp.errors import CortexBPError
from cortexbp.io.formats import writing
from cortexbp.io.formats.builder import Builder, unsupported
from cortexbp.io.formats.xml_tree import CHARACTERS, DECLARATION, Document, Element, escaped
from cortexbp.model import BayesNet, FactorGraph, NoisyMax
from cortexbp.model.gates import Gate

_KINDS = {"mau": "utility", "equation": "continuous"}
# GeNIe needs parents before children. Where a model has another order, this property keeps it.
_ORDER = "cortexbp_order"


def read(document: Document) -> BayesNet:
    builder, root = Builder(document), document.root("an .xdsl file", "smile")
    with document.at(root.line):
        nodes = root.one("nodes").children
    for dynamic in root.all("dynamic"):
        raise document.error(dynamic.line, "this is a dynamic network; unroll it in GeNIe first")
    order = [entry.text for group in root.all("properties") for entry in group.children if _id(entry) == _ORDER]
    ranks = {name: rank for rank, name in enumerate(" ".join(order).split())}
    for node in sorted(nodes, key=lambda node: ranks.get(_id(node), len(ranks))):
        with document.at(node.line):
            if node.tag not in _ADDERS:
                raise unsupported(_id(node), _KINDS.get(node.tag, node.tag))
            builder.add_variable(_id(node), [_id(state) for state in node.all("state")], node.line)
    by_agrum = re.search(rb"(?i)<!--[^<>]{0,40}created by (?:py)?agrum", document.data[:2000].replace(b"\0", b""))
    for node in nodes:
        with document.at(node.line):
            scope = builder.scope(_id(node), node.words("parents"), node.line)
            if by_agrum and len(scope) > 2:
                raise CortexBPError(
                    "pyAgrum wrote this file, and it orders the rows of nodes with several parents, such as "
                    f"{_id(node)!r}, against the .xdsl standard. Save the network as BIF or .net instead"
                )
            _ADDERS[node.tag](builder, node, scope)
    return builder.build(_id(root))


def _id(element: Element) -> str:
    return element.attributes.get("id", "")


def _add_cpt(builder: Builder, node: Element, scope: list[int]) -> None:
    with builder.source.at(node.line_of("probabilities")):
        builder.add_table(scope, node.numbers("probabilities"))


def _add_deterministic(builder: Builder, node: Element, scope: list[int]) -> None:
    results, size = node.words("resultingstates"), len(builder.states[scope[-1]])
    if len(results) != (count := builder.row_count(scope)):
        raise CortexBPError(f"{_id(node)!r} has {len(results):,} resulting states, but needs {count:,}")
    builder.imply(count * (size - 1))
    values = [0.0] * (count * size)
    for row, state in enumerate(results):
        values[row * size + builder.state_index(scope[-1], state)] = 1.0
    builder.add_table(scope, values)


def _add_noisy_max(builder: Builder, node: Element, scope: list[int]) -> None:
    """`parameters` has a row for each state of each parent, in the order of `strengths`, then the leak."""
    *sizes, size = (len(builder.states[index]) for index in scope)
    values, needed = node.numbers("parameters"), (sum(sizes) + 1) * size
    if len(values) != needed:
        raise CortexBPError(f"noisy-MAX of {_id(node)} has {len(values):,} parameters, but needs {needed:,}")
    strengths = node.numbers("strengths")
    rows, remaining, effects = iter(np.reshape(values, (-1, size))), iter(strengths), {}
    for parent, count in zip(scope, sizes, strict=False):
        states = list(islice(remaining, count))
        if sorted(states) != list(range(count)) or len(strengths) != sum(sizes):
            raise CortexBPError(f"noisy-MAX of {_id(node)}: strengths must list each parent's states once each")
        effects[builder.names[parent]] = np.array(list(islice(rows, count)))[np.argsort(states)]
    builder.gates.append(NoisyMax(_id(node), effects, next(rows), descending=True))


_ADDERS = {"cpt": _add_cpt, "deterministic": _add_deterministic, "noisymax": _add_noisy_max}


def write(model: FactorGraph) -> Iterator[str]:
    rule = "variables take only letters, digits and underscores, and states may not hold control characters"
    network = writing.named_network(model, ".xdsl", variables=r"\w+", states=CHARACTERS, rule=rule)
    compact = {gate.scope[-1]: gate for gate in network.gates if _suits_genie(gate)}
    writing.check_gates_fit(network, ".xdsl", but=compact)
    names, order = network.variables.names, network.order.tolist()
    title = re.sub(r"\W", "_", network.name) or "unknown"
    yield f'{DECLARATION}<smile version="1.0" id="{title}" numsamples="10000">\n'
    if order != sorted(order):
        yield f'\t<properties>\n\t\t<property id="{_ORDER}">{" ".join(names)}</property>\n\t</properties>\n'
    yield "\t<nodes>\n"
    for index in order:
        fields = {"parents": " ".join(network.parents(names[index]))}
        if gate := compact.get(index):
            fields |= _noisy_max_fields(gate)
        else:
            fields["probabilities"] = " ".join(writing.numerals(network.table(index)))
        lines = [f'<state id="{escaped(state)}" />' for state in network.variables.states(index)]
        lines += [f"<{tag}>{text}</{tag}>" for tag, text in fields.items() if text]
        kind, body = "noisymax" if gate else "cpt", "".join(f"\t\t\t{line}\n" for line in lines)
        yield f'\t\t<{kind} id="{names[index]}">\n{body}\t\t</{kind}>\n'
    yield f'\t</nodes>\n\t<extensions>\n\t\t<genie version="1.0" app="cortexbp" name="{title}">\n'
    yield from (_drawing(names[index], place) for place, index in enumerate(order))
    yield "\t\t</genie>\n\t</extensions>\n</smile>\n"


def _drawing(name: str, place: int) -> str:
    """A node's look in GeNIe, ten to a row. pyAgrum reads no file without these."""
    left, top = 20 + 140 * (place % 10), 20 + 100 * (place // 10)
    return (
        f'\t\t\t<node id="{name}"><name>{name}</name><interior color="ffffff" /><outline color="000000" />'
        '<font color="000000" name="Arial" size="8" />'
        f"<position>{left} {top} {left + 100} {top + 50}</position></node>\n"
    )


def _suits_genie(gate: Gate) -> bool:
    """In GeNIe the child's last state means absent, and each parent has a state with no effect."""
    return gate.descending and all((effect[:, -1] == 1).any() for effect in gate.effects)


def _noisy_max_fields(gate: Gate) -> dict[str, str]:
    # The state with no effect goes last.
    orders = [np.argsort(effect[:, -1] == 1, kind="stable") for effect in gate.effects]
    rows = np.vstack([*(effect[order] for effect, order in zip(gate.effects, orders, strict=True)), gate.leak])
    return {
        "strengths": " ".join(str(state) for order in orders for state in order),
        "parameters": " ".join(writing.numerals(rows)),
    }
