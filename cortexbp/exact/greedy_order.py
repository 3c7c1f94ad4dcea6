"""Greedy variable elimination, compiled.

Each vertex's *fill* is the weight of the missing edges among its neighbours. It is kept up to date edge
by edge, from the endpoint with fewer neighbours, so a hub costs no more than its edges.
"""

from typing import NamedTuple

import numpy as np

from cortexbp._util.arrays import Floats, Ints
from cortexbp._util.compiling import bare_kernel
from cortexbp.exact.compiled import called, inlined

# The columns of `EliminationGraph.vertices`.
FIRST, DEGREE, NEIGHBOUR_WEIGHT, FILL, ELIMINATED, STALE, HEAP_PLACE = range(7)
EDGES, PENDING, STEPS = range(3)  # The entries of `EliminationGraph.counts`.
OUT_OF_ROOM = -1


class EliminationGraph(NamedTuple):
    """Working arrays. Those of integers start as zeros."""

    weights: Ints  # (n,) an edge weighs the product of its ends' weights
    bits: Floats  # (n,) log2 of each cardinality
    vertices: Ints  # (n, 7) NEIGHBOUR_WEIGHT sums the neighbours' weights, and HEAP_PLACE is the position in the heap
    clique_bits: Floats  # (n,) summed over the vertex and its neighbours
    links: Ints  # (2 room + 1, 2) linked lists of (neighbour, next link); link 0 ends a list
    edges: Ints  # a hash set, whose size is a power of two above the room
    pending: Ints  # (n,) the vertices whose scores are out of date
    counts: Ints  # (3,)


@inlined
def _slot(graph: EliminationGraph, a: int, b: int) -> tuple[np.uint64, int]:
    """Where an edge is or would go in the hash set, and its key."""
    key = min(a, b) << 32 | max(a, b)
    mask = np.uint64(len(graph.edges) - 1)
    slot = np.uint64(key) * np.uint64(0x9E3779B97F4A7C15) >> np.uint64(32) & mask
    while graph.edges[slot] != 0 and graph.edges[slot] != key:
        slot = slot + np.uint64(1) & mask
    return slot, key


@inlined
def _mark_stale(graph: EliminationGraph, vertex: int) -> None:
    if not graph.vertices[vertex, STALE]:
        graph.vertices[vertex, STALE] = 1
        graph.pending[graph.counts[PENDING]] = vertex
        graph.counts[PENDING] += 1


@inlined
def _close_triangles(graph: EliminationGraph, a: int, b: int) -> int:
    """Credit the common neighbours of a new edge, and return their total weight."""
    vertices, links = graph.vertices, graph.links
    if vertices[a, DEGREE] > vertices[b, DEGREE]:
        a, b = b, a
    graph.counts[STEPS] += vertices[a, DEGREE] + 4
    common, previous, link = 0, 0, vertices[a, FIRST]
    while link:
        other, following = links[link, 0], links[link, 1]
        if not vertices[other, ELIMINATED]:
            previous = link
            if graph.edges[_slot(graph, other, b)[0]]:
                common += graph.weights[other]
                vertices[other, FILL] -= graph.weights[a] * graph.weights[b]
                _mark_stale(graph, other)
        elif previous:
            links[previous, 1] = following
        else:
            vertices[a, FIRST] = following
        link = following
    return common


@called
def _join(graph: EliminationGraph, members: Ints, start: int, stop: int) -> bool:
    """Make a clique of `members[start:stop]`. False if there is no room."""
    vertices = graph.vertices
    for i in range(start, stop):
        for j in range(start, i):
            a, b = members[i], members[j]
            slot, key = _slot(graph, a, b)
            if graph.edges[slot]:
                continue
            link = 2 * graph.counts[EDGES] + 1
            if link == len(graph.links):
                return False
            common = _close_triangles(graph, a, b)
            graph.edges[slot] = key
            graph.counts[EDGES] += 1
            for end in range(link, link + 2):
                graph.links[end, 0], graph.links[end, 1] = b, vertices[a, FIRST]
                vertices[a, FIRST] = end
                vertices[a, FILL] += graph.weights[b] * (vertices[a, NEIGHBOUR_WEIGHT] - common)
                vertices[a, NEIGHBOUR_WEIGHT] += graph.weights[b]
                vertices[a, DEGREE] += 1
                graph.clique_bits[a] += graph.bits[b]
                a, b = b, a
    return True


@inlined
def _sift(vertices: Ints, heap: Ints, scores: Floats, size: int, vertex: int, score: float) -> None:
    """Move a vertex to where its new score belongs. `scores` is in the heap's order."""
    place = vertices[vertex, HEAP_PLACE]
    while True:
        other = (place - 1) >> 1
        if place == 0 or scores[other] <= score:
            other = 2 * place + 1
            if other + 1 < size:
                other += scores[other + 1] < scores[other]
            if other >= size or scores[other] >= score:
                break
        heap[place], scores[place] = heap[other], scores[other]
        vertices[heap[place], HEAP_PLACE] = place
        place = other
    heap[place], scores[place], vertices[vertex, HEAP_PLACE] = vertex, score, place


@bare_kernel
def eliminate(
    graph: EliminationGraph,
    scopes: Ints,
    scope_offsets: Ints,
    coefficients: Floats,
    most_bits: float,
    heap: Ints,
    scores: Floats,
    order: Ints,
    separators: Ints,
    offsets: Ints,
    signals: Ints,
) -> int:
    """Eliminate the first `len(order)` vertices, always the one with the lowest score.

    score = coefficients[v] . (fill, clique bits, 1, whether the fill is zero). Writes `order`, and each vertex's
    neighbours as it goes to `separators` and `offsets`. `heap` starts as 0, 1, ... and `scores` as infinite.
    Returns how many went before a clique passed `most_bits` or `signals[0]` was set, or OUT_OF_ROOM.
    """
    vertices, count = graph.vertices, len(order)
    for scope in range(len(scope_offsets) - 1):
        if signals[0]:
            return 0
        if not _join(graph, scopes, scope_offsets[scope], scope_offsets[scope + 1]):
            return OUT_OF_ROOM
    for vertex in range(count):
        vertices[vertex, HEAP_PLACE] = vertex
        _mark_stale(graph, vertex)
    for step in range(count):
        for index in range(graph.counts[PENDING]):
            vertex = graph.pending[index]
            vertices[vertex, STALE] = 0
            if vertex < count and not vertices[vertex, ELIMINATED]:
                fill = vertices[vertex, FILL]
                score = coefficients[vertex, 0] * fill + coefficients[vertex, 1] * graph.clique_bits[vertex]
                score += coefficients[vertex, 2] + coefficients[vertex, 3] * (fill == 0)
                _sift(vertices, heap, scores, count - step, vertex, score)
        graph.counts[STEPS] += 2 * graph.counts[PENDING] + 4
        graph.counts[PENDING] = 0
        vertex, last = heap[0], count - step - 1
        if graph.clique_bits[vertex] > most_bits or signals[0]:
            return step
        vertices[heap[last], HEAP_PLACE] = 0
        _sift(vertices, heap, scores, last, heap[last], scores[last])
        start = stop = offsets[step]
        link = vertices[vertex, FIRST]
        while link:
            if not vertices[graph.links[link, 0], ELIMINATED]:
                separators[stop] = graph.links[link, 0]
                stop += 1
            link = graph.links[link, 1]
        if vertices[vertex, FILL] and not _join(graph, separators, start, stop):
            return OUT_OF_ROOM
        order[step], offsets[step + 1], vertices[vertex, ELIMINATED] = vertex, stop, 1
        weight = graph.weights[vertex]
        for index in range(start, stop):
            other = separators[index]
            shared = vertices[vertex, NEIGHBOUR_WEIGHT] - graph.weights[other]
            unshared = vertices[other, NEIGHBOUR_WEIGHT] - weight - shared
            vertices[other, FILL] -= weight * unshared
            vertices[other, NEIGHBOUR_WEIGHT] -= weight
            vertices[other, DEGREE] -= 1
            graph.clique_bits[other] -= graph.bits[vertex]
            _mark_stale(graph, other)
    return count
