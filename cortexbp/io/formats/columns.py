"""What the columns of an evidence table, or the keys of its JSON objects, stand for."""

import re
from collections.abc import Sequence
from functools import cached_property
from typing import Any

from cortexbp.errors import CortexBPError, unknown_name
from cortexbp.io.formats.matching import Matcher
from cortexbp.model import Variables

ID = -1  # In place of a variable's position, for the column of trial ids.
UNOBSERVED = -1
_ID_NAMES = ("id", "trial")
_INTEGER = re.compile(r"(?:0|-?[1-9][0-9]{0,17})(?:\.0)?")
_GAPS = {"na", "n/a", "nan"}  # As R and others write a gap, where the variable has no such state.


class Columns:
    def __init__(self, variables: Variables, id_column: str | None) -> None:
        self.variables, self.id_column = variables, id_column
        self._variables = Matcher(variables.names)
        self._ids = Matcher(_ID_NAMES if id_column is None else [id_column])
        self._states: dict[tuple[str, ...], Matcher] = {}

    def is_variable(self, heading: str) -> bool:
        return bool(self._variables.candidates(heading))

    def is_id(self, heading: str) -> bool:
        named = self.id_column is not None
        return bool(self._ids.candidates(heading)) and (named or not self.is_variable(heading))

    @cached_property
    def _all_states(self) -> Matcher:
        return Matcher(list({state for states in self.variables.values() for state in states}))

    def is_state(self, cell: str) -> bool:
        return bool(self._all_states.candidates(cell))

    def meanings(self, headings: Sequence[str]) -> list[int]:
        """For each heading, its variable's position or `ID`."""
        seen: dict[int, str] = {}
        for heading in headings:
            try:
                meaning = ID if self.is_id(heading) else self._variables.index(heading, "variable")
            except CortexBPError as error:
                raise CortexBPError(
                    f"{error}. If this column labels the trials, name it with id_column= (--id-column)"
                ) from None
            if meaning in seen:
                what = "the trial's id" if meaning == ID else repr(self.variables.names[meaning])
                raise CortexBPError(f"the columns {seen[meaning]!r} and {heading!r} are both {what}")
            seen[meaning] = heading
        if self.id_column is not None and ID not in seen:
            raise unknown_name("id column", self.id_column, headings)
        return list(seen)

    def state(self, variable: int, cell: str) -> int:
        """The position of the state in a cell, or `UNOBSERVED`."""
        if not cell.strip():
            return UNOBSERVED
        if (states := self.variables.states(variable)) not in self._states:
            self._states[states] = Matcher(states)
        matcher = self._states[states]
        if cell.strip().casefold() in _GAPS and not matcher.candidates(cell):
            return UNOBSERVED
        return matcher.index(cell, "state", f"variable {self.variables.names[variable]!r}")


def trial_ids(cells: Sequence[str]) -> tuple[Any, ...]:
    """Integers if all are written as such; "007" stays text."""
    texts = tuple(cell.strip() for cell in cells)
    if all(map(_INTEGER.fullmatch, texts)):
        return tuple(int(text.removesuffix(".0")) for text in texts)
    return texts
