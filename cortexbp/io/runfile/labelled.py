"""The part of a file that people read: results with labels, and the settings in words."""

import platform
from importlib import metadata
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from cortexbp._util import memory
from cortexbp._util.arrays import padded
from cortexbp.io.runfile.contents import PER_TRIAL
from cortexbp.io.runfile.stored import DYNAMICS
from cortexbp.model import Variables
from cortexbp.results import Run
from cortexbp.version import __version__

if TYPE_CHECKING:
    import xarray as xr

_TRACE_NAMES = {"beliefs": "belief_traces", "messages": "message_traces", "residual": "residual_trace"}
_IF_ONLY_SOME = {name: f"recorded_{name}" for name in ("variable", "state", "state_name")}


def settings(run: Run) -> dict[str, str]:
    """How a run was made, in words. A loaded run keeps the versions that made it."""
    experiment, circuit = run.experiment, run.circuit
    given = {
        "model": run.model.name,
        "status": run.status,
        "summary": run.summary,
        "clusters": circuit.clusters,
        "budget": circuit.budget,
        "perturbations": "; ".join(
            f"{one} from {one.start:g} s{f' to {one.stop:g} s' if one.stop else ''}" for one in circuit.perturbations
        ),
        **{
            name: getattr(experiment, name)
            for name in (*DYNAMICS, "mode", "code", "max_sweeps", "tol", "duration", "seed")
        },
        **{f"{name}_version": version for name, version in versions(run).items()},
    }
    return {name: storable(str(value)) for name, value in given.items() if value is not None and value != ""}


def versions(run: Run) -> dict[str, str]:
    libraries = ["numpy", "scipy", "numba", *["brian2"] * (run.experiment.neurons is not None)]
    return getattr(run, "versions", None) or {
        "cortexbp": __version__,
        "python": platform.python_version(),
        **{name: metadata.version(name) for name in libraries},
    }


def storable(text: str) -> str:
    """HDF5 strings hold no NUL and no lone surrogate."""
    return text.replace("\0", r"\0").encode(errors="backslashreplace").decode()


def labelled(run: Run) -> "xr.Dataset":
    import xarray as xr

    variables, evidence = run.model.variables, run.evidence
    width = int(variables.cardinalities.max())
    memory.require(24.0 * len(evidence) * len(variables) * width, "saving these beliefs", "Save fewer trials")
    values = padded(run.beliefs.flat, variables.offsets)
    values[run.impossible] = np.nan  # NetCDF's missing value.
    data: dict[str, Any] = {"beliefs": (("trial", "variable", "state"), values)}
    for name in PER_TRIAL:
        if (column := np.array(run.statuses) if name == "status" else run.per_trial(name)) is not None:
            if column.dtype.kind == "f":
                column = np.where(run.impossible, np.nan, column)
            dims = ("trial", "variable")[: column.ndim]
            data["end_time" if name == "time" else name] = (
                dims,
                column[:, : len(variables)] if column.ndim > 1 else column,
            )
    dataset = xr.Dataset(data, _names(variables, width))
    if not evidence.batch:
        dataset = dataset.isel(trial=0)
    if (traces := run.traces) is not None:
        traces = traces.drop_vars(["trial", "impossible"], errors="ignore")
        names = {**_TRACE_NAMES, "updates": "updates_sent"}
        if "beliefs" in traces and tuple(traces["variable"].values.tolist()) == variables.names:
            traces = traces.drop_vars(list(_IF_ONLY_SOME), errors="ignore")
        else:
            names |= _IF_ONLY_SOME
        dataset = dataset.merge(traces.rename({old: new for old, new in names.items() if old in traces.variables}))
    if evidence.batch:
        dataset = dataset.assign_coords(
            trial=_trials(evidence.ids or range(len(evidence))), impossible=("trial", run.impossible)
        )
    for key, variable in list(dataset.variables.items()):
        if variable.dtype.kind in "UO" and storable(text := "".join(variable.values.ravel().tolist())) != text:
            dataset[key] = (variable.dims, np.vectorize(storable)(variable.values))
    return dataset.assign_attrs(settings(run))


def _names(variables: Variables, width: int) -> dict[str, Any]:
    """As in `run.traces`: states index by name where all variables have the same ones, and otherwise by position."""
    sizes = variables.cardinalities
    if variables.is_numbered:
        _, firsts, kinds = np.unique(sizes, return_index=True, return_inverse=True)
        distinct = [variables.states(index) for index in firsts]
    else:
        numbers: dict[tuple[str, ...], int] = {}
        kinds = np.array([numbers.setdefault(states, len(numbers)) for states in variables.values()])
        distinct = list(numbers)
    table = np.array([states + ("",) * (width - len(states)) for states in distinct], dtype=object)
    names = np.array(variables.names, dtype=object)
    if len(distinct) == 1:
        return {"variable": names, "state": table[0]}
    return {"variable": names, "state": np.arange(width), "state_name": (("variable", "state"), table[kinds])}


def _trials(ids: Any) -> NDArray[Any]:
    """Whole numbers stay so, and any other labels become text."""
    whole = all(isinstance(one, int | np.integer) and abs(int(one)) < 2**63 for one in ids)
    return np.array(ids, dtype=np.int64) if whole else np.array(list(map(str, ids)), dtype=object)
