"""Counter-based random numbers: a draw depends on its key and count alone, never on how a run is chunked."""

import hashlib
import math

import numpy as np

from cortexbp.engines.rate.kernels.decorators import inline

Key = int | np.uint64
_GOLDEN, _FIRST, _SECOND = map(np.uint64, (0x9E3779B97F4A7C15, 0xBF58476D1CE4E5B9, 0x94D049BB133111EB))
_11, _27, _30, _31 = map(np.uint64, (11, 27, 30, 31))


@inline
def bits(key: Key, count: int) -> np.uint64:
    """Output `count` of the SplitMix64 stream that starts at `key`."""
    z = np.uint64(key) + _GOLDEN * np.uint64(count + 1)
    z = (z ^ (z >> _30)) * _FIRST
    z = (z ^ (z >> _27)) * _SECOND
    return z ^ (z >> _31)


@inline
def uniform(key: Key, count: int) -> float:
    """In [0, 1)."""
    return float(np.int64(bits(key, count) >> _11)) * 2.0**-53


@inline
def exponential(key: Key, count: int) -> float:
    return -math.log(1.0 - uniform(key, count))


@inline
def normal(key: Key, count: int) -> float:
    return math.sqrt(2 * exponential(key, 2 * count)) * math.cos(2 * math.pi * uniform(key, 2 * count + 1))


def stream_key(*labels: object) -> int:
    """The key of an independent stream for a seed and a purpose."""
    return int.from_bytes(hashlib.blake2b(repr(labels).encode(), digest_size=8).digest()) >> 1
