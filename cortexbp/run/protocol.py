"""Protocols: evidence and priors that change in time."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, replace
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from cortexbp._util import checks, memory
from cortexbp._util.arrays import Floats, Ints, per_segment, per_unit
from cortexbp._util.options import Options
from cortexbp.errors import CortexBPError
from cortexbp.model import BayesNet, Evidence, FactorGraph
from cortexbp.model.evidence import EvidenceLike
from cortexbp.model.factors import as_floats, located
from cortexbp.run.timeline import INSTANT, Timeline, whole_variables

MOST_CHANGES = 10**7
_UNITS_READ_AT_ONCE = 2**20


class Sample(NamedTuple):
    at: Ints  # positions among a protocol's times
    batch: Evidence | None  # which has the trials' labels
    units: Ints
    likelihoods: Floats  # (times, trials or 1, units)


@dataclass(frozen=True)
class Frames(Options):
    """Evidence that follows a list or an array, with one frame `every` so many seconds. The last one stays.

    `frames` is a list of evidence, a DataFrame with a row for each frame, or a dict from each variable to its state
    or likelihood in each frame.
    """

    frames: Sequence[EvidenceLike] | Mapping[Any, Any]
    every: float

    def _check(self) -> None:
        checks.number("every", self.every, least=1e-8)
        frames: Any = self.frames
        if isinstance(frames, Mapping) or hasattr(frames, "columns"):  # A Series would be indexed by its labels.
            frames = {name: its.to_numpy() if hasattr(its, "to_numpy") else its for name, its in frames.items()}
        object.__setattr__(self, "frames", frames)
        columns = frames.values() if isinstance(frames, Mapping) else [frames]
        lengths = {len(its) if isinstance(its, list | tuple | range) or np.ndim(its) else 0 for its in columns}
        if len(lengths) != 1 or 0 in lengths:
            raise CortexBPError("Frames needs a list of at least one frame, and the same number for every variable")

    def __len__(self) -> int:
        return len(next(iter(self.frames.values())) if isinstance(self.frames, Mapping) else self.frames)

    def __call__(self, time: float) -> EvidenceLike:
        frame = min(int((time + INSTANT) / self.every), len(self) - 1)
        if isinstance(self.frames, Mapping):
            return {name: column[frame] for name, column in self.frames.items()}
        return self.frames[frame]


@dataclass(frozen=True)
class Stimulus(Options):
    """Evidence that is on from `start` until `stop`, in seconds.

    `evidence` is anything that `simulate` takes (a batch gives many trials), a `Frames`, or a function of the
    seconds since `start`. `strength`, from 0 to 1, is a number, such a function, or an array spread evenly over
    the window. It rises over `ramp` seconds after `start`, and falls over as many before `stop`. At strength s,
    a likelihood L becomes  s L + (1 - s) max(L).
    """

    evidence: EvidenceLike | Callable[[float], EvidenceLike]
    start: float = 0.0
    stop: float | None = None
    _: KW_ONLY
    strength: float | Callable[[float], float] | ArrayLike = 1.0
    ramp: float = 0.0

    def _check(self) -> None:
        checks.number("start", self.start, least=0)
        checks.number("ramp", self.ramp, least=0)
        if self.stop is not None:
            checks.number("stop", self.stop, above=self.start)
        if self._levels is not None and not len(self._levels):
            raise CortexBPError("an array of strengths needs at least one")
        if self._levels is not None and len(self._levels) > 1 and self.stop is None:
            raise CortexBPError("an array of strengths is spread from start to stop, so give a stop")

    @property
    def _levels(self) -> Floats | None:
        return None if callable(self.strength) else as_floats(self.strength, "strength").ravel()

    @property
    def _end(self) -> float:
        return math.inf if self.stop is None else self.stop

    def change_times(self, until: float, resolution: float) -> Floats:
        """Every time, up to `until`, at which this stimulus may change."""

        def steps(start: float, stop: float, step: float) -> Floats:
            if (count := (min(stop, until) - start) / step) > MOST_CHANGES:
                raise CortexBPError(
                    f"a stimulus may change {MOST_CHANGES:,} times; give a duration or stop, or a coarser resolution"
                )
            return start + step * np.arange(max(0, math.ceil(count - 1e-6)) + 1.0)

        times, levels = [np.array([self.start, self._end])], self._levels
        if isinstance(self.evidence, Frames):
            times.append(self.start + self.evidence.every * np.arange(len(self.evidence)))
        if levels is None or (callable(self.evidence) and not isinstance(self.evidence, Frames)):
            times.append(steps(self.start, self._end, resolution))
        if levels is not None and len(levels) > 1:
            times.append(np.linspace(self.start, self._end, len(levels) + 1))
        if self.ramp:
            times.append(steps(self.start, self.start + self.ramp, resolution))
            if self.stop is not None:
                times.append(steps(max(self.start, self.stop - self.ramp), self.stop, resolution))
        merged: Floats = np.concatenate(times)
        return merged[merged <= self._end]

    def strengths(self, times: Floats) -> Floats:
        """The strength from each time on."""
        since, on = times - self.start, (times > self.start - INSTANT) & (times < self._end - INSTANT)
        strengths, levels = np.zeros(len(times)), self._levels
        if callable(self.strength):
            if (given := as_floats([self.strength(time) for time in since[on].tolist()], "strength")).ndim > 1:
                raise CortexBPError("a function for strength must return one number")
            strengths[on] = given
        elif levels is not None:
            strengths[on] = levels[((since[on] + INSTANT) / (self._end - self.start) * len(levels)).astype(int)]
        if (wrong := ~((strengths >= 0) & (strengths <= 1))).any():
            raise CortexBPError(f"strength must be from 0 to 1, not {strengths[wrong][0]} at {times[wrong][0]:g} s")
        if self.ramp:
            strengths *= np.clip((np.minimum(since, self._end - times) / self.ramp).round(12), 0, 1)
        return strengths

    def _likelihoods(self, model: FactorGraph, given: Evidence) -> tuple[Floats, Floats]:
        """The likelihoods (trials, units) at strength 1, and at strength 0."""
        offsets = model.variables.offsets
        return given.likelihoods, per_unit(per_segment(np.maximum, given.likelihoods, offsets), offsets)

    def sampled(self, model: FactorGraph, times: Floats) -> Iterator[Sample]:
        """The likelihoods at those times at which it is on."""
        strengths = self.strengths(times)
        for at, evidence, by_time in self._shown(model, times, np.flatnonzero(strengths)):
            full, neutral = self._likelihoods(model, evidence)
            units = whole_variables(model.variables.offsets, (full != 1).any(axis=0))
            _require_room(len(at), 1 if by_time else len(evidence), len(units))
            shape = (len(at), 1, len(units)) if by_time else (1, len(evidence), len(units))
            share = strengths[at, None, None]
            values = share * full[:, units].reshape(shape) + (1 - share) * neutral[:, units].reshape(shape)
            yield Sample(at, evidence if evidence.batch and not by_time else None, units, values)

    def _shown(self, model: FactorGraph, times: Floats, on: Ints) -> Iterator[tuple[Ints, Evidence, bool]]:
        """Positions in `times`, the evidence then, and whether its rows are those times in place of trials."""
        if not callable(self.evidence):
            yield on, Evidence.of(model.variables, self.evidence), False
            return
        step = max(1, _UNITS_READ_AT_ONCE // model.variables.units)
        for at in (on[first : first + step] for first in range(0, len(on), step)):
            shown: list[Any] = [self.evidence(time - self.start) for time in times[at].tolist()]
            try:
                together = Evidence.of(model.variables, [{} if given is None else given for given in shown])
            except CortexBPError:  # They are batches, or one is wrong and should be named by its time.
                for position, given in zip(at, shown, strict=True):
                    with located(f"at {times[position]:g} s"):
                        evidence = Evidence.of(model.variables, given)
                    yield np.array([position]), evidence, False
            else:
                yield at, together, True


class Prior(Stimulus):
    """Attention: while it is on, roots of a Bayesian network have these priors in place of their own.

    At strength s the prior is  s new + (1 - s) old. It enters as the likelihood new / old.
    """

    def _likelihoods(self, model: FactorGraph, given: Evidence) -> tuple[Floats, Floats]:
        variables, ratios = model.variables, given.likelihoods.copy()
        if not isinstance(model, BayesNet):
            raise CortexBPError("only a Bayesian network has priors to replace; use a Stimulus")
        named = per_segment(np.logical_or, ratios != 1, variables.offsets)
        for index in np.flatnonzero(named.any(axis=0)):
            name, trials, span = variables.names[index], named[:, index], variables.span(index)
            if model.parents(name):
                raise CortexBPError(f"{name!r} has parents, so it has no prior to replace; use a Stimulus")
            new, old = ratios[trials, span], model.cpt(name)
            if (np.abs(new.sum(axis=1) - 1) > 0.0101).any() or new[:, old == 0].any():
                raise CortexBPError(f"a prior for {name!r} must sum to 1, and be 0 wherever the model's own is")
            ratios[trials, span] = new / new.sum(axis=1, keepdims=True) / np.where(old > 0, old, 1)
        return ratios, np.ones_like(ratios)


@dataclass(frozen=True, init=False)
class Protocol:
    """Stimuli and priors on one clock. Where they overlap, their likelihoods multiply.

    Ramps and functions are sampled every `resolution` seconds.
    """

    stimuli: tuple[Stimulus, ...]
    resolution: float

    def __init__(self, *stimuli: Stimulus, resolution: float = 0.001) -> None:
        for stimulus in stimuli:
            if not isinstance(stimulus, Stimulus):
                raise CortexBPError(f"a Protocol takes Stimulus and Prior objects, not {stimulus!r:.80}")
        object.__setattr__(self, "stimuli", stimuli)
        object.__setattr__(self, "resolution", checks.number("resolution", resolution, least=1e-8))

    def timeline(self, model: FactorGraph, until: float = math.inf) -> Timeline:
        changes = [stimulus.change_times(until, self.resolution) for stimulus in self.stimuli]
        times = np.sort(np.concatenate([[0.0], *changes]))
        times = times[times < until]
        times = times[np.diff(times, prepend=-1) > INSTANT]
        samples: list[Sample] = []
        batches: dict[int, Evidence] = {}  # One of each length: each is as wide as the whole model.
        for sample in (sample for stimulus in self.stimuli for sample in stimulus.sampled(model, times)):
            samples.append(sample._replace(batch=None))
            if sample.batch is not None:
                batches.setdefault(len(sample.batch), sample.batch)
        if len(batches) > 1:
            raise CortexBPError(f"every batch in a protocol needs the same number of trials, not {sorted(batches)}")
        like = batches.popitem()[1] if batches else Evidence.of(model.variables, None)
        units = np.unique(np.concatenate([np.arange(0), *(sample.units for sample in samples)]))
        _require_room(len(times), len(like), len(units))
        values = np.ones((len(times), len(like), len(units)))
        for at, _, its_units, likelihoods in samples:
            values[np.ix_(at, np.arange(len(like)), np.searchsorted(units, its_units))] *= likelihoods
        first = np.ones_like(like.likelihoods)
        first[:, units] = values[0]
        return Timeline(replace(like, likelihoods=first), times[1:], units, values[1:])


def _require_room(times: int, trials: int, units: int) -> None:
    purpose = f"a protocol of {times:,} steps and {trials:,} trials"
    memory.require(24.0 * times * trials * units, purpose, "Use a coarser resolution or fewer trials")


def protocol_of(given: object) -> Protocol | None:
    """A stimulus, or a list of them, as a protocol; None for evidence that does not change."""
    if isinstance(given, Stimulus | Frames):
        return Protocol(given if isinstance(given, Stimulus) else Stimulus(given))
    if isinstance(given, list | tuple) and given and isinstance(given[0], Stimulus):
        return Protocol(*given)
    return given if isinstance(given, Protocol) else None


def timeline_of(model: FactorGraph, given: Any, until: float | None) -> Timeline:
    """Any evidence that `simulate` takes, as far as `until` seconds."""
    if isinstance(given, Timeline):
        Evidence.of(model.variables, given.first)  # Refuses another model's.
        return given
    if protocol := protocol_of(given):
        return protocol.timeline(model, math.inf if until is None else until)
    return Timeline.constant(Evidence.of(model.variables, given))
