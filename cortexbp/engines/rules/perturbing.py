"""Perturbations for rules, applied where a rule's arithmetic meets the circuit's populations.

What a link reads from a source stands for that cavity, and what `RuleNetwork.total` sums stands for the log of that
message. So a lesion, a gain or a delay acts on the same connections as it does in belief propagation.
"""

from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from cortexbp._util.arrays import Bools, Floats, Ints, log, normalised, offsets_of, per_unit
from cortexbp.circuit.effects import FAINT, Effects


@dataclass(eq=False)
class SweepContext:
    """The conditions of one sweep, and the rates that perturbations need to remember."""

    time: float = 0.0  # seconds, at the sweep's end
    key: tuple[int, ...] = (0,)  # from which its random numbers follow
    effects: Effects | None = None  # None if nothing is perturbed or remembered
    last_rates: Floats | None = None  # (trials, units): what each population last sent, for frozen lesions
    under_way: Floats | None = None  # (trials, longest lag, message units): earlier drives, the latest first
    lag: Ints | None = None  # (E,): delays in sweeps
    noise_scale: float = 1.0  # of the variance, to make up for what damping will average away
    log_code: bool = False
    reached: set[str] = field(default_factory=set)  # which of "messages", "cavities", "time" and "rng" were used

    def __post_init__(self) -> None:
        self.drives = None if self.under_way is None else self.under_way[:, 0].copy()  # this sweep's

    @cached_property
    def rng(self) -> np.random.Generator:
        self.reached.add("rng")
        return np.random.default_rng([*self.key, 0])

    @cached_property
    def _noise_rng(self) -> np.random.Generator:
        return np.random.default_rng([*self.key, 1])

    @cached_property
    def touched(self) -> Bools:
        """(populations,): those that are changed, or whose rates must be remembered."""
        assert self.effects is not None
        effects, touched = self.effects, self.effects.shaped | (self.last_rates is not None)
        touched[: len(effects.delay)] |= (effects.noise > 0) | (effects.count_noise > 0) | (effects.delay > 0)
        return touched

    def perturbed(self, rates: Floats, populations: Ints, are_messages: bool = False) -> Floats:
        """The normalised rates (trials, units) that these populations send, given their drives."""
        assert self.effects is not None
        effects, units = self.effects, self.effects.wiring.units_of(populations)
        rates = effects.shape(rates, populations)
        if are_messages:
            rates = self._noisy(self._delayed(rates, populations, units), populations)
        rates = effects.hold(rates, populations, rates if self.last_rates is None else self.last_rates[:, units])
        if self.last_rates is not None:
            self.last_rates[:, units] = rates
        return rates

    def _delayed(self, rates: Floats, edges: Ints, units: Ints) -> Floats:
        if self.under_way is None or self.drives is None or self.lag is None or self.effects is None:
            return rates
        lag = self.lag[edges].repeat(self.effects.wiring.edge_sizes[edges])
        self.drives[:, units] = rates
        return np.where(lag > 0, self.under_way[:, lag - 1, units], rates)

    def _noisy(self, rates: Floats, edges: Ints) -> Floats:
        """As in the rate engine: noise adds to a rate, or to its logarithm under the log code."""
        assert self.effects is not None
        offsets = offsets_of(self.effects.wiring.edge_sizes[edges])
        added, counted = (per_unit(one[edges], offsets) for one in (self.effects.noise, self.effects.count_noise))
        if not (noisy := (added > 0) | (counted > 0)).any():
            return rates
        draws = self._noise_rng.standard_normal(rates.shape) * np.sqrt(self.noise_scale)
        if self.log_code:
            logs = draws * np.sqrt(added + counted / np.maximum(rates, np.maximum(counted, FAINT)))
            return normalised(rates * np.exp(logs.clip(-300, 300)), offsets)
        return normalised(
            np.where(noisy, np.maximum(rates + draws * np.sqrt(added + counted * rates), FAINT), rates), offsets
        )

    def cavities(self, rates: Floats, populations: Ints) -> Floats:
        """What F cavities pass on of their sources' rates (trials, F, states). Each keeps its total."""
        self.reached.add("cavities")
        if self.effects is None or not (chosen := self.touched[populations]).any():
            return rates
        drives = rates[:, chosen]
        sent = self.perturbed(drives.reshape(len(rates), -1), populations[chosen]).reshape(drives.shape)
        rates[:, chosen] = sent * drives.sum(axis=-1, keepdims=True)
        return rates

    def messages(self, logs: Floats, populations: Ints) -> Floats:
        """What F messages deliver of their log drives (trials, F, states). Each keeps its largest entry."""
        self.reached.add("messages")
        if self.effects is None or not (chosen := self.touched[populations]).any():
            return logs
        logs, peaks = np.array(logs, dtype=float), logs[:, chosen].max(axis=-1, keepdims=True)
        peaks[np.isneginf(peaks)] = 0
        drives = np.exp(logs[:, chosen] - peaks)
        sent = self.perturbed(drives.reshape(len(logs), -1), populations[chosen], True).reshape(drives.shape)
        # An entry that only underflowed on the way must not come back as ln 0, which would rule its state out.
        lost = (sent == 0) & (drives == 0) & np.isfinite(logs[:, chosen])
        scaled = log(sent / np.maximum(sent.max(axis=-1, keepdims=True), FAINT)) + peaks
        logs[:, chosen] = np.where(lost, logs[:, chosen], scaled)
        return logs
