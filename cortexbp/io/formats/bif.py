"""BIF, in the dialects of bnlearn, JavaBayes, aGrUM and pgmpy.

Comments are blanked and the delimiters inside quotes are masked first, so that the rest is plain splitting.
"""

import re
from collections.abc import Iterator, Sequence
from itertools import chain, product

import numpy as np

from cortexbp.errors import CortexBPError
from cortexbp.io.formats import writing
from cortexbp.io.formats.builder import Builder, unsupported
from cortexbp.io.formats.source import BOUNDS, INTERVAL, MASK, UNMASK, Source, blank, floats
from cortexbp.model import BayesNet, FactorGraph

_QUOTE_OR_COMMENT = re.compile(r'"([^"\n]*+)"|//[^\n]*+|/\*.*?(?:\*/|\Z)', re.DOTALL)
_BRACKET_IN_STATES = re.compile(r"\]\s*+\{[^{}(\[]*+[(\[]")
# (0,10) is a state, and no row's label, where it is within a list or no numbers follow it.
_INTERVAL = re.compile(rf"{INTERVAL}|(?:(?<=[(,])|(?<=[(,] ))\({BOUNDS}\)|\({BOUNDS}\)(?=\s*+}}|\s*+,\s*+[^\d.])")
_BLOCK = re.compile(r"[\s;]*+(network|variable|probability)\b([^{}]*+)\{((?:[^{}]++|\{[^{}]*+\})*+)\}", re.IGNORECASE)
# A property runs to its semicolon or, where that was left out, to the next statement.
_PROPERTY = r"property\b(?:[^;\n]++|\n\s*+(?!type\s|property\b|table\s|default\s|\())*+"
_PROPERTIES = rf"(?:[\s;]++|{_PROPERTY})*+"
_TYPE = re.compile(
    rf"{_PROPERTIES}type\s++(\w++)(?:\s*+\[\s*+(\d{{1,9}})\s*+\]\s*+\{{([^{{}}]*+)\}}{_PROPERTIES}\Z)?", re.IGNORECASE
)
_WRITABLE = r'[^"\n\r]+'
_PROPERTY_STATEMENT = re.compile(rf"(?:\A|(?<=[;\n]))[ \t]*+{_PROPERTY}", re.IGNORECASE)


def read(source: Source) -> BayesNet:
    return _Reader(source).network()


def _masked(match: re.Match[str]) -> str:
    """A quoted name with its delimiters masked, or spaces for a comment."""
    if match[1] is not None:
        return f" {match[1].translate(MASK)} "
    # An unclosed comment must not hide the rest of the file.
    return "/*" if match[0][1] == "*" and not match[0].endswith("*/") else blank(match)


class _Reader:
    def __init__(self, source: Source) -> None:
        text = source.text
        if '"' in text or "//" in text or "/*" in text:
            text = _QUOTE_OR_COMMENT.sub(_masked, text)
        if intervals := bool(_BRACKET_IN_STATES.search(text)):
            text = _INTERVAL.sub(lambda interval: interval[0].translate(MASK), text)
        self.masked, self.source = intervals or '"' in source.text, Source(source.path, text)
        self.builder = Builder(self.source)
        self.definitions: dict[int, tuple[re.Match[str], list[int]]] = {}
        self.layouts: dict[tuple[object, ...], list[int]] = {}

    def network(self) -> BayesNet:
        name, probabilities = "", []
        for block in self._blocks():
            if (keyword := block[1].lower()) == "variable":
                with self.source.at(block.start(1)):
                    self._variable(block)
            elif keyword == "probability":
                probabilities.append(block)
            else:
                name = self._name(block[2])
        for block in probabilities:
            with self.source.at(block.start(1)):
                self._probability(block)
        return self.builder.build(name, self._row_position)

    def _blocks(self) -> Iterator[re.Match[str]]:
        text, position = self.source.text, 0
        while block := _BLOCK.match(text, position):
            yield block
            position = block.end()
        if rest := text[position:].lstrip("; \t\n\f"):
            found = self._name(rest[:60].partition("\n")[0])
            if found.lower().startswith(("network", "variable", "probability")):
                problem = f"the block {found!r} lacks a brace, or the file is cut short"
            else:
                problem = f"expected a network, variable or probability block, not {found!r}"
            raise self.source.error(len(text) - len(rest), problem)

    def _name(self, text: str) -> str:
        return text.strip().translate(UNMASK) if self.masked else text.strip()

    def _names(self, text: str, count: int) -> list[str]:
        """Commas are optional, but where they part the names, these may hold spaces."""
        if len(names := text.split(",")) != count or not all(names := [name.strip() for name in names]):
            names = text.replace(",", " ").split()
        return [name.translate(UNMASK) for name in names] if self.masked else names

    def _variable(self, block: re.Match[str]) -> None:
        name, declared = self._name(block[2]), _TYPE.match(block[3])
        if "\n" in name:
            raise CortexBPError(f"the variable {name.splitlines()[0]!r} lacks its opening brace")
        if declared and declared[1].lower() != "discrete":
            raise unsupported(name, declared[1].lower())
        if not declared or not declared[2]:
            raise CortexBPError(f"the variable {name!r} needs one line such as: type discrete [ 2 ] {{ a, b }};")
        states = self._names(declared[3], int(declared[2]))
        if len(states) != int(declared[2]):
            problem = f"the variable {name!r} declares {declared[2]} states, but lists {len(states)}"
            raise self.source.error(block.start(3) + declared.start(1), problem)
        self.builder.add_variable(name, states, block.start(1))

    def _probability(self, block: re.Match[str]) -> None:
        header = block[2].strip()
        before, bar, after = header[1:-1].partition("|")
        names = self._names(before, 1) + self._names(after, after.count(",") + 1)
        if not all(name in self.builder.indices for name in names):
            spaced = self._names(f"{before} {after}", 0)
            names = spaced if not bar or all(name in self.builder.indices for name in spaced) else names
        if header[:1] != "(" or header[-1:] != ")" or not names:
            raise CortexBPError(f"expected probability ( child | parents ), not {self._name(header)[:60]!r}")
        scope = self.builder.scope(names[0], names[1:], block.start(1))
        self.definitions[scope[-1]] = block, scope
        statements = [statement.rpartition(")") for statement in _statements(block) if statement.strip()]
        if not self._add_plain_rows(scope, statements):
            self._add_statements(block, scope)

    def _add_plain_rows(self, scope: list[int], statements: list[tuple[str, str, str]]) -> bool:
        """The common case in bulk: one sound row for each label. Networks repeat their lists of labels."""
        states = self.builder.states
        labels = [statement[0] for statement in statements]
        rows = [statement[2].replace(",", " ").split() for statement in statements]
        if len(scope) == 1 or set(map(len, rows)) != {len(states[scope[-1]])}:
            return False
        try:
            if (order := self.layouts.get(key := (*[states[i] for i in scope[:-1]], *labels))) is None:
                numbers = [self._row_number(scope, label) for label in labels]
                if len(set(numbers)) != len(numbers) or len(numbers) != self.builder.row_count(scope):
                    return False
                order = self.layouts[key] = sorted(range(len(numbers)), key=numbers.__getitem__)
            values = list(map(float, chain.from_iterable(map(rows.__getitem__, order))))
        except (CortexBPError, ValueError):
            return False
        self.builder.add_table(scope, values)
        return True

    def _row_number(self, scope: Sequence[int], label: str) -> int:
        """Where the row that opens with "(a, b" belongs."""
        if (label := label.strip())[:1] != "(":
            raise CortexBPError(f"{self.builder.subject(scope)} lacks a semicolon or a ( in {self._name(label)[:60]!r}")
        return self.builder.row_number(scope, self._names(label[1:], len(scope) - 1))

    def _entries(self, block: re.Match[str], scope: list[int]) -> dict[int | str, tuple[int, list[float]]]:
        """The position and numbers of each statement, by its row number, or "table" or "default"."""
        entries: dict[int | str, tuple[int, list[float]]] = {}
        subject = self.builder.subject(scope)
        end = block.start(3) - 1
        for statement in _statements(block):
            end += len(statement) + 1
            label, bracket, numbers = statement.rpartition(")")
            if not (words := numbers.replace(",", " ").split()) and not bracket:
                continue
            with self.source.at(position := end - len(statement.lstrip())):
                key = self._row_number(scope, label) if bracket else words.pop(0).lower()
                title = f"row {self._name(label)})" if bracket else f"its {key}"
                if isinstance(key, str) and key not in ("table", "default"):
                    raise CortexBPError(f"{subject}: expected table, default or (states), not {key[:40]!r}")
                if key in entries:
                    raise CortexBPError(f"{subject} has {title} twice")
                entries[key] = position, floats(words)
                if key != "table":
                    self.builder.check_row(scope, entries[key][1], title)
        return entries

    def _add_statements(self, block: re.Match[str], scope: list[int]) -> None:
        entries, subject = self._entries(block, scope), self.builder.subject(scope)
        rows = {key: values for key, (_, values) in entries.items() if isinstance(key, int)}
        if "table" in entries:
            with self.source.at(entries["table"][0]):
                if rows:
                    raise CortexBPError(f"{subject} has both a table and rows")
                self.builder.add_table(scope, entries["table"][1], child_slowest=True)
        elif len(rows) < self.builder.row_count(scope) and re.search(r"property\s+function\s+max\b", block[3]):
            raise CortexBPError(f"{subject} is a noisy-MAX (property function max) with rows left out")
        else:
            self.builder.add_rows(scope, rows, entries["default"][1] if "default" in entries else None)

    def _row_position(self, child: int, at: Sequence[int]) -> int:
        """Where in the text the row for the parents' states `at` is."""
        block, scope = self.definitions[child]
        entries, shape = self._entries(block, scope), self.builder.shape(scope)
        number = int(np.ravel_multi_index((*at[: len(shape) - 1], 0), shape)) // shape[-1]
        return next((entries[key][0] for key in (number, "table", "default") if key in entries), block.start(1))


def _statements(block: re.Match[str]) -> list[str]:
    body = block[3]
    return (_PROPERTY_STATEMENT.sub(blank, body) if "property" in body.lower() else body).split(";")


def write(model: FactorGraph) -> Iterator[str]:
    rule = "names may not be empty or hold double quotes or line breaks"
    network = writing.named_network(model, "BIF", variables=_WRITABLE, states=_WRITABLE, rule=rule)
    writing.check_gates_fit(network, "BIF")
    yield f"network {_quoted(' '.join(re.findall(_WRITABLE, network.name)) or 'unknown')} {{\n}}\n"
    states = {name: list(map(_quoted, network.variables[name])) for name in network.variables}
    for name, listed in states.items():
        yield f"variable {_quoted(name)} {{\n  type discrete [ {len(listed)} ] {{ {', '.join(listed)} }};\n}}\n"
    for name in states:
        parents, rows = network.parents(name), writing.rows(network.cpt(name), ", ")
        if parents:
            yield f"probability ( {_quoted(name)} | {', '.join(map(_quoted, parents))} ) {{\n"
            for label, row in zip(product(*map(states.__getitem__, parents)), rows, strict=True):
                yield f"  ({', '.join(label)}) {row};\n"
            yield "}\n"
        else:
            yield f"probability ( {_quoted(name)} ) {{\n  table {next(rows)};\n}}\n"


def _quoted(name: str) -> str:
    """Quotes only where needed, since not every tool reads them."""
    return f'"{name}"' if re.search(r"[\s{}(),;|]|/[/*]", name) else name
