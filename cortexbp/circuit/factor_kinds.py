"""Kinds of factor. A circuit keeps its factors in groups of one kind and one shape.

Any factor can be written as a list of *branches*, each with one unit at every port and a weight. Its message to
port p is then

    m_p(x) ~ sum over the branches b with unit x at p of  weight[p, b] * product over q != p of cavity_q(unit[b, q])

A kind keeps its own `parameters`, and lists its branches only when asked, for views, spikes and decoding. The rate
engine uses them too, unless the kind has a kernel of its own (see `engines/rate/kernels/tables.py`).
"""

from abc import ABC, abstractmethod
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from cortexbp._util.arrays import Floats, Ints, read_only


@dataclass(frozen=True, eq=False)
class FactorGroup(ABC):
    """F factors of one kind, with the same number of units at each port."""

    factors: Ints  # (F,): their numbers in the circuit
    parameters: Floats  # (arity or 1, F or 1, n): an axis of 1 is shared by all ports, or by all factors

    def __post_init__(self) -> None:
        read_only(self.factors)
        read_only(self.parameters)

    @property
    @abstractmethod
    def branches(self) -> Ints:
        """(B, arity): the unit at each port. Kernels are fastest when the rows are sorted, as a C-order table's are."""

    @property
    @abstractmethod
    def weights(self) -> Floats:
        """(arity or 1, F or 1, B): each branch's weight in the message to each port."""

    @property
    def arity(self) -> int:
        return int(self.branches.shape[1])

    @property
    def weight_count(self) -> int:
        """One for each branch in each message's projection. A kind that can count without listing them should."""
        return self.branches.size * len(self.factors)

    @property
    def all_weights(self) -> Floats:
        """(arity, F, B), without copying."""
        return np.broadcast_to(self.weights, (self.arity, len(self.factors), len(self.branches)))

    def with_parameters(self, parameters: Floats) -> Self:
        return replace(self, parameters=parameters)


@dataclass(frozen=True, eq=False)
class TableGroup(FactorGroup):
    """Tables with one pattern of zeros. Each other entry is a branch, and the parameters are the weights."""

    entries: Ints  # (B, arity)

    def __post_init__(self) -> None:
        super().__post_init__()
        read_only(self.entries)

    @property
    def branches(self) -> Ints:
        return self.entries

    @property
    def weights(self) -> Floats:
        return self.parameters
