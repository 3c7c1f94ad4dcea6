"""XMLBIF 0.3, whose DEFINITION lists the child fastest, and 0.2, whose PROBABILITY lists it slowest."""

from collections.abc import Iterator

from cortexbp.errors import CortexBPError
from cortexbp.io.formats import output
from cortexbp.io.formats.draft import Draft, unsupported
from cortexbp.io.formats.markup import CHARACTERS, DECLARATION, Document, Element, escaped
from cortexbp.io.formats.source import Source
from cortexbp.model import BayesNet, FactorGraph


def read(source: Source) -> BayesNet:
    document = Document(source.path, source.text)
    draft, root = Draft(document), document.root("bif", "XMLBIF")
    with document.at(root.line):
        network = root.one("network")
    for element in network.children:
        with document.at(element.line):
            if element.tag == "variable":
                _add_variable(draft, element)
            elif element.tag == "variables":
                raise CortexBPError("this is UnBBayes's own XML, not XMLBIF 0.2 or 0.3; save the network as .net")
            elif element.tag not in ("name", "property", "definition", "probability"):
                raise CortexBPError(f"<{element.tag}> is not part of XMLBIF")
    for element in network.all("definition", "probability"):
        with document.at(element.line):
            _add_cpt(draft, element)
    return draft.build("".join(name.text for name in network.all("name")))


def _add_variable(draft: Draft, variable: Element) -> None:
    name = variable.one("name").text
    for kind in (variable.attributes.get("type", "nature"), *variable.words("type")):
        if kind.lower() not in ("nature", "chance", "discrete"):
            raise unsupported(name, kind.lower())
    draft.add_variable(name, [state.text for state in variable.all("outcome", "value")], variable.line)


def _add_cpt(draft: Draft, cpt: Element) -> None:
    scope = draft.scope(cpt.one("for").text, [parent.text for parent in cpt.all("given")], cpt.line)
    if not cpt.all("entry", "default"):
        with draft.source.at(cpt.one("table").line):
            draft.add_table(scope, cpt.numbers("table"), child_slowest=cpt.tag == "probability")
        return
    rows = {
        draft.row_number(scope, [state.text for state in entry.all("value")]): entry.numbers("table")
        for entry in cpt.all("entry")
    }
    if cpt.all("table") or len(rows) < len(cpt.all("entry")):
        raise CortexBPError(f"{draft.subject(scope)} gives a row twice")
    draft.add_rows(scope, rows, cpt.one("default").numbers("table") if cpt.all("default") else None)


def write(model: FactorGraph) -> Iterator[str]:
    rule = "names may not be empty or hold control characters"
    network = output.named_network(model, "XMLBIF", variables=CHARACTERS, states=CHARACTERS, rule=rule)
    output.check_gates_fit(network, "XMLBIF")
    yield f'{DECLARATION}<BIF VERSION="0.3">\n<NETWORK>\n{_named("NAME", network.name or "unknown")}'
    for name, states in network.variables.items():
        outcomes = "".join(_named("OUTCOME", state) for state in states)
        yield f'<VARIABLE TYPE="nature">\n{_named("NAME", name)}{outcomes}</VARIABLE>\n'
    for name in network.variables:
        given = "".join(_named("GIVEN", parent) for parent in network.parents(name))
        table = "".join(f"    {row}\n" for row in output.rows(network.cpt(name)))
        yield f"<DEFINITION>\n{_named('FOR', name)}{given}  <TABLE>\n{table}  </TABLE>\n</DEFINITION>\n"
    yield "</NETWORK>\n</BIF>\n"


def _named(tag: str, name: str) -> str:
    space = ' xml:space="preserve"' if name != name.strip() else ""
    return f"  <{tag}{space}>{escaped(name)}</{tag}>\n"
