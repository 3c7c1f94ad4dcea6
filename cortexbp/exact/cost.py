"""What an exact answer takes, and the limit on its memory."""

from contextlib import suppress
from dataclasses import dataclass

from cortexbp._util import checks, memory
from cortexbp.errors import TooLarge
from cortexbp.exact.order_search import SECONDS_PER_ENTRY

_ADDRESSABLE_BYTES = 2.0**56


@dataclass(frozen=True)
class Cost:
    """What an exact answer takes. With `at_least`, the search gave up and these are lower bounds."""

    largest_table: float  # entries
    entries: float  # in all tables, for one trial
    bytes: float
    seconds: float  # rough, for all trials
    at_least: bool = False

    @classmethod
    def beyond(cls, entries: float) -> "Cost":
        """The least that it would take, given that the search met a table of so many entries."""
        return cls(entries, entries, 8 * entries, SECONDS_PER_ENTRY * entries, at_least=True)


@dataclass(frozen=True)
class MemoryLimit:
    gigabytes: float | None = None  # None for the package's limit

    def __post_init__(self) -> None:
        if self.gigabytes is not None:
            checks.number("memory_limit", self.gigabytes, above=0)

    @property
    def bytes(self) -> float:
        return memory.limit() if self.gigabytes is None else self.gigabytes * 1e9

    def require(self, cost: Cost, extra_bytes: float = 0) -> None:
        """Raise `TooLarge` if the cost passes the limit."""
        size = cost.bytes + extra_bytes
        if self.gigabytes is None:
            with suppress(TooLarge):  # The refusal below says more.
                return memory.require(size, "", "")
        if size > min(self.bytes, _ADDRESSABLE_BYTES):
            raise self.refusal(cost, extra_bytes)

    def refusal(self, cost: Cost, extra_bytes: float = 0) -> TooLarge:
        about = "at least" if cost.at_least else "about"
        return TooLarge(
            f"exact inference needs {about} {(cost.bytes + extra_bytes) / 1e9:.3g} GB (its largest table has "
            f"{about} {cost.largest_table:.3g} entries), and the limit is {self.bytes / 1e9:.3g} GB. Observe more "
            "variables, simulate a circuit for an approximate answer, or raise the limit with "
            f"{'' if self.gigabytes else f'the environment variable {memory.LIMIT_VARIABLE} or '}memory_limit (GB)"
        )
