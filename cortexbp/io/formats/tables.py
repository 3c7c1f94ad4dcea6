"""Evidence tables: a row is a trial, a column a variable, and an empty cell unobserved."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import chain, islice

import numpy as np

from cortexbp._util import memory
from cortexbp._util.arrays import Ints
from cortexbp.errors import CortexBPError
from cortexbp.io.formats.columns import ID, UNOBSERVED, Columns, trial_ids
from cortexbp.io.formats.sheets import Row, Sheet
from cortexbp.io.formats.source import is_number
from cortexbp.model import Evidence
from cortexbp.model.factors import located

MOST_TITLE_ROWS = 50
_ROWS_AT_ONCE = 512  # so that their cells stay in the processor's cache


@dataclass(frozen=True)
class _Table:
    sheet: Sheet
    top: list[Row]  # the header, then the rows that were read while looking for it
    known: int  # how many of the headings name a variable or the id
    unknown: int

    @property
    def fit(self) -> tuple[int, int]:
        """With no name known, the widest row is the likeliest header."""
        return self.known, -self.unknown if self.known else self.unknown


def read_table(sheets: Sequence[Sheet], columns: Columns) -> Evidence:
    """Read the one of `sheets` whose header best fits the model."""
    tables, faults = [], []
    for sheet in sheets:
        try:
            if top := list(islice(sheet.rows, MOST_TITLE_ROWS + 2)):
                tables.append(_find_header(sheet, top, columns))
        except CortexBPError as error:
            if sheet.title:
                raise
            faults.append(error)  # Perhaps only under this separator.
    if not tables:
        raise faults[0] if faults else CortexBPError(f"{sheets[0].place}:1: the table is empty")
    titles = [table.sheet.title for table in tables if table.sheet.title and table.known > table.unknown]
    if len(titles) > 1:
        raise CortexBPError(
            f"{tables[0].sheet.place}: the worksheets {', '.join(map(repr, titles))} all hold evidence; "
            "choose one with sheet= (--sheet)"
        )
    return _evidence(max(tables, key=lambda table: table.fit), columns)


def _filled(cells: Sequence[str]) -> list[str]:
    return [cell for cell in cells if cell.strip()]


def _find_header(sheet: Sheet, top: list[Row], columns: Columns) -> _Table:
    """The header is the row before the trials that best fits the model. What lies above it is a title."""
    candidates: list[_Table] = []
    widest = 0
    for start, (_, cells) in enumerate(top):
        filled = _filled(cells)
        # States may be named like variables, as in UAI models, so a row that could be a trial is no header.
        if len(filled) > widest or not any(map(columns.is_state, filled)):
            known = sum(columns.is_variable(cell) or columns.is_id(cell) for cell in filled)
            candidates.append(_Table(sheet, top[start:], known, len(filled) - known))
            if known == len(filled) > 1:
                break
        elif any(candidate.known for candidate in candidates):
            break
        widest = max(widest, len(filled))
    return max(candidates, key=lambda table: table.fit)


def _evidence(table: _Table, columns: Columns) -> Evidence:
    place, (header_line, headings) = table.sheet.place, table.top[0]
    rows = list(chain(table.top[1:], table.sheet.rows))
    named = [at for at, heading in enumerate(headings) if heading.strip()]
    with located(f"{place}:{header_line}"):
        meanings = dict(zip(named, columns.meanings([headings[at] for at in named]), strict=True))
        if not rows:
            raise CortexBPError("there are no trials below the header")
        size = 8.0 * len(rows) * (len(columns.variables) + columns.variables.units)
        memory.require(size, f"evidence for {len(rows):,} trials", "Split the table")
    if ID not in meanings.values() and 0 not in meanings and all(cells[0].strip() for _, cells in rows):
        meanings[0] = ID  # pandas and R leave the heading of the row names empty.
    unnamed = [at for at in range(len(headings)) if at not in meanings]
    width = len(headings)
    for line, cells in rows:
        cells += [""] * (width - len(cells))
        if (unnamed or len(cells) > width) and (stray := _filled([*(cells[at] for at in unnamed), *cells[width:]])):
            raise CortexBPError(f"{place}:{line}: the cell {stray[0][:60]!r} is in a column with no heading")
    ids, id_name = None, "trial"
    for at in [at for at, variable in meanings.items() if variable == ID]:
        _check_ids(place, rows, at)
        ids, id_name = trial_ids([cells[at] for _, cells in rows]), headings[at].strip() or id_name
        del meanings[at]
    states = _states(place, rows, meanings, columns)
    return replace(Evidence.from_states(columns.variables, states), ids=ids, id_name=id_name)


def _states(place: str, rows: list[Row], variables: dict[int, int], columns: Columns) -> Ints:
    """(trials, variables) positions of states. `variables` gives the variable of each column that has one."""
    states = np.full((len(rows), len(columns.variables)), UNOBSERVED)
    codes: dict[int, dict[str, int]] = {at: {} for at in variables}
    for start in range(0, len(rows), _ROWS_AT_ONCE):
        lines, table = zip(*rows[start : start + _ROWS_AT_ONCE], strict=True)
        by_column = list(zip(*table, strict=False))
        for at, variable in variables.items():
            for cell in [cell for cell in dict.fromkeys(by_column[at]) if cell not in codes[at]]:
                try:
                    codes[at][cell] = columns.state(variable, cell)
                except CortexBPError as error:
                    raise CortexBPError(f"{place}:{lines[by_column[at].index(cell)]}: {error}") from None
            states[start : start + _ROWS_AT_ONCE, variable] = list(map(codes[at].__getitem__, by_column[at]))
    return states


def _check_ids(place: str, rows: list[Row], at: int) -> None:
    """Any text can be an id, so here a fault in the file would pass unseen."""
    for line, cells in rows:
        if "\n" in cells[at].strip():
            raise CortexBPError(f"{place}:{line}: the id spans several lines; is a quote left open?")
    line, last = rows[-1]
    numbered = [is_number(cells[at]) for _, cells in rows]
    if len(rows) > 1 and all(numbered[:-1]) and not numbered[-1] and _filled(last) == [last[at]]:
        raise CortexBPError(f"{place}:{line}: {last[at][:60]!r} looks like a footnote, not a trial; remove it")
