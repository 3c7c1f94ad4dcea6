"""Values as JSON, with their arrays laid end to end in one pool for each number type.

A real network has hundreds of tables, and a NetCDF variable for each would cost far more than its numbers.
Only the classes in `known_classes` are ever built from a file, and through their own checks.
"""

import math
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import fields, is_dataclass
from datetime import datetime
from typing import Any

import numpy as np
from numpy.typing import NDArray

from cortexbp import circuit
from cortexbp import run as runs
from cortexbp.circuit.wiring import Conjunction, Group
from cortexbp.engines import rate, rules, spiking
from cortexbp.engines.spiking.readout import Readout
from cortexbp.engines.spiking.spikes import Spikes
from cortexbp.model import Evidence, Variables
from cortexbp.model.factors import Block
from cortexbp.model.gates import Gate

Pools = Mapping[str, NDArray[Any]]


class Foreign(Exception):
    """A value holds code, such as a user's own class, so it cannot be stored."""


def known_classes() -> dict[str, type]:
    public = [getattr(package, name) for package in (circuit, rate, rules, runs, spiking) for name in package.__all__]
    kinds = [*public, Block, Gate, Group, Conjunction, Spikes, Readout]
    return {kind.__name__: kind for kind in kinds if is_dataclass(kind) and isinstance(kind, type)}


class Packer:
    def __init__(self) -> None:
        self._classes = set(known_classes().values())
        self._arrays: defaultdict[str, list[NDArray[Any]]] = defaultdict(list)
        self._sizes: defaultdict[str, int] = defaultdict(int)
        self._packed: dict[int, tuple[NDArray[Any], Any]] = {}  # Holding an array keeps its id from being used again.

    def pack(self, value: Any) -> Any:
        """`value` as what JSON holds. Whatever JSON would blur is a dict whose one key names its kind."""
        value = value.item() if isinstance(value, np.generic) else value
        if value is None or isinstance(value, bool | int | float | str):
            return value
        if isinstance(value, list):
            return list(map(self.pack, value))
        if isinstance(value, tuple | range):
            return {"tuple": list(map(self.pack, value))}
        if isinstance(value, datetime):
            return {"datetime": value.isoformat()}
        if type(value) is runs.Protocol:
            return {"protocol": self.pack([value.stimuli, value.resolution])}
        if type(value) in self._classes:
            given = {field.name: self.pack(getattr(value, field.name)) for field in fields(value) if field.init}
            return {"object": [type(value).__name__, given]}
        if isinstance(value, Evidence):
            arrays = [value.likelihoods, value.batch, value.ids, value.id_name]
            return {"evidence": self.pack([dict(value.variables.items()), *arrays])}
        if isinstance(value, Mapping):
            return {"dict": [[self.pack(key), self.pack(item)] for key, item in value.items()]}
        if isinstance(value, np.ndarray):
            if id(value) not in self._packed:
                self._packed[id(value)] = value, self._array(value)
            return self._packed[id(value)][1]
        return self._table(value)

    def _table(self, value: Any) -> Any:
        import pandas as pd

        if not isinstance(value, pd.DataFrame | pd.Series):
            raise Foreign
        table: Any = value
        axes = [[axis.tolist(), list(axis.names), isinstance(axis, pd.MultiIndex)] for axis in table.axes]
        return {"table": self.pack([table.to_numpy(dtype=object, na_value=None).tolist(), *axes])}

    def _array(self, array: NDArray[Any]) -> Any:
        if array.dtype.kind not in "biuf":
            return {"items": self.pack(array.tolist())}
        pool = "uint8" if array.dtype.kind == "b" else "float64" if array.dtype.kind == "f" else array.dtype.name
        self._arrays[pool].append(array.astype(pool, copy=False).ravel())
        self._sizes[pool] += array.size
        return {"array": [pool, self._sizes[pool] - array.size, array.shape, array.dtype.kind == "b"]}

    def pools(self) -> Pools:
        return {pool: np.concatenate(arrays) for pool, arrays in self._arrays.items() if self._sizes[pool]}


class Unpacker:
    def __init__(self, pools: Pools) -> None:
        self._pools, self._classes = pools, known_classes()

    def unpack(self, packed: Any) -> Any:
        match packed:
            case list():
                return list(map(self.unpack, packed))
            case {"tuple": items}:
                return tuple(map(self.unpack, items))
            case {"datetime": text}:
                return datetime.fromisoformat(text)
            case {"object": [name, given]}:
                return self._classes[name](**{field: self.unpack(value) for field, value in given.items()})
            case {"protocol": [stimuli, resolution]}:
                return runs.Protocol(*self.unpack(stimuli), resolution=resolution)
            case {"evidence": [states, *arrays]}:
                return Evidence(Variables(self.unpack(states)), *self.unpack(arrays))
            case {"table": parts}:
                return _table(*self.unpack(parts))
            case {"dict": pairs}:
                return dict(map(self.unpack, pairs))
            case {"items": items}:
                return np.array(self.unpack(items))
            case {"array": [pool, start, shape, boolean]}:
                array = self._pools.get(pool, np.empty(0, pool))[start : start + math.prod(shape)].reshape(shape)
                return array.astype(bool) if boolean else array
            case dict():
                raise ValueError(f"unknown kind of value: {', '.join(packed)}")
        return packed


def _table(cells: list[Any], *axes: list[Any]) -> Any:
    """A Series for one axis of labels and their names, and a DataFrame for two."""
    import pandas as pd

    indexes = [
        pd.MultiIndex.from_tuples(labels, names=names) if levels else pd.Index(labels, name=names[0])
        for labels, names, levels in axes
    ]
    kind: Any = pd.DataFrame if len(axes) == 2 else pd.Series
    return kind(cells, *indexes, dtype=object).infer_objects()
