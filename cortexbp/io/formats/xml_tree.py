"""XML as a tree whose elements know their lines, with no entities and bounded nesting."""

import re
from dataclasses import dataclass, field
from xml.parsers import expat

from cortexbp.errors import CortexBPError, TooLarge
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
        """The numbers of a child that may be absent."""
        return floats(self.one(tag).text.replace(",", " ").split()) if self.all(tag) else []

    def line_of(self, tag: str) -> int:
        return next(iter(self.all(tag)), self).line


class Document(Source):
    """An XML file. Its positions are line numbers, and its parser decodes it."""

    def __init__(self, path: str, data: bytes) -> None:
        super().__init__(path, "")
        # XMLBIF 0.2 has its declaration in capitals, and a pasted file may have blank lines above it.
        self.data = re.sub(rb"(?i)\A(\s*+)(<\?xml\s[^>]*+>)", lambda head: head[2].lower() + head[1], data)

    def line(self, position: int) -> int:
        return max(position, 1)

    def root(self, format_name: str, *tags: str) -> Element:
        """The whole tree, whose top must be one of `tags`."""
        parser, top = expat.ParserCreate(), Element("", {}, 1)
        open_elements = [top]

        def start(name: str, attributes: dict[str, str]) -> None:
            """Open an element inside the innermost open one."""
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
        # expat has no multi-byte codecs but Unicode's, and GeNIe saves Chinese names as GB2312.
        # It also knows UTF-8 by that one spelling.
        codecs = rb"(gb\w+|big5|shift.jis|euc-\w+|utf_?8|utf-8-sig)"
        declared = re.match(rb"""(?i)(?:\xef\xbb\xbf)?<\?xml[^>]*encoding=["']""" + codecs, self.data)
        try:
            parser.Parse(self.data.decode(declared[1].decode()) if declared else self.data, True)
        except expat.ExpatError as error:
            line, *later = self.data.rstrip().splitlines()[error.lineno - 1 :] or [b""]
            hint = "" if later else "; is the file cut short?"
            if not line.isascii() and error.code == expat.errors.codes[expat.errors.XML_ERROR_INVALID_TOKEN]:
                example = '<?xml version="1.0" encoding="cp1252"?>'
                hint = f"; save the file as UTF-8, or declare its encoding, as in {example}"
            raise self.error(error.lineno, f"bad XML: {expat.ErrorString(error.code)}{hint}") from None
        except (ValueError, LookupError) as error:
            raise self.error(1, f"the XML cannot be decoded ({error}); save it as UTF-8, and declare that") from None
        root = top.children.pop()  # The parser and its handlers form a cycle, which must not keep the tree alive.
        if root.tag not in tags:
            raise self.error(root.line, f"{format_name} opens with <{tags[0]}>, not <{root.tag}>")
        return root
