"""The errors that input can cause, and the wording that they share."""

from collections.abc import Collection, Iterable
from difflib import get_close_matches
from itertools import islice

_MOST_NAMES_LISTED = 12
_MOST_NAMES_SEARCHED = 20_000


class CortexBPError(Exception):
    """The base of every error that a model, a file, evidence or an option can cause.

    Its message names the cause and the place.

    >>> import cortexbp as cb
    >>> try:
    ...     cb.exact(cb.examples.asia(), {"smok": "yes"})
    ... except cb.CortexBPError as error:
    ...     print("Did you mean 'smoke'?" in str(error))
    True
    """


class ImpossibleEvidence(CortexBPError):
    """The evidence has probability zero under the model, so there is no posterior.

    A batch does not raise it: its impossible trials are masked.

    >>> import cortexbp as cb
    >>> try:
    ...     cb.exact(cb.examples.asia(), {"lung": "yes", "either": "no"})
    ... except cb.ImpossibleEvidence:
    ...     print("impossible")
    impossible
    """


class TooLarge(CortexBPError):
    """The work would pass a limit of size. Raised before the memory is allocated.

    The limit of memory is half of what the process may use: the least that the machine, its container, its Slurm
    job and `ulimit` allow. The environment variable CORTEXBP_MEMORY_GB sets another, in gigabytes.

    >>> import cortexbp as cb
    >>> try:
    ...     cb.sweep(lambda seed: {}, {"seed": range(10**15)})
    ... except cb.TooLarge:
    ...     print("refused")
    refused
    """


def listing(names: Iterable[str], count: int) -> str:
    """The first few of `count` names, joined for a message."""
    shown = ", ".join(islice(names, _MOST_NAMES_LISTED))
    return shown if count <= _MOST_NAMES_LISTED else f"{shown} and {count - _MOST_NAMES_LISTED:,} more"


def unknown_name(kind: str, name: object, valid: Collection[str], owner: str = "") -> CortexBPError:
    """An error for a name that is not in `valid`, which gives the nearest and lists the valid ones."""
    by_folded_name = {other.casefold(): other for other in islice(valid, _MOST_NAMES_SEARCHED)}
    nearest = [by_folded_name[near] for near in get_close_matches(str(name).casefold(), by_folded_name)]
    message = f"{owner} has no {kind} {str(name)!r}." if owner else f"unknown {kind} {str(name)!r}."
    if nearest:
        message += f" Did you mean {' or '.join(map(repr, nearest))}?"
    return CortexBPError(f"{message} Valid names: {listing(valid, len(valid)) or 'none'}")
