"""What a file holds of a run, and how the run is built from it again."""

from collections.abc import Mapping
from dataclasses import fields, replace
from typing import Any

import numpy as np

from cortexbp._util.arrays import Floats
from cortexbp.circuit import Circuit, Perturbation
from cortexbp.engines.spiking import SpikingRun
from cortexbp.errors import CortexBPError
from cortexbp.io.runfile.circuits import describe_circuit, rebuild_circuit
from cortexbp.io.runfile.packing import Foreign, Packer, Unpacker
from cortexbp.io.runfile.stored import StandIn, StoredRun
from cortexbp.model import Beliefs, Evidence
from cortexbp.results import Run
from cortexbp.run.experiment import Experiment
from cortexbp.run.recording import Recording, is_belief
from cortexbp.run.timeline import Timeline

PER_TRIAL = ("status", "sweeps", "updates", "time", "residual", "period", "log_evidence", "assignment")
_LONGEST_REPR = 2000
TRACES = ("belief_traces", "message_traces")
_SETTINGS = [field.name for field in fields(Experiment) if field.name not in ("circuit", "timeline", "progress")]


def describe(run: Run, packer: Packer) -> dict[str, Any]:
    """All of a run but its recorded rates, which the file keeps in labelled form."""
    experiment, circuit, recording = run.experiment, run.circuit, run.recording
    timeline, first = experiment.timeline, experiment.timeline.first
    try:
        log_rates = run.log_rates()
    except CortexBPError:
        log_rates = None
    sections = {
        "timeline": {
            "likelihoods": first.likelihoods,
            "batch": first.batch,
            "id_name": first.id_name,
            "times": timeline.times,
            "units": timeline.units,
            "values": timeline.values,
        },
        "results": {
            "beliefs": run.beliefs.flat,
            "impossible": run.impossible,
            "last_likelihoods": run.evidence.likelihoods if len(timeline.times) else None,
            "interrupted": run.interrupted,
            "per_trial": {name: run.per_trial(name) for name in PER_TRIAL},
            "log_rates": log_rates,
            **{name: getattr(run, name, None) for name in ("spikes", "readouts")},
            **{name: _of_rule(run, name) for name in ("state", "history")},
        },
        "recording": recording
        and {name: getattr(recording, name) for name in ("populations", "times", "updates", "residual")},
    }
    return {
        "circuit": describe_circuit(circuit, packer),
        "trial_ids": first.ids and [_packed_or_text(packer, one) for one in first.ids],
        "perturbations": [_option(packer, one) for one in circuit.perturbations],
        "settings": {name: _option(packer, getattr(experiment, name)) for name in _SETTINGS},
        "sections": {name: packer.pack(section) for name, section in sections.items()},
    }


def _of_rule(run: Run, name: str) -> dict[str, Floats] | None:
    """A rule's own arrays, each with a leading axis of trials."""
    try:
        arrays = getattr(run, name, None)
    except CortexBPError:
        return None
    return arrays and {key: np.asarray(its) if run.evidence.batch else its[None] for key, its in arrays.items()}


def _packed_or_text(packer: Packer, value: object) -> Any:
    try:
        return packer.pack(value)
    except Foreign:
        return str(value)


def _option(packer: Packer, option: Any) -> Any:
    try:
        return packer.pack(option)
    except Foreign:
        name = option.stands_for if isinstance(option, StandIn) else type(option).__name__
        window = {side: getattr(option, side) for side in ("start", "stop") if isinstance(option, Perturbation)}
        return {"stand_in": packer.pack({"stands_for": name, "text": repr(option)[:_LONGEST_REPR], **window})}


def rebuild(description: Mapping[str, Any], unpacker: Unpacker, traces: Mapping[str, Floats]) -> Run:
    def option(packed: Any) -> Any:
        foreign = isinstance(packed, dict) and "stand_in" in packed
        return StandIn(**unpacker.unpack(packed["stand_in"])) if foreign else unpacker.unpack(packed)

    sections = {name: unpacker.unpack(section) for name, section in description["sections"].items()}
    settings = {name: option(packed) for name, packed in description["settings"].items()}
    circuit = rebuild_circuit(description["circuit"], unpacker)
    circuit = circuit.perturbed([option(packed) for packed in description["perturbations"]])
    seen, results = sections["timeline"], sections["results"]
    ids = description["trial_ids"] and tuple(unpacker.unpack(description["trial_ids"]))
    first = Evidence(circuit.model.variables, seen["likelihoods"], seen["batch"], ids, seen["id_name"])
    experiment = Experiment(circuit, Timeline(first, seen["times"], seen["units"], seen["values"]), **settings)
    recording = sections["recording"] and _recording(circuit, len(first), sections["recording"], traces)
    if results["spikes"] is not None and not isinstance(experiment.neurons, StandIn):
        run = SpikingRun(experiment, results["spikes"], results["interrupted"], results["readouts"])
        run.recording = recording
        return run
    last = first if results["last_likelihoods"] is None else replace(first, likelihoods=results["last_likelihoods"])
    return StoredRun(experiment, Beliefs(last, results["beliefs"], results["impossible"]), recording, results)


def _recording(circuit: Circuit, trials: int, stored: Mapping[str, Any], traces: Mapping[str, Floats]) -> Recording:
    """Take the padding out of the labelled traces."""
    wiring, frames = circuit.wiring, len(stored["times"])
    sizes, beliefs = (
        wiring.node_sizes[wiring.population_node[stored["populations"]]],
        is_belief(circuit, stored["populations"]),
    )
    parts = [np.empty((trials, frames, 0))]
    for name, its in zip(TRACES, (sizes[beliefs], sizes[~beliefs]), strict=True):
        if len(its):
            used = (np.arange(its.max()) < its[:, None]).ravel()
            parts.append(traces[name].reshape(trials, frames, -1).compress(used, axis=-1))
    return Recording(circuit, values=np.concatenate(parts, axis=-1), **stored)
