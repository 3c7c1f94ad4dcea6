"""Evidence in every form that users give it, as one array of likelihoods."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Self, Union

import numpy as np
from numpy.typing import ArrayLike

from cortexbp._util import memory
from cortexbp._util.arrays import Floats, Ints, per_segment
from cortexbp._util.lazy import pd
from cortexbp.errors import CortexBPError, ImpossibleEvidence, listing
from cortexbp.model.columns import Columns, unused_name
from cortexbp.model.factors import as_floats, located, table_of
from cortexbp.model.matching import UNOBSERVED, is_likelihood, is_missing, is_pandas, state_in_cell
from cortexbp.model.variables import Variables

EvidenceLike = Union["Evidence", Mapping[Any, Any], Sequence[Mapping[Any, Any]], "pd.DataFrame", "pd.Series[Any]", None]
# pandas takes as long to hand over one column as Python takes to read this many cells.
_FEWEST_ROWS_READ_BY_COLUMN = 200
# What `pandas.read_csv` reads as a gap by default, less the spellings that no state would have.
_GAPS_TO_PANDAS = frozenset(["None", "NA", "N/A", "n/a", "#N/A", "#NA", "<NA>", "NULL", "null", "NaN", "nan"])
_GAPS_IN_ANY_CASE = frozenset(["none", "null", "nan", "n/a"])  # A cell None also names the state NONE.


@dataclass(frozen=True, eq=False, repr=False)
class Evidence:
    """What was observed in one trial, or in a batch of them, as a likelihood over each variable's states.

    Whatever takes evidence also takes dicts and DataFrames, and calls `Evidence.of` on them.

    variables    those of the model
    likelihoods  (trials, units): ones where unobserved, and one-hot where a state was observed
    batch        whether results keep an axis for the trials
    ids          a name or number for each trial, if they have any; `id_name` heads their column in results
    labels       the table's columns that are no variables, such as a subject, with a cell for each trial
    declared_labels  those of them that `labels=` named, which learning never takes for counts

    >>> import cortexbp as cb
    >>> import pandas as pd
    >>> table = pd.DataFrame({"subject": ["s1", "s2"], "W": ["yes", None]})
    >>> evidence = cb.Evidence.of(cb.examples.sprinkler().variables, table)
    >>> evidence
    <Evidence: 2 trials; labels: subject>
    >>> evidence.as_dict(0), evidence.labels
    ({'W': 'yes'}, {'subject': ('s1', 's2')})
    """

    variables: Variables
    likelihoods: Floats
    batch: bool
    ids: tuple[Any, ...] | None = None
    id_name: str = "trial"
    labels: Mapping[str, tuple[Any, ...]] | None = None
    declared_labels: tuple[str, ...] = ()

    @classmethod
    def of(cls, variables: Variables, given: EvidenceLike, *, labels: Iterable[str] = ()) -> "Evidence":
        """From a dict of states or likelihoods or a Series (one trial), or a list of dicts or a DataFrame (a batch).

        `labels` names columns of a DataFrame that only describe the trials, though they look like variables.
        """
        table: Any = given
        if (is_row := is_pandas(table, "Series")) or is_pandas(table, "DataFrame"):
            observed, carried, declared = split_frame(variables, table.to_frame().T if is_row else table, labels)
            ids, id_name = None if is_row else tuple(observed.index), str(observed.index.name or "trial")
            likelihoods = frame_likelihoods(variables, observed)
            return cls(variables, likelihoods, not is_row, ids, id_name, carried or None, declared)
        if labels:
            raise CortexBPError("labels= names columns of a DataFrame; in a dict, every key must be a variable")
        if isinstance(given, Evidence):
            if given.variables != variables:
                raise CortexBPError("this evidence was made for a model with other variables or states")
            return given
        if given is None or isinstance(given, Mapping):
            return cls(variables, _from_dicts(variables, [given or {}], None), batch=False)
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
        likelihoods = _one_hot(variables, len(table), trials, variables.offsets[observed] + table[trials, observed])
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
        """The trials' ids, or else their numbers. Tuples, as a MultiIndex gives, stay one id each."""
        return pd.Index(self.ids or range(len(self)), name=name, tupleize_cols=False)

    def id_of(self, trial: int) -> Any:
        """The id of the trial at a position, or else that position."""
        return self.ids[trial] if self.ids else trial

    def __len__(self) -> int:
        return len(self.likelihoods)

    def __repr__(self) -> str:
        seen = f"{len(self):,} trial{'s' * (len(self) > 1)}" if self.batch else self.describe() or "none"
        return f"<Evidence: {seen}{'; labels: ' + ', '.join(self.labels) if self.labels else ''}>"

    def trial(self, trial: int) -> "Evidence":
        """One trial of a batch, by position, with its labels."""
        if not isinstance(trial, int | np.integer) or not -len(self) <= trial < len(self):
            raise CortexBPError(f"there is no trial {trial!r}: trials go by position, and there are {len(self):,}")
        labels = self.labels and {name: (cells[trial],) for name, cells in self.labels.items()}
        return Evidence(
            self.variables,
            self.likelihoods[trial][None],
            batch=False,
            labels=labels,
            declared_labels=self.declared_labels,
        )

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


def likelihood_of(variables: Variables, index: int, cell: Any) -> Floats:
    """One observation of one variable (a state, a gap, a list, or a dict by state) as a vector over its states."""
    if not is_likelihood(cell):
        state, size = state_in_cell(cell, variables.states(index), variables.names[index]), len(variables.states(index))
        return np.ones(size) if state == UNOBSERVED else np.eye(1, size, state).ravel()
    subject = f"the likelihood of {variables.names[index]!r}"
    likelihood = table_of(variables, (index,), cell, subject)
    _check_likelihood(likelihood, subject)
    return likelihood


def _check_likelihood(values: Floats, subject: str) -> None:
    if not (values.min() >= 0 and values.max() < np.inf):
        wrong = values[~np.isfinite(values) | (values < 0)][0]
        raise CortexBPError(f"{subject} must be finite and not negative, but one entry is {wrong}")


def _one_hot(variables: Variables, count: int, trials: Ints | list[int], units: Ints | list[int]) -> Floats:
    """Likelihoods (count, units) with each listed unit observed in its trial."""
    if not count:
        raise CortexBPError("the batch of evidence has no trials")
    memory.require(8.0 * count * variables.units, f"evidence for {count:,} trials", "Use smaller batches")
    free = np.ones((count, len(variables)))
    free[trials, variables.offsets[1:].searchsorted(units, side="right")] = 0
    likelihoods = free.repeat(variables.cardinalities, axis=1)
    likelihoods[trials, units] = 1
    return likelihoods


def _from_dicts(
    variables: Variables, dicts: Sequence[Mapping[Any, Any]], ids: Sequence[object] | None, check_gaps: bool = True
) -> Floats:
    """`ids` name the trials in errors; a lone trial has none."""
    trials, units, soft = [], [], []
    known: dict[tuple[object, type, object], int] = {}  # With the type, since 1 == 1.0 == True.
    with_nan: dict[object, int] = {}
    trial = 0
    try:
        for trial, seen in enumerate(dicts):
            for name, value in seen.items():
                if not isinstance(name, str) and str(name) in seen:
                    raise CortexBPError(f"the evidence has the variable {str(name)!r} twice")
                kind = type(value)
                if kind is not str and kind is not int:
                    if is_likelihood(value):
                        index = variables.index(name)
                        soft.append((trial, variables.span(index), likelihood_of(variables, index, value)))
                        continue
                    value = value[()] if isinstance(value, np.ndarray) else value
                    if is_missing(value):
                        index = variables.index(name)
                        if check_gaps and value is not None and value is not np.ma.masked:
                            with_nan[name] = index
                        continue
                if (unit := known.get(key := (name, kind, value))) is None:
                    index = variables.index(name)
                    state = state_in_cell(value, variables.states(index), str(name))
                    unit = known[key] = state if state == UNOBSERVED else variables.offsets.item(index) + state
                if unit != UNOBSERVED:
                    trials.append(trial)
                    units.append(unit)
    except CortexBPError:
        with located("" if ids is None else f"trial {ids[trial]}"):
            raise
    for name, index in with_nan.items():
        if at_risk := _states_at_risk(variables, index):
            _check_gaps([seen.get(name) for seen in dicts], variables.names[index], at_risk)
    likelihoods = _one_hot(variables, len(dicts), np.array(trials, dtype=np.int64), np.array(units, dtype=np.int64))
    for trial, span, likelihood in soft:
        likelihoods[trial, span] = likelihood
    return likelihoods


def split_frame(
    variables: Variables, frame: "pd.DataFrame", labels: Iterable[str] = ()
) -> tuple["pd.DataFrame", dict[str, tuple[Any, ...]], tuple[str, ...]]:
    """The variables' columns, under their exact names and indexed by the ids; the labels; and those declared."""

    def cells(column: Any) -> tuple[Any, ...]:
        """A column or an index as plain values, with None for gaps."""
        return tuple(None if is_missing(cell) else cell for cell in column.tolist())

    def is_column(level: "pd.Series[Any]", name: object) -> bool:
        """Whether a level of the index is to be read as a column."""
        headings = list(map(str, frame.columns))
        namesakes = [at for at, heading in enumerate(headings) if heading.casefold() == str(name).casefold()]
        if name == "trial" and (namesakes or level.tolist() == list(range(len(frame)))):
            return False  # `sample` numbers its rows so, even if a variable has that name.
        is_copy = any(cells(frame.iloc[:, at]) == cells(level) for at in namesakes)  # as `set_index(drop=False)` leaves
        texts = () if level.dtype.kind in "iuf" else cells(level)  # Row numbers would pass for numbered states.
        return not is_copy and columns.is_column(str(name), texts, headings)

    columns = Columns(variables, labels=labels)
    if any(name is not None for name in frame.index.names):
        levels = frame.index.set_names(range(frame.index.nlevels)).to_frame(index=False)  # Names may repeat.
        levels.columns = pd.Index(frame.index.names, dtype=object)
        moved = np.array([n is not None and is_column(levels.iloc[:, at], n) for at, n in enumerate(frame.index.names)])
        if moved.any():
            frame = pd.concat([levels.loc[:, moved], frame.reset_index(drop=True)], axis=1)
            frame = frame if moved.all() else frame.set_index([ids for _, ids in levels.loc[:, ~moved].items()])
    headings = dict(enumerate(map(str, frame.columns)))
    roles = columns.roles(headings, lambda at: cells(frame.iloc[:, at]))
    carried = {name: cells(frame.iloc[:, at]) for name, at in roles.labels.items()}
    for at, index in roles.variables.items():
        if at_risk := _states_at_risk(variables, index):
            column = frame.iloc[:, at]
            # pandas' readers never write Python's None, as people and `sample` do.
            if any(cell is not None for cell in column[column.isna()]):
                listed = column.cat.categories if column.dtype == "category" else column.tolist()
                _check_gaps(listed, variables.names[index], at_risk)
    names = [variables.names[index] for index in roles.variables.values()]
    if names == list(headings.values()):
        return frame, carried, roles.declared_labels
    observed = frame.iloc[:, list(roles.variables)].set_axis(names, axis=1)
    if roles.id is not None:
        if any(frame.index.names) or not frame.index.equals(pd.RangeIndex(len(frame))):
            carried[unused_name(str(frame.index.name or "row"), carried, roles.id_name)] = cells(frame.index)
        observed.index = pd.Index(frame.iloc[:, roles.id], name=roles.id_name)
    return observed, carried, roles.declared_labels


def _states_at_risk(variables: Variables, index: int) -> list[str]:
    """The states that a cell could name, had pandas not read it as a gap."""
    return [s for s in variables.states(index) if s in _GAPS_TO_PANDAS or s.casefold() in _GAPS_IN_ANY_CASE]


def _check_gaps(cells: Iterable[object], variable: str, at_risk: list[str]) -> None:
    """Refuse a column with gaps that pandas may have made of the states `at_risk`. If one survives, it made none."""
    loose = {state.casefold() for state in at_risk if state not in _GAPS_TO_PANDAS}
    if not any(isinstance(cell, str) and (cell in at_risk or cell.casefold() in loose) for cell in cells):
        raise CortexBPError(
            f"the column {variable!r} has gaps and never the state {at_risk[0]!r}, which pandas reads as a gap. Read "
            "the file with cb.read_evidence, or pass keep_default_na=False to pandas. If the gaps are real, make the "
            "column categorical with all the states as its categories, or use .fillna(''); in a dict, write None"
        )


def frame_likelihoods(variables: Variables, frame: "pd.DataFrame") -> Floats:
    """(trials, units), from the frame that `split_frame` gives, or some of its rows."""
    from pandas.api.types import infer_dtype

    names = list(map(str, frame.columns))
    if len(frame) < _FEWEST_ROWS_READ_BY_COLUMN:
        dicts = [dict(zip(names, row, strict=True)) for row in frame.to_numpy(object).tolist()]
        return _from_dicts(variables, dicts, list(frame.index), check_gaps=False)
    likelihoods = _one_hot(variables, len(frame), np.arange(0), np.arange(0))
    for index, (_, column) in zip(map(variables.index, names), frame.items(), strict=True):
        # Cells of mixed types may be lists, which can't be hashed, or 1 and True, which hash alike.
        if column.dtype == object and infer_dtype(column) not in ("string", "integer", "boolean", "empty"):
            codes, values = np.where(column.isna(), -1, np.arange(len(column))), list(column)
        else:
            codes, distinct = column.factorize()
            values = list(distinct)
        rows = np.ones((len(values) + 1, variables.cardinalities[index]))  # Code -1, a gap, reads the last.
        for code, value in enumerate(values):
            try:
                rows[code] = likelihood_of(variables, index, value)
            except CortexBPError:
                with located(f"trial {frame.index[(codes == code).argmax()]}"):
                    raise
        likelihoods[:, variables.span(index)] = rows[codes]
    return likelihoods
