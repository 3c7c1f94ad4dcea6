"""Evidence in every form that users give it, as one array of likelihoods."""

import math
import sys
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from operator import attrgetter
from typing import TYPE_CHECKING, Any, Self, Union

import numpy as np
from numpy.typing import ArrayLike

from cortexbp._util import memory
from cortexbp._util.arrays import Floats, Ints, per_segment, per_unit
from cortexbp.errors import CortexBPError, ImpossibleEvidence, listing
from cortexbp.model.factors import as_floats, located, table_of
from cortexbp.model.variables import Variables

if TYPE_CHECKING:
    import pandas as pd

EvidenceLike = Union["Evidence", Mapping[Any, Any], Sequence[Mapping[Any, Any]], "pd.DataFrame", "pd.Series[Any]", None]
# pandas takes as long to hand over one column as Python takes to read this many cells.
_FEWEST_ROWS_READ_BY_COLUMN = 200


@dataclass(frozen=True, eq=False)
class Evidence:
    """One trial, or a batch of them, for one model's variables."""

    variables: Variables
    likelihoods: Floats  # (trials, units): ones where unobserved, one-hot where observed
    batch: bool
    ids: tuple[Any, ...] | None = None  # the trials' labels, if they have any
    id_name: str = "trial"
    labels: Mapping[str, tuple[Any, ...]] | None = None  # columns that are no variables: a cell for each trial

    @classmethod
    def of(cls, variables: Variables, given: EvidenceLike) -> "Evidence":
        """From a dict of states or likelihoods or a Series (one trial), or a list of dicts or a DataFrame (a batch)."""
        if isinstance(given, Evidence):
            if given.variables != variables:
                raise CortexBPError("this evidence was made for a model with other variables or states")
            return given
        if given is None or isinstance(given, Mapping):
            return cls(variables, _from_dicts(variables, [given or {}], None), batch=False)
        table: Any = given
        if _is_pandas(table, "Series"):  # one row of a DataFrame
            return cls(variables, _from_frame(variables, table.to_frame().T), batch=False)
        if _is_pandas(table, "DataFrame"):
            likelihoods = _from_frame(variables, table)
            return cls(variables, likelihoods, True, tuple(table.index), str(table.index.name or "trial"))
        if isinstance(given, list | tuple) and all(isinstance(trial, Mapping) for trial in given):
            return cls(variables, _from_dicts(variables, given, range(len(given))), batch=True)
        raise CortexBPError(f"evidence must be a dict, a list of dicts or a DataFrame, not {given!r:.80}")

    @classmethod
    def from_states(cls, variables: Variables, states: ArrayLike) -> Self:
        """From state *positions* of shape ([trials,] variables), with -1 for unobserved."""
        positions = np.asarray(states)
        fits = positions.dtype.kind in "iu" and positions.shape[-1:] == (len(variables),) and positions.ndim < 3
        if not fits or ((positions < -1) | (positions >= variables.cardinalities)).any():
            raise CortexBPError(f"states must be integers of shape ([trials,] {len(variables)}), -1 or a position")
        table = np.atleast_2d(positions).astype(np.int64)
        trials, observed = np.nonzero(table >= 0)
        likelihoods = _hard(variables, len(table), trials, variables.offsets[observed] + table[trials, observed])
        return cls(variables, likelihoods, batch=positions.ndim == 2)

    @classmethod
    def from_likelihoods(cls, variables: Variables, likelihoods: ArrayLike) -> Self:
        """From an array of shape ([trials,] variables, most states), laid out as `beliefs.to_numpy()`."""
        values, sizes = as_floats(likelihoods, "likelihoods"), variables.cardinalities
        if values.ndim > 3 or values.shape[-2:] != (len(sizes), sizes.max()) or not values.size:
            raise CortexBPError(f"likelihoods need shape ([trials,] {len(sizes)}, {sizes.max()})")
        flat = np.atleast_2d(values[..., np.arange(sizes.max()) < sizes[:, None]])
        _check_likelihood(flat, "the likelihoods")
        return cls(variables, flat, batch=values.ndim == 3)

    def index(self, name: str | None = None) -> "pd.Index[Any]":
        """The trials' labels. Tuples, as a MultiIndex gives, stay one label each."""
        import pandas as pd

        return pd.Index(self.ids or range(len(self)), name=name, tupleize_cols=False)

    def __len__(self) -> int:
        return len(self.likelihoods)

    def trial(self, trial: int) -> "Evidence":
        if not isinstance(trial, int | np.integer) or not -len(self) <= trial < len(self):
            raise CortexBPError(f"there is no trial {trial!r}: trials go by position, and there are {len(self):,}")
        return Evidence(self.variables, self.likelihoods[trial][None], batch=False)

    def as_dict(self, trial: int = 0) -> dict[str, str | list[float]]:
        """What one trial observed: a state's name, or a likelihood."""
        values, seen = self.likelihoods[trial], {}
        for index in np.flatnonzero(per_segment(np.logical_or, values != 1, self.variables.offsets)):
            likelihood = values[self.variables.span(index)]
            hard = np.count_nonzero(likelihood) == 1 and likelihood.max() == 1
            state = self.variables.states(index)[likelihood.argmax()]
            seen[self.variables.names[index]] = state if hard else likelihood.tolist()
        return seen

    def describe(self, trial: int = 0) -> str:
        """Such as "either=yes, lung=no"."""
        seen = self.as_dict(trial)
        return listing((f"{name}={value}" for name, value in seen.items()), len(seen))

    def impossible(self, trial: int = 0) -> ImpossibleEvidence:
        """The error for a trial that has probability zero."""
        if described := self.describe(trial):
            return ImpossibleEvidence(f"the evidence has probability zero under this model: {described}")
        return ImpossibleEvidence("the model's factors contradict each other: every joint state has weight zero")


def likelihood_of(variables: Variables, index: int, value: Any) -> Floats:
    """One observation of one variable (a state, a list, or a dict by state) as a vector over its states."""
    if not _is_soft(value):
        return np.eye(1, variables.cardinalities[index], variables.state_index(index, value)).ravel()
    subject = f"the likelihood of {variables.names[index]!r}"
    likelihood = table_of(variables, (index,), value, subject)
    _check_likelihood(likelihood, subject)
    return likelihood


def _is_soft(value: object) -> bool:
    return not isinstance(value, str) and isinstance(value, Iterable) and getattr(value, "ndim", 1) > 0


def _check_likelihood(values: Floats, subject: str) -> None:
    if not (values.min() >= 0 and values.max() < np.inf):
        wrong = values[~np.isfinite(values) | (values < 0)][0]
        raise CortexBPError(f"{subject} must be finite and not negative, but one entry is {wrong}")


def _hard(variables: Variables, count: int, trials: Ints | list[int], units: Ints | list[int]) -> Floats:
    """Likelihoods (count, units) with each listed unit observed in its trial."""
    if not count:
        raise CortexBPError("the batch of evidence has no trials")
    memory.require(8.0 * count * variables.units, f"evidence for {count:,} trials", "Use smaller batches")
    free = np.ones((count, len(variables)))
    free[trials, variables.offsets.searchsorted(units, side="right") - 1] = 0
    likelihoods = per_unit(free, variables.offsets)
    likelihoods[trials, units] = 1
    return likelihoods


def _from_dicts(variables: Variables, dicts: Sequence[Mapping[Any, Any]], ids: Sequence[object] | None) -> Floats:
    """`ids` label the trials in errors; a lone trial has none."""
    trials, units, soft = [], [], []
    known: dict[tuple[object, type, object], int] = {}  # With the type, since 1 == 1.0 == True.
    trial = 0
    try:
        for trial, seen in enumerate(dicts):
            for name, value in seen.items():
                if not isinstance(name, str) and str(name) in seen:
                    raise CortexBPError(f"the evidence has the variable {str(name)!r} twice")
                kind = type(value)
                if kind is not str and kind is not int:
                    if _is_soft(value):
                        index = variables.index(name)
                        soft.append((trial, variables.span(index), likelihood_of(variables, index, value)))
                        continue
                    value = value[()] if isinstance(value, np.ndarray) else value
                    if _is_gap(value):
                        variables.index(name)
                        continue
                if (unit := known.get(key := (name, kind, value))) is None:
                    index = variables.index(name)
                    unit = known[key] = variables.offsets.item(index) + variables.state_index(index, value)
                trials.append(trial)
                units.append(unit)
    except CortexBPError:
        with located("" if ids is None else f"trial {ids[trial]}"):
            raise
    likelihoods = _hard(variables, len(dicts), np.array(trials, dtype=np.int64), np.array(units, dtype=np.int64))
    for trial, span, likelihood in soft:
        likelihoods[trial, span] = likelihood
    return likelihoods


def _is_gap(value: object) -> bool:
    if isinstance(value, float | np.floating):
        return math.isnan(value)
    return value is None or value is np.ma.masked or _is_pandas(value, "api.typing.NAType")


def _is_pandas(value: object, kind: str) -> bool:
    """Without importing pandas for a caller who has not."""
    return "pandas" in sys.modules and isinstance(value, attrgetter(kind)(sys.modules["pandas"]))


def _from_frame(variables: Variables, frame: "pd.DataFrame") -> Floats:
    from pandas.api.types import infer_dtype

    names = list(map(str, frame.columns))
    if len(set(names)) < len(names):
        raise CortexBPError(f"the evidence has the column {Counter(names).most_common(1)[0][0]!r} twice")
    indices = list(map(variables.index, names))
    if len(frame) < _FEWEST_ROWS_READ_BY_COLUMN:
        dicts = [
            {name: cell for name, cell in zip(names, row, strict=True) if not _is_blank(cell)}
            for row in frame.to_numpy(object).tolist()
        ]
        return _from_dicts(variables, dicts, list(frame.index))
    likelihoods = _hard(variables, len(frame), np.arange(0), np.arange(0))
    for index, (_, column) in zip(indices, frame.items(), strict=True):
        # Cells of mixed types may be lists, which can't be hashed, or 1 and True, which hash alike.
        if column.dtype == object and infer_dtype(column) not in ("string", "integer", "boolean", "empty"):
            codes, values = np.where(column.isna(), -1, np.arange(len(column))), list(column)
        else:
            codes, distinct = column.factorize()
            values = list(distinct)
        rows = np.ones((len(values) + 1, variables.cardinalities[index]))  # Code -1, a gap, reads the last.
        for code, value in enumerate(values):
            try:
                if not (_is_gap(value) or _is_blank(value)):
                    rows[code] = likelihood_of(variables, index, value)
            except CortexBPError:
                with located(f"trial {frame.index[(codes == code).argmax()]}"):
                    raise
        likelihoods[:, variables.span(index)] = rows[codes]
    return likelihoods


def _is_blank(cell: object) -> bool:
    return isinstance(cell, str) and not cell
