"""A priority queue over items 0 to n - 1, as a tournament tree: position 1 holds the overall winner."""

from typing import NamedTuple

import numpy as np

from cortexbp.engines.rate.kernels.arithmetic import if_less
from cortexbp.engines.rate.kernels.decorators import Pointer, inline


class Queue(NamedTuple):
    priorities: Pointer  # (2n,): item i is the leaf n + i
    winners: Pointer  # (2n,)
    items: int


def empty_queue(items: int) -> Queue:
    """Every item starts at minus infinity, and must be set once."""
    winners = np.zeros(2 * items, dtype=np.int32)
    winners[items:] = np.arange(items)
    return Queue(np.full(2 * items, -np.inf), winners, items)


@inline
def set_priority(queue: Queue, item: int, priority: float) -> None:
    # Stopping where nothing changes would be a mispredicted branch, which costs more than the levels saved.
    position, winner = queue.items + item, item
    queue.priorities[position] = priority
    while position > 1:
        rival, rival_winner = queue.priorities[position ^ 1], queue.winners[position ^ 1]
        winner = rival_winner if rival > priority else winner
        priority = if_less(priority, rival, rival, priority)
        position >>= 1
        queue.priorities[position], queue.winners[position] = priority, winner
