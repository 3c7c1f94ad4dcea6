"""A run that came from a file, and how to simulate any run again."""

from collections.abc import Mapping
from dataclasses import dataclass, fields
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from cortexbp._util.arrays import Floats
from cortexbp.circuit import Circuit, Perturbation
from cortexbp.circuit.effects import Effects
from cortexbp.circuit.naming import Naming
from cortexbp.errors import CortexBPError, unknown_name
from cortexbp.model import Beliefs
from cortexbp.results import Run
from cortexbp.run.experiment import Experiment
from cortexbp.run.recording import Recording
from cortexbp.simulation import simulate

if TYPE_CHECKING:
    import pandas as pd

DYNAMICS = ("schedule", "neurons", "rule")


@dataclass(frozen=True, repr=False)
class StandIn(Perturbation):
    """Takes the place of a user's own rule, perturbation or function, of which a file holds only the name and repr."""

    stands_for: str
    text: str

    def apply(self, effects: Effects, naming: Naming, rng: np.random.Generator) -> None:
        raise self.missing("circuit")

    def missing(self, argument: str) -> CortexBPError:
        return CortexBPError(
            f"this run used {self.text}, whose code a file does not hold; give it with cb.rerun(run, {argument}=...)"
        )

    def __repr__(self) -> str:
        return self.text


class StoredRun(Run):
    """What was saved is read back. What was not, such as the state of a schedule, is simulated again on demand."""

    def __init__(
        self,
        experiment: Experiment,
        beliefs: Beliefs,
        recording: Recording | None,
        results: Mapping[str, Any],
    ) -> None:
        super().__init__(experiment, beliefs, results["interrupted"])
        self._recording, self._results = recording, results
        self.spikes, self.readouts = results["spikes"], results["readouts"]

    def per_trial(self, name: str) -> NDArray[Any] | None:
        values: NDArray[Any] | None = self._results["per_trial"].get(name)
        return values

    @cached_property
    def recording(self) -> Recording | None:
        return self._recording

    def log_rates(self) -> Floats:
        rates: Floats | None = self._results["log_rates"]
        if rates is None:
            raise CortexBPError("the run that was saved did not keep its messages")
        return rates

    @property
    def state(self) -> dict[str, Floats]:
        """A rule's arrays at the end."""
        return self._of_rule("state")

    @property
    def history(self) -> dict[str, Floats]:
        """A rule's arrays at each of `traces.time`."""
        return self._of_rule("history")

    def _of_rule(self, name: str) -> dict[str, Floats]:
        if (arrays := self._results[name]) is None:
            raise CortexBPError(f"the run that was saved has no {name} of a rule")
        return {key: self.beliefs.presented(values.copy()) for key, values in arrays.items()}

    @cached_property
    def _again(self) -> Run:
        again = None if self.interrupted else rerun(self)
        if again is None or not np.allclose(again.beliefs.flat, self.beliefs.flat, rtol=0, atol=1e-9):
            raise CortexBPError(
                "this needs the saved run to be simulated again, and that does not end where it did: it was "
                "interrupted, or made by another version. Start from its messages with cb.simulate(..., initial=run)"
            )
        return again

    def factor_belief(self, key: Any) -> Floats:
        return self._again.factor_belief(key)

    def resume(self, evidence: Any = None, *, duration: float | None = None, max_sweeps: int | None = None) -> Run:
        evidence = self.experiment.protocol if evidence is None else evidence
        if isinstance(evidence, StandIn):
            raise CortexBPError("a file does not hold a protocol's functions; give it again to resume")
        return self._again.resume(evidence, duration=duration, max_sweeps=max_sweeps)

    def sends(self, trial: int = 0) -> "pd.DataFrame":
        return self._again.sends(trial)


def rerun(run: Run, **changes: Any) -> Run:
    """Simulate a run's experiment again, with its seed. `changes` replace any arguments of `simulate`."""
    if not isinstance(run, Run):
        raise CortexBPError(f"rerun takes a run, not {run!r:.80}")
    arguments = {field.name: getattr(run.experiment, field.name) for field in fields(Experiment)}
    protocol, timeline = arguments.pop("protocol"), arguments.pop("timeline")
    # The timeline is what the run saw, even if a protocol's functions are random or lost, but it ends with the run.
    longer = "duration" in changes and "evidence" not in changes and protocol is not None
    if longer and isinstance(protocol, StandIn):
        raise protocol.missing("evidence")
    arguments |= {"evidence": protocol if longer else timeline, "perturb": None}
    for name in changes.keys() - arguments.keys():
        raise unknown_name("argument", name, arguments, owner="simulate")
    if any(changes.get(name) is not None for name in DYNAMICS):
        arguments |= dict.fromkeys(DYNAMICS)
    arguments |= changes
    circuit = arguments["circuit"]
    if isinstance(circuit, Circuit) and "evidence" not in changes and circuit.model.variables != run.model.variables:
        raise CortexBPError("this circuit has other variables or states than the run's, so give its evidence= too")
    for name in DYNAMICS:
        if isinstance(arguments[name], StandIn):
            raise arguments[name].missing(name)
    return simulate(**arguments)
