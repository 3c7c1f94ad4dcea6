"""The options of a run, as users give them, checked and made into an `Experiment`."""

import secrets
from collections.abc import Iterable
from typing import Any

import numpy as np

from cortexbp._util import checks
from cortexbp._util.arrays import Floats
from cortexbp.circuit import Circuit, Perturbation
from cortexbp.circuit.selection import Selection
from cortexbp.errors import CortexBPError
from cortexbp.model.factors import as_floats
from cortexbp.results import Run
from cortexbp.run.experiment import DEFAULT_TOL, Experiment
from cortexbp.run.protocol import protocol_of, timeline_of
from cortexbp.run.recording import Record


def experiment_of(
    circuit: Circuit,
    evidence: Any,
    *,
    mode: str,
    perturb: Perturbation | Iterable[Perturbation] | None,
    duration: float | None,
    record: Record | Selection,
    seed: int | None,
    code: str = "probability",
    max_sweeps: int | None = None,
    tol: float = DEFAULT_TOL,
    initial: Any = None,
    **as_given: Any,
) -> Experiment:
    """The arguments are those of `simulate`. `as_given` are the fields that the caller has checked itself."""
    if not isinstance(circuit, Circuit):
        raise CortexBPError(f"a run takes a circuit, as cb.wire(model) returns, not {circuit!r:.80}")
    circuit = circuit.for_mode(checks.one_of("mode", mode, ("sum", "max")))
    duration = None if duration is None else checks.number("duration", duration, above=0)
    timeline = timeline_of(circuit.model, evidence, duration)
    return Experiment(
        circuit if perturb is None else circuit.perturbed(perturb),
        timeline,
        seed=secrets.randbits(32) if seed is None else checks.whole_number("seed", seed),
        mode=mode,
        code=checks.one_of("code", code, ("probability", "log")),
        max_sweeps=None if max_sweeps is None else checks.whole_number("max_sweeps", max_sweeps),
        tol=checks.number("tol", tol, least=0, below=1),
        duration=duration,
        record=_record(record),
        initial=_initial(circuit, initial, len(timeline.first)),
        protocol=protocol_of(evidence),
        **as_given,
    )


def _record(record: Record | Selection) -> Record | None:
    if isinstance(record, bool):
        return Record() if record else None
    return record if record is None or isinstance(record, Record) else Record(record)


def _initial(circuit: Circuit, initial: Any, trials: int) -> Floats | str | None:
    if initial is None or isinstance(initial, str):
        return initial if initial is None else checks.one_of("initial", initial, ("random",))
    units = circuit.wiring.message_units
    if isinstance(initial, Run):
        if not np.array_equal(initial.circuit.wiring.edge_offsets, circuit.wiring.edge_offsets):
            raise CortexBPError("the initial run was made on a circuit with other messages")
        initial = np.exp(initial.log_rates()[:, :units])
    rates = np.atleast_2d(as_floats(initial, "initial messages"))
    if rates.shape not in ((1, units), (trials, units)) or not (np.isfinite(rates) & (rates >= 0)).all():
        raise CortexBPError(f"initial messages need shape ([{trials} trials,] {units}), finite and not negative")
    return rates
