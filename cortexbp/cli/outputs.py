"""The files that a command writes, checked before any work is done."""

import os
from collections.abc import Iterable
from pathlib import Path

from cortexbp._util.files import check_writable, real_path
from cortexbp.errors import CortexBPError
from cortexbp.io.formats.source import plain_path

INTERRUPTED = 130  # The exit status once Ctrl-C has been answered with a partial result.


def check_targets(targets: Iterable[Path | None], sources: Iterable[str | Path | None]) -> None:
    """Refuse a path that cannot be written, or that would replace an input or another output."""
    inputs = [path for one in sources if one is not None and os.path.isfile(path := real_path(one))]
    taken = set()
    for target in filter(None, targets):
        check_writable(target)
        if (real := real_path(target)).exists() and any(map(real.samefile, inputs)):
            raise CortexBPError(f"cannot write {target}: it is an input of this command")
        if real in taken:
            raise CortexBPError(f"cannot write {target}: it is named twice")
        taken.add(real)


def check_result_format(path: Path, mode: str, *, runs: bool, log_evidence: bool) -> None:
    """`runs` allows NetCDF, and `log_evidence` says whether the result will have one."""
    suffix = plain_path(path).suffix.lower()
    if not (runs and is_netcdf(path)) and suffix not in (".csv", ".tsv", ".mar", ".pr", ".map"):
        raise CortexBPError(f"cannot write {path}: the name must end in {'.nc, ' * runs}.csv, .tsv, .MAR, .PR or .MAP")
    if suffix == (".mar" if mode == "max" else ".map"):
        raise CortexBPError(f"cannot write {path}: a .MAP file needs --max, and a .MAR file needs sum mode")
    if suffix == ".pr" and not log_evidence:
        raise CortexBPError(f"cannot write {path}: only rate units in sum mode estimate the log evidence")


def split_stdout(targets: list[Path] | None, as_json: bool) -> tuple[list[Path], bool]:
    """The files among the --out options, and whether one of those asks for CSV on standard output."""
    files = [target for target in targets or () if target.as_posix() not in ("-", "/dev/stdout")]
    if (as_csv := len(files) < len(targets or ())) and as_json:
        raise CortexBPError("--json and --out - both want standard output; give one of them")
    return files, as_csv


def is_netcdf(path: Path) -> bool:
    return path.suffix.lower() == ".nc"


def check_figure_format(path: Path | None) -> None:
    if path is not None:
        from cortexbp.plot.style import check_format

        check_format(path)
