"""What perturbations leave behind, as arrays that either back end can apply."""

from dataclasses import dataclass

import numpy as np

from cortexbp._util.arrays import Bools, Floats, per_segment
from cortexbp.circuit.wiring import Wiring

# In `Effects.held`: not held, and held at the rate that it had on entering the window.
FREE, FROZEN = -1.0, -2.0


@dataclass(eq=False)
class Effects:
    """The circuit during one window of time. Populations and units are numbered as in `Wiring`.

    With N for normalisation, a population whose plain drive is d takes  N(N(N(d)^gain * scale) + bias).
    Held units then take their values, and the others share what is left of 1.
    """

    wiring: Wiring  # with the weights in force
    gain: Floats  # (populations,)
    scale: Floats  # (units,)
    bias: Floats  # (units,)
    held: Floats  # (units,)
    echo: Floats  # (E,): the power of its own edge's message that a cavity takes in
    noise: Floats  # (E,): a message unit at rate r has variance  noise + r * count_noise
    count_noise: Floats  # (E,)
    delay: Floats  # (E,): seconds that a message's drive takes to arrive

    @classmethod
    def none(cls, wiring: Wiring) -> "Effects":
        units, edges = wiring.units, wiring.edges
        per_unit = np.ones(units), np.zeros(units), np.full(units, FREE)
        return cls(wiring, np.ones(wiring.populations), *per_unit, *np.zeros((4, edges)))

    @property
    def shaped(self) -> Bools:
        """(populations,): whether gain, scale, bias or holding applies."""
        touched = (self.scale != 1) | (self.bias != 0) | (self.held != FREE)
        return np.asarray((self.gain != 1) | per_segment(np.logical_or, touched, self.wiring.offsets))

    @property
    def silences(self) -> bool:
        """Whether a whole population is held at zero, so that a silent belief need not mean impossible evidence."""
        return bool(per_segment(np.logical_and, self.held == 0, self.wiring.offsets).any())
