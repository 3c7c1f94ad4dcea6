"""Opening a store of any release as a Dataset, without the function that made it."""

import math
import re
import warnings
from collections.abc import Collection
from contextlib import suppress
from itertools import product
from typing import Any

from cortexbp._util.files import PathLike, real_path
from cortexbp._util.lazy import xr
from cortexbp.errors import CortexBPError
from cortexbp.sweeps.fingerprints import hashed
from cortexbp.sweeps.grid import Axis, Grid, labels_of, require_room, with_repeats
from cortexbp.sweeps.records import Failure, Record
from cortexbp.sweeps.store import DAMAGED, MANIFEST, Store, read_manifest

_ABSENT = Failure("not in the store: it failed, or has not been run")


def load_store(folder: PathLike) -> "xr.Dataset":
    """The cells of a sweep's store as a Dataset, laid out as `sweep` returns them. The store is only read.

    `folder` is what `sweep` was given as `store`, in this or any earlier release. If several grids were swept into
    it, the Dataset spans them all. Cells that failed or were never run are NaN, and the coordinate `failure` marks
    them. There is a warning if a file that the cells read has been edited since.

    >>> import cortexbp as cb
    >>> _ = cb.sweep(lambda x: {"square": x * x}, {"x": [2, 3]}, store="squares")
    >>> cb.sweeps.load_store("squares").square.values.tolist()
    [4, 9]
    """
    from cortexbp.sweeps.dataset import dataset_of

    root, cells = real_path(folder), {}
    try:
        if not (manifest := read_manifest(root)):
            raise CortexBPError(f"{folder} is not the store of a sweep: it has no {MANIFEST}")
        store = Store(root / manifest["current"])
        for key in sorted(store.keys()):
            with suppress(*DAMAGED):
                cells[key] = store.read(key)
        layout = None
        with suppress(*DAMAGED):
            layout = _layout_from_grids(store.additions("grids"))
        grid, keys = layout or _layout_from_text(cells)
        changed = store.changed_input()
    except OSError as error:
        raise CortexBPError(f"cannot read the store {folder}: {error.strerror or error}") from error
    if changed:
        warnings.warn(f"{changed} has changed since the cells in {folder} were run", RuntimeWarning, stacklevel=2)
    records = {cell: cells[key][1] for cell, key in keys.items() if key in cells}
    return dataset_of(grid, records, {cell: _ABSENT for cell in range(grid.size) if cell not in records})[0]


def _layout_from_grids(stored: list[list[dict[str, Any]]]) -> tuple[Grid, dict[int, str]] | None:
    """One grid that spans all that were swept, and each cell's key. The latest grid's labels and order come first."""
    if not stored:
        return None
    axes, grids = [], [{axis["name"]: axis for axis in grid} for grid in reversed(stored)]
    for name in dict.fromkeys(name for grid in grids for name in grid):
        points: list[tuple[Any, str]] = []
        versions = [grid[name] for grid in grids if name in grid]
        for axis in versions:
            known = {key for _, key in points}
            points += [point for point in zip(axis["labels"], axis["keys"], strict=True) if point[1] not in known]
        if len(versions) < len(grids) and all(key for _, key in points):
            points.append((versions[0]["default"], ""))
        if len(points) > len(versions[0]["keys"]) and all(type(label) in (int, float) for label, _ in points):
            points.sort()
        labels = [label for label, _ in points]
        axes.append(Axis(name, labels, labels_of(labels), [key for _, key in points]))
    require_room((grid := Grid(axes)).size)
    return grid, {cell: grid.key(cell) for cell in range(grid.size)}


def _layout_from_text(cells: dict[str, tuple[str, Record]]) -> tuple[Grid, dict[int, str]]:
    """A grid with sorted labels, from the text of each cell's arguments. Format 1 kept nothing else of it."""
    results = {name for _, record in cells.values() for name in record}
    parsed = {key: _parsed(text, results) for key, (text, _) in cells.items()}
    keys = sorted(parsed, key=lambda key: -len(parsed[key]))
    texts = {name for key in keys[:20] for name in _text_arguments(key, parsed[key])}
    columns = {}
    for name in dict.fromkeys(name for key in keys for name in parsed[key]):
        given = {parsed[key][name] for key in keys if name in parsed[key]}
        values: dict[Any, Any] = {text: _literal(text) for text in given}
        kinds = set(map(type, values.values()))
        if name in texts or not (kinds <= {int, float} or kinds == {bool}):
            values = {text: text for text in given}
        values[None] = math.nan if kinds <= {int, float} and name not in texts else "default"
        columns[name] = [values[parsed[key].get(name)] for key in keys]
    # Different values may have had one label, in different calls.
    points = [tuple(column[at] for column in columns.values()) for at in range(len(keys))]
    if any(variants := [repeat for _, repeat in with_repeats(points)]):
        columns["cell_variant"] = variants
    axes, numbers = [], [0] * len(keys)
    for name, column in columns.items():
        labels = sorted(set(column), key=lambda label: (isinstance(label, str), label != label, label))
        position = {label: at for at, label in enumerate(labels)}
        numbers = [number * len(labels) + position[label] for number, label in zip(numbers, column, strict=True)]
        axes.append(Axis(name, labels, labels_of(labels), []))
    require_room((grid := Grid(axes)).size)
    return grid, dict(zip(numbers, keys, strict=True))


def _parsed(text: str, results: Collection[str]) -> dict[str, str]:
    """Split "a=1, b=Option(c=2, d=3)" into each argument's label."""
    labels: dict[str, str] = {}
    pieces = re.split(r", (?=[^,=()\[\]{}']+=)", text) if text else []
    while pieces:
        name, _, pieces[0] = pieces[0].partition("=")
        # A label ends where its brackets close, or where it was cut short.
        ends = (end for end in range(1, len(pieces) + 1) if _is_whole(", ".join(pieces[:end])))
        end = next(ends, 1)
        while end < len(pieces) and pieces[end].partition("=")[0] in (name, *labels, *results):
            end += 1
        labels[name], pieces = ", ".join(pieces[:end]), pieces[end:]
    return labels


def _is_whole(label: str) -> bool:
    balanced = sum(map(label.count, "([{")) == sum(map(label.count, ")]}"))
    return balanced or re.fullmatch(r".{77}\.\.\.( #\d+)?", label) is not None


def _literal(text: str) -> Any:
    for kind in (int, float):
        with suppress(ValueError):
            if str(value := kind(text)) == text:
                return math.nan if value != value else value
    return {"True": True, "False": False}.get(text, text)


def _text_arguments(key: str, labels: dict[str, str]) -> list[str]:
    """The arguments that were text, though they may read as numbers. Only a key of format 1 can tell."""
    readings = []
    for name, text in labels.items():
        value = _literal(text)
        value = int(value) if type(value) is float and value.is_integer() else value
        as_value = hashed(f"({name!r},{hex(value) if type(value) is int else repr(value)})")
        readings.append([("", as_value), (name, hashed(f"({name!r},{text!r})")), ("", "")])  # The last is a default.
    for reading in product(*readings) if len(readings) <= 7 else ():
        if hashed("".join(sorted(part for _, part in reading))) == key:
            return [name for name, _ in reading if name]
    return []
