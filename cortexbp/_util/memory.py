"""How much memory one job may take, and when it is collected."""

import gc
import os
from collections.abc import Iterator
from contextlib import contextmanager

from cortexbp._util import checks
from cortexbp.errors import CortexBPError, TooLarge

LIMIT_VARIABLE = "CORTEXBP_MEMORY_GB"
# Below this no machine is at risk, and asking the system would cost more than a small run.
_ALWAYS_FITS = 2**26


def limit() -> float:
    """Bytes: what the environment variable says, or else half of the machine's memory."""
    if setting := os.environ.get(LIMIT_VARIABLE):
        try:
            return checks.number(LIMIT_VARIABLE, float(setting), above=0) * 1e9
        except ValueError:
            raise CortexBPError(f"{LIMIT_VARIABLE} must be a number of gigabytes, not {setting!r}") from None
    import psutil

    return psutil.virtual_memory().total / 2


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
