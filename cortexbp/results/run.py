"""What happened: the result that every back end returns."""

from collections import Counter
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from cortexbp._util import checks
from cortexbp._util.arrays import Bools, Floats
from cortexbp._util.files import PathLike
from cortexbp.circuit import Circuit
from cortexbp.errors import CortexBPError
from cortexbp.model import Beliefs, Evidence, FactorGraph
from cortexbp.run.experiment import Experiment
from cortexbp.run.recording import PEAK_RATE, Recording
from cortexbp.run.status import CONVERGED, IMPOSSIBLE, OSCILLATING, UNSETTLED

if TYPE_CHECKING:
    import pandas as pd
    import xarray as xr


class Run:
    """Settled rates and how they came about.

    In a batch, the numbers have one entry for each trial. Back ends subclass this, and compute on demand
    what they have beyond the beliefs: they give `per_trial`, and `recording` if they made one.
    """

    versions: dict[str, str] | None = None  # Of the libraries that made a loaded run.

    def __init__(self, experiment: Experiment, beliefs: Beliefs, interrupted: bool = False) -> None:
        self.experiment, self.beliefs, self.interrupted = experiment, beliefs, interrupted

    def per_trial(self, name: str) -> NDArray[Any] | None:
        """The array (trials, ...) behind one of the properties below, or None where it does not apply.

        The names: status, sweeps, updates, time, residual, period, log_evidence, assignment (positions).
        """
        raise NotImplementedError

    @cached_property
    def recording(self) -> Recording | None:
        return None

    def presented(self, name: str) -> Any:
        values = self.per_trial(name)
        return values if values is None or self.evidence.batch else values[0].item()

    @property
    def circuit(self) -> Circuit:
        return self.experiment.circuit

    @property
    def model(self) -> FactorGraph:
        return self.circuit.model

    @property
    def mode(self) -> str:
        return self.experiment.mode

    @property
    def seed(self) -> int:
        return self.experiment.seed

    @property
    def evidence(self) -> Evidence:
        """The evidence in force at the end."""
        return self.beliefs.evidence

    @property
    def impossible(self) -> Bools:
        """(trials,): the trials of a batch whose evidence proved impossible."""
        return self.beliefs.impossible

    @property
    def approximate(self) -> str:
        """Why the beliefs need not be the true posterior even when settled; "" if there is no reason."""
        from cortexbp.circuit.clusters import loop_count

        return "the circuit has loops" * bool(loop_count(self.circuit.wiring))

    @cached_property
    def statuses(self) -> tuple[str, ...]:
        """Each trial's status, or "impossible"."""
        return tuple(np.where(self.impossible, IMPOSSIBLE, np.asarray(self.per_trial("status"))).tolist())

    @property
    def status(self) -> str:
        """ "converged", "oscillating" or "unsettled". A batch has converged if every possible trial has."""
        return next((s for s in (OSCILLATING, UNSETTLED, CONVERGED) if s in self.statuses), IMPOSSIBLE)

    @property
    def sweeps(self) -> Any:
        """Sweeps begun. A sweep is as many updates as the circuit has messages."""
        return self.presented("sweeps")

    @property
    def updates(self) -> Any:
        return self.presented("updates")

    @property
    def time(self) -> Any:
        """Seconds simulated."""
        return self.presented("time")

    @property
    def residual(self) -> Any:
        """The largest relative change that an undamped update would still make."""
        return self.presented("residual")

    @property
    def period(self) -> Any:
        """The period of an oscillation in seconds, or 0."""
        return self.presented("period")

    @property
    def log_evidence(self) -> Any:
        """The Bethe estimate of ln P(evidence), or of ln Z. None in max mode and in a perturbed circuit."""
        return self.presented("log_evidence")

    @property
    def assignment(self) -> Any:
        """In max mode, a joint state {variable: state} decoded from the messages: the MAP on a tree."""
        states = self.per_trial("assignment")
        return None if states is None else self.beliefs.named(states)

    @property
    def modes(self) -> Any:
        """Each belief's most probable state (MPM)."""
        return self.beliefs.modes()

    def recorded(self) -> Recording:
        """The recording, for callers that need one."""
        if self.recording is None:
            raise CortexBPError('this run recorded nothing; call simulate(..., record="beliefs")')
        return self.recording

    @cached_property
    def traces(self) -> "xr.Dataset | None":
        """The recording as labelled arrays of probabilities, or None if nothing was recorded."""
        return None if self.recording is None else self.recording.to_xarray(self.evidence, self.impossible)

    def trace(self, name: str | int) -> "xr.DataArray":
        """One recorded population over time: ([trial,] time, state), with its states by name."""
        import xarray as xr

        recording, population = self.recorded(), self.circuit.populations[str(name)]
        if population.number not in recording.populations:
            raise CortexBPError(f"{population.name} was not recorded; name it in record=")
        at = int(np.argmax(recording.populations == population.number))
        values = recording.values[..., recording.offsets[at] : recording.offsets[at + 1]].copy()
        trials = self.evidence.index()
        coords = {
            "trial": trials,
            "time": ("time", recording.times, {"units": "s"}),
            "state": list(population.states),
        }
        trace = xr.DataArray(values, coords, ("trial", "time", "state"), name=population.name)
        return trace if self.evidence.batch else trace.isel(trial=0, drop=True)

    def rates(self, name: str | int | None = None, peak: float = PEAK_RATE) -> "xr.DataArray":
        """The recorded beliefs, or one population, in Hz: `peak` at probability 1."""
        self.recorded()
        if name is not None:
            trace = self.trace(name)
        elif self.traces is not None and "beliefs" in self.traces:
            trace = self.traces["beliefs"]
        else:
            raise CortexBPError("no belief was recorded; name a population")
        return (trace * checks.number("peak", peak, above=0)).assign_attrs(units="Hz")

    def log_rates(self) -> Floats:
        """(trials, units): ln of every population's final rates, numbered as in `Wiring`."""
        raise CortexBPError(f"a {type(self).__name__} does not keep its messages")

    @cached_property
    def _final_rates(self) -> Floats:
        rates = np.exp(self.log_rates())
        return rates if self.evidence.batch else rates[0]

    def population(self, name: str) -> Floats:
        """The final rates of any population, such as a message: ([trials,] units)."""
        number, offsets = self.circuit.populations[name].number, self.circuit.wiring.offsets
        return self._final_rates[..., offsets[number] : offsets[number + 1]].copy()

    @cached_property
    def messages(self) -> dict[str, Floats]:
        """The final rates of every message and cavity, by name."""
        names = self.circuit.naming.populations(np.arange(2 * self.circuit.wiring.edges))
        rates, offsets = self._final_rates.copy(), self.circuit.wiring.offsets.tolist()
        return {name: rates[..., start:stop] for name, start, stop in zip(names, offsets, offsets[1:], strict=False)}

    def factor_belief(self, key: Any) -> Floats:
        """The joint belief of a factor's variables: ([trials,] *states). `key` is as for `factor_index`."""
        raise CortexBPError(f"a {type(self).__name__} does not keep its factors' beliefs")

    def sends(self, trial: int = 0) -> "pd.DataFrame":
        """Which message was sent when."""
        raise CortexBPError("sends were not recorded; call simulate(..., record=cb.Record(sends=True)) with rate units")

    def resume(self, evidence: Any = None, *, duration: float | None = None, max_sweeps: int | None = None) -> "Run":
        """Go on for `duration` more seconds, or `max_sweeps` more sweeps. The result covers the whole run."""
        raise CortexBPError(f"a {type(self).__name__} cannot be resumed; simulate it again for longer, with its seed")

    def to_frame(self) -> "pd.DataFrame":
        """A row for each trial: status, sweeps, log evidence and every belief."""
        from cortexbp.io.formats.results import results_frame

        columns = {name: self.per_trial(name) for name in ("sweeps", "updates", "log_evidence")}
        present = {name: values for name, values in columns.items() if values is not None}
        return results_frame(self.beliefs, status=self.statuses, **present)

    def save(self, path: PathLike) -> None:
        """Write a NetCDF file that `cb.load` and plain xarray open."""
        from cortexbp.io.runfile import save

        save(self, path)

    @property
    def summary(self) -> str:
        """Such as "converged after 12 sweeps"."""
        if self.evidence.batch:
            text = ", ".join(f"{count:,} {status}" for status, count in Counter(self.statuses).items())
        elif self.sweeps is None:
            text = f"{self.status} after {self.time:g} s"
        else:
            text = f"{self.status} after {self.sweeps:,} sweep{'s' * (self.sweeps != 1)}"
        return f"interrupted; {text}" if self.interrupted else text

    def __repr__(self) -> str:
        return self.beliefs.as_text(f"Run, {self.summary}")

    def _repr_html_(self) -> str:
        return self.beliefs.as_html(f"Run, {self.summary}")


class Interrupted(KeyboardInterrupt):
    """Ctrl-C stopped a run. It still ends a script, and `run` holds what was done by then."""

    def __init__(self, run: Run) -> None:
        super().__init__("the partial run is this exception's .run; in a notebook, sys.last_value.run")
        self.run = run

    def __reduce__(self) -> tuple[Any, ...]:
        return Interrupted, (self.run,)
