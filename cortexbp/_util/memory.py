"""How much memory one piece of work may take, and pausing the garbage collector."""

import gc
import os
import re
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path, PurePosixPath

from cortexbp._util import checks
from cortexbp.errors import CortexBPError, TooLarge

LIMIT_VARIABLE = "CORTEXBP_MEMORY_GB"
# Below this no machine is at risk, and asking the system would cost more than a small run.
_ALWAYS_FITS = 2**26


def limit() -> float:
    """Bytes: what the environment variable says, or else half of the memory that this process may use."""
    if setting := os.environ.get(LIMIT_VARIABLE):
        try:
            return checks.number(LIMIT_VARIABLE, float(setting), above=0) * 1e9
        except ValueError:
            raise CortexBPError(f"{LIMIT_VARIABLE} must be a number of gigabytes, not {setting!r}") from None
    import psutil

    return min([psutil.virtual_memory().total, *_cgroup_limits(), *_slurm_limits(), *_left_under_rlimits()]) / 2


@cache
def _cgroup_limits(root: Path = Path("/")) -> list[int]:
    """The limits of this process's Linux control groups and of those above them, which containers and Slurm set."""
    groups, limits = _text(root / "proc/self/cgroup"), []
    mounts = re.findall(r"^\S+ \S+ \S+ (\S+) (\S+) .* - (cgroup2?) ", _text(root / "proc/self/mountinfo"), re.M)
    for mounted_group, mount_point, version in mounts:
        controllers = "" if version == "cgroup2" else "[^:]*memory[^:]*"
        for group in map(PurePosixPath, re.findall(rf"^\d+:{controllers}:(.*)", groups, re.M)):
            # A container sees only the part of the tree that is mounted in it.
            inside = group.relative_to(mounted_group) if group.is_relative_to(mounted_group) else PurePosixPath()
            for level in (inside, *inside.parents):
                folder = root / mount_point.lstrip("/") / level
                limits += [_text(folder / name) for name in ("memory.max", "memory.high", "memory.limit_in_bytes")]
                limits += re.findall(r"hierarchical_memory_limit (\d+)", _text(folder / "memory.stat"))
    return [int(text) for text in limits if text.strip().isdecimal()]


def _text(path: Path) -> str:
    with suppress(OSError):
        return os.fsdecode(path.read_bytes())
    return ""


def _slurm_limits() -> list[int]:
    """What the Slurm job asked for, which some clusters enforce without control groups. Zero stands for all."""
    settings = (os.environ.get(f"SLURM_{name}", "") for name in ("MEM_PER_NODE", "MEM_PER_CPU", "CPUS_ON_NODE"))
    per_node, per_core, cores = (int(text) if text.isdecimal() else 0 for text in settings)
    return [megabytes * 2**20 for megabytes in (per_node, per_core * cores) if megabytes]


def _left_under_rlimits() -> Iterator[int]:
    """What is left under `ulimit -v` and `ulimit -d`, of which Python and its libraries take much."""
    if sys.platform != "win32":
        import resource

        import psutil

        for kind, usage in ((resource.RLIMIT_AS, "vms"), (resource.RLIMIT_DATA, "data")):
            if (allowed := resource.getrlimit(kind)[0]) != resource.RLIM_INFINITY:
                yield max(0, allowed - getattr(psutil.Process().memory_info(), usage, 0))


def require(size: float, purpose: str, advice: str) -> None:
    """Refuse work of `size` bytes that would pass the limit, with `advice` on how to need less."""
    if (size > _ALWAYS_FITS or LIMIT_VARIABLE in os.environ) and size > (allowed := limit()):
        raise TooLarge(
            f"{purpose} needs about {size / 1e9:.3g} GB, and the limit is {allowed / 1e9:.3g} GB. "
            f"{advice}, or raise the limit with the environment variable {LIMIT_VARIABLE}"
        )


@contextmanager
def without_collection() -> Iterator[None]:
    """For building millions of small objects with no cycles, which the collector would walk again and again."""
    enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if enabled:
            gc.enable()
