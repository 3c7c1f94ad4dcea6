"""The cells' records as one Dataset: the grid's dimensions first, then each result's own."""

import math
from collections import defaultdict
from collections.abc import Hashable, Mapping, Sequence
from typing import Any

import numpy as np
import xarray as xr
from numpy.typing import NDArray

from cortexbp._util import memory
from cortexbp.errors import CortexBPError
from cortexbp.sweeps.grid import Grid, with_repeats
from cortexbp.sweeps.records import FAILURE, Failure, LabelledArray, Record, check_names


def _incompatible_cells(grid: Grid, records: Mapping[int, Record]) -> dict[int, Failure]:
    """The cells whose results can't share an array with those of the cells before them."""
    arguments, failures = {axis.name for axis in grid.axes}, {}
    first: Record = {}
    for cell, record in sorted(records.items()):
        try:
            for name, entry in record.items():
                if entry is not None and first.get(name) is not None and _form(entry) != _form(first[name]):
                    raise CortexBPError(f"{name!r} is {_form(entry)} here, but {_form(first[name])} in earlier cells")
            if new := {name: entry for name, entry in record.items() if entry is not None and name not in first}:
                check_names(first | new, arguments)
                first |= new
        except CortexBPError as error:
            failures[cell] = Failure(str(error))
    return failures


def _form(entry: object) -> str:
    """Such as "a number over (time)". Results of one name must have one form."""
    if not isinstance(entry, LabelledArray):
        return "text" if isinstance(entry, str) else "a number"
    over = f" over ({', '.join(entry.dims)})" if entry.dims else ""
    return ("text" if entry.values.dtype.kind == "U" else "a number") + over


def dataset_of(
    grid: Grid, records: Mapping[int, Record], failures: dict[int, Failure]
) -> tuple[xr.Dataset, dict[int, Failure]]:
    """The Dataset, and the failures in order, with those of the cells whose results don't fit the others.

    Whatever a cell did not give is NaN, or "" in text. Failed cells are marked by a coordinate.
    """
    failures = dict(sorted((failures | _incompatible_cells(grid, records)).items()))
    columns: defaultdict[str, dict[int, LabelledArray]] = defaultdict(dict)
    dimensions: defaultdict[str, _Dimension] = defaultdict(_Dimension)
    for cell in sorted(records.keys() - failures.keys()):
        for name, entry in records[cell].items():
            column = columns[name]
            if entry is not None:
                column[cell] = entry if isinstance(entry, LabelledArray) else LabelledArray(np.asarray(entry))
                for dim, size in zip(column[cell].dims, column[cell].values.shape, strict=True):
                    dimensions[dim].add(column[cell].labels.get(dim), size)
    coords: dict[str, Any] = {axis.name: axis.labels for axis in grid.axes}
    outer = tuple(coords)
    for dim, dimension in dimensions.items():
        if (labels := dimension.join()) is not None:
            coords[dim] = labels
    variables = {}
    for name, column in columns.items():
        first = next(iter(column.values()), LabelledArray(np.asarray(np.nan)))
        values = _stacked(name, column, first, grid.size, [dimensions[dim] for dim in first.dims])
        reasons = dict.fromkeys(filter(None, (entry.attrs.get("approximate") for entry in column.values())))
        attrs = first.attrs | ({"approximate": "; ".join(reasons)} if reasons else {})
        whole = (*outer, *first.dims), values.reshape((*grid.shape, *values.shape[1:])), attrs
        if not first.is_coordinate:
            variables[name] = whole
        elif ((given := values[list(column)]) == given[0]).all():
            coords[name] = first.dims, given[0], first.attrs
        else:
            coords[name] = whole
    if failures:
        marks = np.full(grid.size, "", dtype=object)
        marks[list(failures)] = [failure.message for failure in failures.values()]
        coords[FAILURE] = outer, marks.reshape(grid.shape)
    return xr.Dataset(variables, coords), failures


class _Dimension:
    """The union of the labels that cells give one dimension. Without labels, positions stand in."""

    def __init__(self) -> None:
        self._variants: dict[Hashable, NDArray[Any]] = {}
        self._places: dict[Hashable, NDArray[Any]] = {}
        self.size = 0

    @staticmethod
    def _key(labels: NDArray[Any] | None, size: int) -> Hashable:
        return size if labels is None else (labels.dtype.str, labels.tobytes())

    def add(self, labels: NDArray[Any] | None, size: int) -> None:
        self._variants.setdefault(self._key(labels, size), np.arange(size) if labels is None else labels)

    def join(self) -> NDArray[Any] | None:
        """Fix the union, after the last `add`. Returns its labels, or None if no cell gave any."""
        listed = {key: labels.tolist() for key, labels in self._variants.items()}
        if len(listed) > 1:  # 3 * 0.1 in one cell is 0.3 in another.
            listed = {key: [float(f"{x:.15g}") if type(x) is float else x for x in row] for key, row in listed.items()}
        counted = {key: with_repeats(labels) for key, labels in listed.items()}
        union = list(dict.fromkeys(label for labels in counted.values() for label in labels))
        if len(counted) > 1 and all(labels.dtype.kind in "iuf" for labels in self._variants.values()):
            union.sort()
        position = {label: at for at, label in enumerate(union)}
        self._places = {key: np.array([position[label] for label in row], dtype=int) for key, row in counted.items()}
        self.size = len(union)
        return None if all(isinstance(key, int) for key in counted) else np.array([label for label, _ in union])

    def places(self, labels: NDArray[Any] | None, size: int) -> NDArray[Any]:
        return self._places[self._key(labels, size)]


def _stacked(
    name: str, column: Mapping[int, LabelledArray], first: LabelledArray, cells: int, dimensions: Sequence[_Dimension]
) -> NDArray[Any]:
    """One result of every cell, in an array of shape (cells, *dimensions)."""
    shape = (cells, *(dimension.size for dimension in dimensions))
    dtype = np.result_type(first.values.dtype, *{entry.values.dtype for entry in column.values()})
    memory.require(max(8.0, dtype.itemsize) * math.prod(shape), f"the result {name!r}", "Return less from each cell")
    if sum(entry.values.size for entry in column.values()) == math.prod(shape) or dtype.kind == "U":
        values = np.zeros(shape, dtype)
    else:
        values = np.full(shape, np.nan, dtype if dtype.kind in "fc" else float)
    for cell, entry in column.items():
        axes = zip(dimensions, entry.dims, entry.values.shape, strict=True)
        places = np.ix_(*(dimension.places(entry.labels.get(dim), size) for dimension, dim, size in axes))
        values[cell, ...][places] = entry.values
    return values
