"""XML as a tree whose elements know their lines, with no entities and bounded nesting."""

import re
from dataclasses import dataclass, field
from xml.parsers import expat

from cortexbp.errors import CortexBPError, TooLarge
from cortexbp.io.formats.masking import blank
from cortexbp.io.formats.source import Source, floats

MOST_DEPTH = 100
DECLARATION = '<?xml version="1.0" encoding="UTF-8"?>\n'
CHARACTERS = r"[^\x00-\x08\x0b\x0c\x0e-\x1f\ud800-\udfff\ufffe\uffff]+"
_ESCAPES = str.maketrans({character: f"&#{ord(character)};" for character in '&<>"\t\n\r'})


def escaped(text: str) -> str:
    """For an element or a quoted attribute. Characters that XML can't hold are left out."""
    return "".join(re.findall(CHARACTERS, text)).translate(_ESCAPES)


@dataclass(slots=True)
class Element:
    tag: str  # in lower case, without a namespace prefix
    attributes: dict[str, str]  # names in lower case
    line: int
    children: list["Element"] = field(default_factory=list)
    pieces: list[str] = field(default_factory=list)

    @property
    def text(self) -> str:
        text = "".join(self.pieces)
        return text if self.attributes.get("xml:space") == "preserve" else text.strip()

    def all(self, *tags: str) -> list["Element"]:
        return [child for child in self.children if child.tag in tags]

    def one(self, tag: str) -> "Element":
        if len(found := self.all(tag)) != 1:
            raise CortexBPError(f"<{self.tag}> must hold one <{tag}>, not {len(found)}")
        return found[0]

    def words(self, tag: str) -> list[str]:
        """The words of a child that may be absent."""
        return self.one(tag).text.split() if self.all(tag) else []

    def numbers(self, tag: str) -> list[float]:
        return floats(self.one(tag).text.replace(",", " ").split())


class Document(Source):
    """A source whose positions are line numbers."""

    def line(self, position: int) -> int:
        return max(position, 1)

    def root(self, tag: str, format_name: str) -> Element:
        parser, top = expat.ParserCreate(), Element("", {}, 1)
        open_elements = [top]

        def start(name: str, attributes: dict[str, str]) -> None:
            if len(open_elements) > MOST_DEPTH:
                raise TooLarge(f"{self.place(parser.CurrentLineNumber)}: XML may nest {MOST_DEPTH} deep at most")
            lowered = {key.lower(): value for key, value in attributes.items()}
            element = Element(name.rpartition(":")[2].lower(), lowered, parser.CurrentLineNumber)
            open_elements[-1].children.append(element)
            open_elements.append(element)

        def refuse_entity(name: str, *_: object) -> None:
            raise self.error(parser.CurrentLineNumber, f"XML entities, such as {name!r}, are not allowed")

        parser.buffer_text = True
        parser.specified_attributes = True  # A DTD's defaults would be copied into every element.
        parser.StartElementHandler = start
        parser.EndElementHandler = lambda _: open_elements.pop()
        parser.CharacterDataHandler = lambda text: open_elements[-1].pieces.append(text)
        parser.EntityDeclHandler = parser.SkippedEntityHandler = refuse_entity
        # The text is decoded already, and the declaration of XMLBIF 0.2 is not well-formed.
        text = re.sub(r"\A\s*+<\?xml\s[^>]*+>", blank, self.text, flags=re.IGNORECASE)
        try:
            parser.Parse(text.encode(errors="replace"), True)
        except expat.ExpatError as error:
            hint = "; is the file cut short?" if error.lineno >= text.rstrip().count("\n") + 1 else ""
            raise self.error(error.lineno, f"bad XML: {expat.ErrorString(error.code)}{hint}") from None
        root = top.children.pop()  # The parser and its handlers form a cycle, which must not keep the tree alive.
        if root.tag != tag:
            raise self.error(root.line, f"{format_name} opens with <{tag}>, not <{root.tag}>")
        return root
