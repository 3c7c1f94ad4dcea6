"""The Bethe free energy along a run."""

from typing import TYPE_CHECKING

import numpy as np

from cortexbp._util.arrays import log, ranges
from cortexbp.analysis.common import frame_coordinates, require_run
from cortexbp.circuit import bethe
from cortexbp.errors import CortexBPError
from cortexbp.results import Run

if TYPE_CHECKING:
    import xarray as xr

_NUMBERS_AT_ONCE = 2**21


def free_energy(run: Run) -> "xr.DataArray":
    """The model's Bethe free energy at each recorded frame, in nats: ([trial,] time). It needs `record="all"`.

    At a fixed point it is minus `run.log_evidence`. Before that the factors' and variables' beliefs disagree, and it
    need not fall. It is infinite in an impossible trial, and while a belief holds a state that the evidence excludes.
    """
    import xarray as xr

    require_run(run, "free_energy")
    if run.mode != "sum" or run.experiment.rule is not None:
        raise CortexBPError("the Bethe free energy is that of belief propagation in sum mode")
    wiring, timeline, recording = run.circuit.wiring, run.experiment.timeline, run.recording
    needed = np.arange(wiring.edges, 2 * wiring.edges + wiring.nodes)
    if recording is None or not np.isin(needed, recording.populations).all():
        raise CortexBPError('the free energy needs every cavity and belief; call simulate(..., record="all")')
    places = np.argsort(recording.populations)[-len(needed) :]
    columns = ranges(recording.offsets[places], np.diff(recording.offsets)[places])
    (trials, frames, width), split = recording.values.shape, wiring.message_units
    energies, step = np.empty((trials, frames)), max(1, _NUMBERS_AT_ONCE // (trials * width))
    for start in range(0, frames, step):
        part = slice(start, start + step)
        rates = recording.values[:, part].take(columns, axis=-1).reshape(-1, len(columns))
        likelihoods = np.stack([timeline.at(time).likelihoods for time in recording.times[part]], axis=1)
        found = bethe.free_energy(wiring, log(rates[:, :split]), rates[:, split:], likelihoods.reshape(len(rates), -1))
        energies[:, part] = found.reshape(trials, -1)
    energies[run.impossible] = np.inf
    array = xr.DataArray(energies, frame_coordinates(run), ("trial", "time"), "free_energy", {"units": "nats"})
    return array if run.evidence.batch else array.isel(trial=0, drop=True)
