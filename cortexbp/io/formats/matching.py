"""Find the names that people typed among a model's names."""

import re
import unicodedata
from collections.abc import Callable, Hashable, Sequence
from functools import cached_property

from cortexbp.errors import CortexBPError, unknown_name
from cortexbp.io.formats.source import is_number

_THOUSANDS = re.compile(r"-?[1-9][0-9]{0,2}\.[0-9]{3}")  # 1.000 is one in English, and a thousand in German.


def _spaced(text: str) -> str:
    return " ".join(unicodedata.normalize("NFC", text).split())


def _folded(text: str) -> str:
    return unicodedata.normalize("NFKC", _spaced(text)).casefold()


def _value(text: str) -> Hashable:
    """Spreadsheets and pandas turn 1.0 into 1, 1 into 1.0, and 0.5 into 0,5."""
    numeral = text.replace(",", ".")
    thousands = len(text.strip().partition(",")[2]) == 3
    return float(numeral) if is_number(numeral) and "_" not in text and not thousands else text


_KEYS: tuple[Callable[[str], Hashable], ...] = (_spaced, _folded, _value)


class Matcher:
    """An exact match wins. Then spaces, letter case and the spelling of numbers are set aside in turn."""

    def __init__(self, names: Sequence[str]) -> None:
        self.names = names
        self._exact = {name: index for index, name in enumerate(names)}

    @cached_property
    def _loose(self) -> list[dict[Hashable, list[int]]]:
        tables: list[dict[Hashable, list[int]]] = [{} for _ in _KEYS]
        for key, table in zip(_KEYS, tables, strict=True):
            for index, name in enumerate(self.names):
                table.setdefault(key(name), []).append(index)
        return tables

    def candidates(self, text: str) -> list[int]:
        if text in self._exact:
            return [self._exact[text]]
        found = (table.get(key(text)) for key, table in zip(_KEYS, self._loose, strict=True))
        nearest = next(filter(None, found), [])
        if _THOUSANDS.fullmatch(text.strip()) and nearest and self.names[nearest[0]].strip() != text.strip():
            return nearest + self._loose[-1].get(float(text.replace(".", "")), [])
        return nearest

    def index(self, text: str, kind: str, owner: str = "") -> int:
        match self.candidates(text):
            case [index]:
                return index
            case []:
                raise unknown_name(kind, text.strip()[:200], self.names, owner)
            case several:
                choices = " or ".join(repr(self.names[index]) for index in several)
                raise CortexBPError(f"{text.strip()!r} could be the {kind} {choices}; write it exactly")
