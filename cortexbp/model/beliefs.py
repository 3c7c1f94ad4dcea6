"""Distributions over each variable's states, as every engine returns them."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from cortexbp._util.arrays import Bools, Floats, Ints, first_peaks, padded
from cortexbp._util.display import html_table, text_table
from cortexbp._util.lazy import pd
from cortexbp.model.evidence import Evidence
from cortexbp.model.variables import ByName, Name, Variables


@dataclass(frozen=True, eq=False, repr=False)
class Belief(ByName[Any]):
    """One variable's distribution: a float for each state, or in a batch an array over trials."""

    _variables: Variables
    _index: int
    _values: Floats  # ([trials,] states)
    approximate: str = ""  # as for `Beliefs`

    def to_numpy(self) -> Floats:
        return self._values.copy()

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Floats:
        return np.array(self._values, dtype=dtype)

    def __getitem__(self, state: Name) -> Any:
        values = self._values[..., self._variables.state_index(self._index, state)]
        return values.copy() if values.ndim else float(values)

    def __contains__(self, state: object) -> bool:
        return str(state) in self._variables.states(self._index)

    def __iter__(self) -> Iterator[str]:
        return iter(self._variables.states(self._index))

    def __len__(self) -> int:
        return int(self._values.shape[-1])

    def __repr__(self) -> str:
        return repr(dict(self)) + f"  # approximate because {self.approximate}" * bool(self.approximate)


@dataclass(frozen=True, eq=False, repr=False)
class Beliefs(ByName[Belief]):
    """`beliefs[variable][state]`. In a batch, trials with impossible evidence are masked.

    Each is a probability, or in a batch an array (trials,) of them.

    >>> import cortexbp as cb
    >>> beliefs = cb.exact(cb.examples.sprinkler(), {"W": "yes"}).beliefs
    >>> round(beliefs["R"]["yes"], 4), beliefs.to_numpy().shape
    (0.0582, (4, 2))
    """

    evidence: Evidence
    flat: Floats  # (trials, units); zeros in impossible trials
    impossible: Bools  # (trials,)
    approximate: str = ""  # why they need not be the true posterior, such as "the circuit has loops"

    @property
    def variables(self) -> Variables:
        """The model's variables and their states."""
        return self.evidence.variables

    @property
    def attributes(self) -> dict[str, str]:
        """For the `attrs` of a table or a labelled array that is made from these beliefs."""
        return {"approximate": self.approximate} if self.approximate else {}

    def presented(self, values: Floats) -> Floats:
        """(trials, ...) without that axis for one trial, or with impossible trials masked.

        NaN lies under the mask, so that code which drops masks, as `np.asarray` does, cannot read a probability there.
        """
        if not self.evidence.batch:
            return np.asarray(values[0])
        if not self.impossible.any():
            return values
        mask = np.zeros(values.shape, dtype=bool)
        mask[self.impossible] = True
        return np.ma.MaskedArray(np.where(mask, np.nan, values), mask, fill_value=np.nan)

    def to_numpy(self) -> Floats:
        """Shape ([trials,] variables, most states), padded with zeros."""
        return self.presented(padded(self.flat, self.variables.places))

    def to_dict(self) -> dict[str, dict[str, Any]]:
        """{variable: {state: p}} of plain floats. In a batch p is a list, with None for impossible trials."""
        values = iter(self.presented(self.flat).T.tolist())
        return {name: {state: next(values) for state in states} for name, states in self.variables.items()}

    def to_frame(self) -> "pd.DataFrame":
        """A row for each trial and a column for each (variable, state). Impossible trials hold pd.NA."""
        pairs = [(name, state) for name, states in self.variables.items() for state in states]
        columns = pd.MultiIndex.from_tuples(pairs, names=["variable", "state"])
        index = self.evidence.index(self.evidence.id_name)
        frame = pd.DataFrame(self.flat, index, columns, copy=True)
        if self.impossible.any():
            frame = frame.astype("Float64")
            frame.loc[self.impossible] = pd.NA
        frame.attrs = dict(self.attributes.items())
        return frame

    def trial(self, trial: int) -> "Beliefs":
        """One trial of a batch. Raises `ImpossibleEvidence` if it is marked."""
        evidence = self.evidence.trial(trial)
        if self.impossible[trial]:
            raise evidence.impossible()
        return Beliefs(evidence, self.flat[trial][None], np.zeros(1, dtype=bool), self.approximate)

    def modes(self) -> Any:
        """Each marginal's most probable state (MPM), as `named` gives it. Together they may be improbable."""
        return self.named(first_peaks(self.flat, self.variables.offsets))

    def named(self, states: Ints) -> Any:
        """Positions (trials, variables) as {variable: state}; in a batch a list of those.

        A trial that is impossible, or whose positions are -1, gets None.
        """
        variables = list(self.variables.items())
        named = [
            None if missing else {name: names[at] for (name, names), at in zip(variables, row, strict=True)}
            for row, missing in zip(states.tolist(), self.impossible | (states[:, 0] < 0), strict=True)
        ]
        return named if self.evidence.batch else named[0]

    def __getitem__(self, name: Name) -> Belief:
        index = self.variables.index(name)
        return Belief(self.variables, index, self.presented(self.flat[:, self.variables.span(index)]), self.approximate)

    def __contains__(self, name: object) -> bool:
        return name in self.variables

    def __iter__(self) -> Iterator[str]:
        return iter(self.variables)

    def __len__(self) -> int:
        return len(self.variables)

    def _rows(self) -> Iterator[tuple[str, str]]:
        for index, (name, states) in enumerate(self.variables.items()):
            values = self.flat[0, self.variables.span(index)]
            yield name, "  ".join(f"{state} {value:.5g}" for state, value in zip(states, values, strict=True))

    def as_text(self, title: str) -> str:
        """A table for `repr`, under this title."""
        if self.evidence.batch:
            return f"<{title}: {len(self.flat):,} trials, {len(self):,} variables>"
        return text_table(title, self._rows(), len(self))

    def as_html(self, title: str) -> str:
        """The same for a notebook."""
        if self.evidence.batch:
            return html_table(title, (), (), 0) + self.to_frame().to_html(max_rows=20, max_cols=20)
        return html_table(title, ("variable", "belief"), self._rows(), len(self))

    @property
    def _title(self) -> str:
        return f"Beliefs, approximate because {self.approximate}" if self.approximate else "Beliefs"

    def __repr__(self) -> str:
        return self.as_text(self._title)

    def _repr_html_(self) -> str:
        return self.as_html(self._title)
