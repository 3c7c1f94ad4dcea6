"""The NetCDF file of a run: labelled results at the root, and what `load` needs in one group."""

import io
import json
import zlib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from cortexbp._util import memory
from cortexbp._util.files import PathLike, check_writable, real_path, replacing
from cortexbp._util.interrupts import deferred_interrupt
from cortexbp._util.lazy import xr
from cortexbp.errors import CortexBPError
from cortexbp.io.runfile.labelled import labelled, versions
from cortexbp.io.runfile.migrations import from_format_1
from cortexbp.io.runfile.saved import Saved
from cortexbp.io.runfile.schema import FORMAT, TRACES, describe, outcome_of
from cortexbp.io.runfile.values import Encoder, decode
from cortexbp.model.factors import located
from cortexbp.run.outcome import Outcome

_FORMAT_KEY, _GROUP, _DESCRIPTION = "cortexbp_format", "cortexbp", "description"
_HDF5_MAGIC = b"\x89HDF\r\n\x1a\n"
_SUFFIXES = (".nc", ".nc4", ".cdf", ".netcdf", ".h5", ".hdf5")


def check_name(path: PathLike) -> None:
    """Refuse a file name that `write` would refuse, so that callers can do so before long work."""
    if Path(path).suffix.lower() not in _SUFFIXES:
        raise CortexBPError(
            f"cannot write {path}: a run is saved as NetCDF, so the name must end in .nc "
            "(cb.write_results writes tables, and cb.write_nwb writes NWB)"
        )


def write(outcome: Outcome, summary: str, path: PathLike) -> None:
    """Write a run, with all that decided it. A failure leaves an existing file as it was."""
    check_name(path)
    check_writable(path)
    encoder, root = Encoder(), labelled(outcome, summary).assign_attrs({_FORMAT_KEY: FORMAT})
    description = json.dumps(encoder.encode(describe(outcome, versions(outcome))), separators=(",", ":"))
    arrays = {_DESCRIPTION: np.frombuffer(description.encode(), np.uint8), **encoder.pools()}
    checksum = _checksum(arrays | {name: root[name].values for name in TRACES if name in root})
    group = xr.Dataset({name: (f"{name}_index", array) for name, array in arrays.items()}, attrs={"crc32": checksum})
    memory.require(2.0 * (root.nbytes + group.nbytes), "saving this run", "Record less, or save fewer trials")
    # HDF5 can crash the process when a write fails, and loses a Ctrl-C that comes while it calls back into Python.
    with deferred_interrupt():
        contents = io.BytesIO()
        root.to_netcdf(contents, engine="h5netcdf")
        group.to_netcdf(contents, mode="a", group=_GROUP, engine="h5netcdf")
    with replacing(path) as temporary:
        temporary.write_bytes(contents.getvalue())  # A view, held by a traceback, crashes Python 3.12 at exit.


def _checksum(arrays: Mapping[str, NDArray[Any]]) -> int:
    checksum = 0
    for name in sorted(arrays):
        checksum = zlib.crc32(np.ascontiguousarray(arrays[name]).data, checksum)
    return checksum


def read(path: PathLike) -> Saved:
    """The outcome in a file of any format so far."""
    try:
        with real_path(path).open("rb") as file:
            start = file.read(len(_HDF5_MAGIC))
    except OSError as error:
        raise CortexBPError(f"cannot read {path}: {error.strerror or error}") from None
    with located(str(path)):
        if start != _HDF5_MAGIC:
            raise CortexBPError(
                "this is not a run that cortexbp saved (cb.read reads models)" if start else "the file is empty"
            )
        try:
            version, arrays = _contents(real_path(path))
            description = json.loads(arrays[_DESCRIPTION].tobytes())
            return outcome_of((from_format_1 if version == 1 else decode)(description, arrays), arrays)
        except (OSError, RuntimeError, LookupError, ValueError, TypeError, AttributeError) as error:
            raise CortexBPError(f"the file is damaged or cut short ({error})") from error


def _contents(path: Path) -> tuple[int, dict[str, NDArray[Any]]]:
    """The format and the arrays. No strings are read: HDF5 has no checksum for those, and damage can hang it."""
    import h5py

    with h5py.File(path, "r") as file:
        if _FORMAT_KEY not in file.attrs:
            raise CortexBPError("this is not a run that cortexbp saved; xarray may open it")
        if (version := int(np.ravel(file.attrs[_FORMAT_KEY])[0])) > FORMAT:
            raise CortexBPError(
                f"the file has format {version}, which is newer than the format {FORMAT} that this version reads; "
                "upgrade cortexbp"
            )
        if _GROUP not in file:
            raise CortexBPError(f"the group {_GROUP!r}, which holds the model, is missing; xarray may open the rest")
        group = file[_GROUP]
        stored = {name: group[name] for name in group if not name.endswith("_index")}
        stored |= {name: file[name] for name in TRACES if name in file}
        memory.require(2.0 * sum(one.nbytes for one in stored.values()), "loading this run", "Open it with xarray")
        arrays = {name: one[()] for name, one in stored.items()}
        if _checksum(arrays) != np.ravel(group.attrs["crc32"])[0]:
            raise ValueError("its contents do not match their checksum")
    return version, arrays
