"""What all the jobs of one run share."""

from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from cortexbp._util import memory
from cortexbp._util.arrays import Floats, Ints, log, offsets_of, per_segment, per_unit
from cortexbp.circuit import Circuit, Delay
from cortexbp.circuit.effects import FROZEN, Effects
from cortexbp.circuit.wiring import Wiring
from cortexbp.engines.rate.kernels.state import Shaping
from cortexbp.engines.rate.kernels.wide import from_logs
from cortexbp.engines.rate.layout import Layout, plain_layout
from cortexbp.engines.rate.numbers import FACTOR_LANES, PLAIN, TRIAL_LANES, WIDE, Numbers
from cortexbp.engines.rate.packing import packed_layout, worth_packing
from cortexbp.engines.rate.plans import recipe, together
from cortexbp.engines.rate.tape import Tape, frame_map
from cortexbp.run.experiment import Experiment
from cortexbp.run.timeline import Timeline

# The fewest trials, and the most units, for which a trial in each lane is fastest; and where factors could be packed.
_LANES, _UNPACKED_LANES = (4, 2**22), (12, 2**16)
_NOTHING = np.arange(0)


@dataclass(frozen=True, eq=False)
class Window:
    """The circuit from `start` until the next window. `layout` is None while the weights are as wired."""

    start: float
    wiring: Wiring
    layout: Layout | None
    shaping: Shaping | None

    @cached_property
    def noisy(self) -> bool:
        return self.shaping is not None and bool(self.shaping.noise.any() or self.shaping.count_noise.any())

    @cached_property
    def differs_by_trial(self) -> bool:
        """Each trial has its own noise, and freezes at its own rates."""
        return self.noisy or (self.shaping is not None and bool((self.shaping.held == FROZEN).any()))

    @property
    def packs(self) -> bool:
        """Whether factors can still share lanes."""
        if (shaping := self.shaping) is None:
            return self.layout is None
        return self.layout is None and not ((shaping.gain != 1).any() or shaping.echo.any() or np.ptp(shaping.keep))


def layout_of(circuit: Circuit, packed: bool = False) -> Layout:
    return circuit.cached(("layout", packed), lambda: (packed_layout if packed else plain_layout)(circuit.wiring))


def _scaled_bias(wiring: Wiring) -> Floats | None:
    """Each node's bias with a peak of 1, or None if floats can't hold it."""
    peaks = per_segment(np.maximum, wiring.log_bias, wiring.node_offsets)
    logs = wiring.log_bias - per_unit(np.where(np.isneginf(peaks), 0, peaks), wiring.node_offsets)
    return None if ((logs < -700) & np.isfinite(logs)).any() else np.exp(logs)


class Setup:
    def __init__(self, experiment: Experiment) -> None:
        self.experiment, self.circuit = experiment, experiment.circuit
        self.wiring = wiring = self.circuit.wiring
        self.trials = len(experiment.timeline.first)
        first = self._effects(0.0) if self.circuit.perturbations else None
        delays = first.delay if first is not None and first.delay.any() else None
        self.recipe = recipe(experiment.schedule, self.circuit, experiment.seed, delays)
        if not wiring.edges:
            self.recipe = together(wiring, self.recipe.sweep_time)
        slots = self.recipe.flight_slots
        self.flight_rows = 0 if slots is None else int(slots @ wiring.edge_sizes)
        need = 8.0 * self.trials * (1.5 * wiring.units + self.flight_rows)
        memory.require(need, f"a run of {self.trials:,} trials", "Run fewer trials at a time, or a smaller circuit")
        record = experiment.record
        self.recorded = _NOTHING if record is None else record.numbers(self.circuit)  # population numbers
        self._recorded_bytes = self.recorded.tobytes()
        self.frame_time = 0.0 if record is None else float(record.every or self.recipe.sweep_time)
        self._arranged: dict[tuple[int, int], Shaping] = {}
        self.windows = [self._window(0.0, first)]
        if first is not None:
            self.windows += [self._window(time, self._effects(time)) for time in self.circuit.change_times[1:]]

    def __reduce__(self) -> tuple[Any, ...]:
        """All of it follows from the experiment, and recipes hold closures."""
        return Setup, (self.experiment,)

    def _effects(self, time: float) -> Effects:
        memory.require(64.0 * self.wiring.units * len(self.circuit.change_times), "perturbing", "Use fewer windows")
        return self.circuit.effects(self.experiment.seed, time)

    def _window(self, start: float, effects: Effects | None) -> Window:
        recipe = self.recipe
        varies = not isinstance(recipe.keep, float) or recipe.lag is not None
        if effects is None and not varies:
            return Window(start, self.wiring, None, None)
        effects = effects or Effects.none(self.wiring)
        layout = None if effects.wiring is self.wiring else plain_layout(effects.wiring)
        shaped, per_edge = effects.shaped, (effects.echo, effects.noise, effects.count_noise)
        if not (varies or shaped.any() or any(values.any() for values in per_edge)):
            return Window(start, effects.wiring, layout, None)
        lag = np.zeros(self.wiring.edges, dtype=np.int64) if recipe.lag is None else recipe.lag
        shaping = Shaping(
            shaped=shaped.astype(np.uint8),
            gain=effects.gain,
            scale=effects.scale,
            bias=effects.bias,
            held=effects.held,
            echo=effects.echo,
            noise=effects.noise,
            count_noise=effects.count_noise,
            keep=np.full(self.wiring.edges, recipe.keep),
            lag=lag,
            lag_row=offsets_of(lag * self.wiring.edge_sizes),
            silences=effects.silences,
        )
        return Window(start, effects.wiring, layout, shaping)

    def shaping(self, window: int, layout: Layout) -> Shaping | None:
        """A window's perturbations in the order of this layout."""
        if (shaping := self.windows[window].shaping) is not None and (window, layout.width) not in self._arranged:
            self._arranged[window, layout.width] = layout.arranged(shaping)
        return self._arranged.get((window, layout.width))

    def last_change(self, timeline: Timeline) -> float:
        """When the evidence or the perturbations last change, in seconds."""
        return float(max([self.windows[-1].start, *timeline.times[-1:]]))

    @property
    def is_belief_propagation(self) -> bool:
        """Whether its fixed points are still those of the model."""
        return all(isinstance(perturbation, Delay) for perturbation in self.circuit.perturbations)

    @cached_property
    def numbers(self) -> Numbers:
        """The fastest kind that can run this experiment."""
        if not self.recipe.lockstep or any(window.differs_by_trial for window in self.windows):
            return PLAIN
        packs = self.recipe.together and self.circuit.cached("packs", lambda: worth_packing(self.wiring))
        packs = packs and all(window.packs for window in self.windows)
        least, most = _UNPACKED_LANES if packs else _LANES
        if self.trials >= least and self.wiring.units <= most:
            return TRIAL_LANES
        return FACTOR_LANES if packs else PLAIN

    @property
    def sweep_work(self) -> int:
        """Roughly the nanoseconds that a sweep takes, to size the chunks of a run."""
        return self.wiring.weight_count + 10 * self.wiring.units + 100

    def padded(self, likelihoods: Floats) -> Floats:
        """(trials, the model's units) to (trials, node units): relays and conjunctions take no evidence."""
        hidden = len(self.wiring.log_bias) - likelihoods.shape[1]
        return np.concatenate([likelihoods, np.ones((len(likelihoods), hidden))], axis=1) if hidden else likelihoods

    def inputs(self, numbers: Numbers, likelihoods: Floats, units: Ints | slice) -> NDArray[Any]:
        """Likelihood times bias at these node units, as rows. Raises FloatingPointError if that is out of range."""
        if numbers is WIDE:
            return from_logs(log(likelihoods[0]) + self.wiring.log_bias[units])
        if (bias := self.circuit.cached("bias", lambda: _scaled_bias(self.wiring))) is None:
            raise FloatingPointError
        with np.errstate(under="raise"):
            return numbers.encode(likelihoods * bias[units])

    @property
    def recorded_units(self) -> int:
        return int(self.wiring.node_sizes[self.wiring.population_node[self.recorded]].sum())

    def tape(self, layout: Layout, numbers: Numbers) -> Tape:
        key, make = ("frame map", numbers, bool(self.frame_time)), partial(frame_map, layout, numbers, self.recorded)
        return Tape(self.circuit.cached(key, make, self._recorded_bytes), numbers, self.frame_time, self.trials)
