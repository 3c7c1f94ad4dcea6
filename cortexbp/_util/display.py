"""Short tables for `repr` and for notebooks."""

from collections.abc import Iterable, Sequence
from html import escape
from itertools import islice
from textwrap import shorten

_MOST_ROWS = 40
_WIDEST_CELL = 160


def _shown(rows: Iterable[Sequence[str]], count: int) -> list[list[str]]:
    """The first rows with long cells shortened, and a last row that counts the rest."""
    shown = [
        [cell if len(cell) <= _WIDEST_CELL else shorten(cell, _WIDEST_CELL) for cell in row]
        for row in islice(rows, _MOST_ROWS)
    ]
    return shown if count <= _MOST_ROWS else [*shown, [f"and {count - _MOST_ROWS:,} more"]]


def text_table(title: str, rows: Iterable[Sequence[str]], count: int) -> str:
    """The first of `count` rows under a title, with the first column aligned."""
    shown = _shown(rows, count)
    width = max((len(row[0]) for row in shown), default=0)
    return "\n".join([title, *(f"  {row[0]:{width}}  {'  '.join(row[1:])}".rstrip() for row in shown)])


def html_table(title: str, header: Sequence[str], rows: Iterable[Sequence[str]], count: int) -> str:
    """The same as HTML. The classes keep MathJax away from any $ in users' names."""

    def line(tag: str, cells: Sequence[str]) -> str:
        return "<tr>" + "".join(f'<{tag} style="text-align:left">{escape(c)}</{tag}>' for c in cells) + "</tr>"

    body = line("th", header) + "".join(line("td", row) for row in _shown(rows, count))
    return f'<div class="tex2jax_ignore mathjax_ignore"><b>{escape(title)}</b><table>{body}</table></div>'
