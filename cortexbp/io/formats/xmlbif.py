"""XMLBIF 0.3, whose DEFINITION lists the child fastest, and 0.2, whose PROBABILITY lists it slowest."""

from collections.abc import Iterator

from cortexbp.errors import CortexBPError
from cortexbp.io.formats import writing
from cortexbp.io.formats.builder import Builder, unsupported
from cortexbp.io.formats.xml_tree import CHARACTERS, DECLARATION, Document, Element, escaped
from cortexbp.model import BayesNet, FactorGraph


def read(document: Document) -> BayesNet:
    builder, root = Builder(document), document.root("XMLBIF", "bif", "network")
    with document.at(root.line):
        network = root.one("network") if root.tag == "bif" else root
    for element in network.children:
        with document.at(element.line):
            if element.tag == "variable":
                _add_variable(builder, element)
            elif element.tag == "variables":
                raise CortexBPError("this is UnBBayes's own XML, not XMLBIF 0.2 or 0.3; save the network as .net")
            elif element.tag not in ("name", "property", "definition", "probability"):
                raise CortexBPError(f"<{element.tag}> is not part of XMLBIF")
    for element in network.all("definition", "probability"):
        with document.at(element.line):
            _add_cpt(builder, element)
    return builder.build("".join(name.text for name in network.all("name")))


def _add_variable(builder: Builder, variable: Element) -> None:
    name = variable.one("name").text
    for kind in (variable.attributes.get("type", "nature"), *variable.words("type")):
        if kind.lower() not in ("nature", "chance", "discrete"):
            raise unsupported(name, kind.lower())
    builder.add_variable(name, [state.text for state in variable.all("outcome", "value")], variable.line)


def _add_cpt(builder: Builder, cpt: Element) -> None:
    scope = builder.scope(cpt.one("for").text, [parent.text for parent in cpt.all("given")], cpt.line)
    if not cpt.all("entry", "default"):
        with builder.source.at(cpt.line_of("table")):
            builder.add_table(scope, cpt.numbers("table"), child_slowest=cpt.tag == "probability")
        return
    rows = {
        builder.row_number(scope, [state.text for state in entry.all("value")]): entry.numbers("table")
        for entry in cpt.all("entry")
    }
    if cpt.all("table") or len(rows) < len(cpt.all("entry")):
        raise CortexBPError(f"{builder.subject(scope)} gives a row twice")
    builder.add_rows(scope, rows, cpt.one("default").numbers("table") if cpt.all("default") else None)


def write(model: FactorGraph) -> Iterator[str]:
    rule = "names may not be empty or hold control characters"
    network = writing.named_network(model, "XMLBIF", variables=CHARACTERS, states=CHARACTERS, rule=rule)
    writing.check_gates_fit(network, "XMLBIF")
    yield f'{DECLARATION}<BIF VERSION="0.3">\n<NETWORK>\n{_named("NAME", network.name or "unknown")}'
    for name, states in network.variables.items():
        outcomes = "".join(_named("OUTCOME", state) for state in states)
        yield f'<VARIABLE TYPE="nature">\n{_named("NAME", name)}{outcomes}</VARIABLE>\n'
    for name in network.variables:
        given = "".join(_named("GIVEN", parent) for parent in network.parents(name))
        table = "".join(f"    {row}\n" for row in writing.rows(network.cpt(name)))
        yield f"<DEFINITION>\n{_named('FOR', name)}{given}  <TABLE>\n{table}  </TABLE>\n</DEFINITION>\n"
    yield "</NETWORK>\n</BIF>\n"


def _named(tag: str, name: str) -> str:
    space = ' xml:space="preserve"' if name != name.strip() else ""
    return f"  <{tag}{space}>{escaped(name)}</{tag}>\n"
