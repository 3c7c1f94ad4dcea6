"""Where the nodes of a graph go on the page. Lengths are in inches."""

from graphlib import TopologicalSorter
from itertools import pairwise

import numpy as np
from scipy.optimize import isotonic_regression
from scipy.sparse import csgraph, csr_array

from cortexbp._util.arrays import Floats, Ints, positions_by_value
from cortexbp._util.lazy import nx

_MOST_IN_LAYERS, _MOST_WITH_BENDS, _MOST_BY_STRESS = 2500, 200, 200
_LANE = 0.02  # The width kept for a link that passes through a layer.
_PIVOTS = 24
# The centres (nodes, 2); and for each link that skips layers, the points on its way.
Placement = tuple[Floats, dict[int, Floats]]


def adjacency(count: int, links: Ints) -> "csr_array[np.float64]":
    tails, heads = links.T.astype(np.int32)
    return csr_array((np.ones(len(links)), (tails, heads)), (count, count))


def without_overlap(targets: Floats, widths: Floats | float) -> Floats:
    """The centres nearest to `targets`, in the same order, at which intervals of these widths do not overlap."""
    order = np.argsort(targets, kind="stable")
    sizes = np.broadcast_to(widths, targets.shape)[order]
    packed = np.cumsum(sizes) - sizes / 2
    centres = np.empty(len(targets))
    centres[order] = isotonic_regression(targets[order] - packed).x + packed
    return centres


def arrange(boxes: Floats, links: Ints, directed: bool, gap: float, points: Floats | None = None) -> Placement:
    """Place boxes (nodes, 2) about `gap` apart: in layers if `directed`, or else by distance along the links."""
    if points is None and directed and len(boxes) <= _MOST_IN_LAYERS:
        return _layered(boxes, links, gap)
    points = _by_distance(len(boxes), links) if points is None else points
    lengths = np.hypot(*(points[links[:, 0]] - points[links[:, 1]]).T)
    scale = (gap + boxes[links].mean()) / max(float(np.median(lengths)), 1e-9) if len(links) else 1.0
    if 1 < len(boxes) <= _MOST_BY_STRESS:
        first, second = np.triu_indices(len(boxes), 1)
        needed = ((boxes[first] + boxes[second]) / 2 + gap / 3) / np.maximum(abs(points[first] - points[second]), 1e-9)
        scale = float(np.clip(needed.min(axis=1).max(), scale, 2.5 * scale))
    return points * scale, {}


def _by_distance(count: int, links: Ints) -> Floats:
    """Classical scaling of the distances to a few far-apart nodes (pivot MDS), refined on small graphs."""
    if count < 3 or not len(links):
        return np.column_stack(np.divmod(np.arange(count), -int(np.ceil(count**0.5)))[::-1]).astype(float)
    graph, distances, nearest = adjacency(count, links), [], np.full(count, np.inf)
    for _ in range(min(_PIVOTS, count)):
        distances.append(csgraph.dijkstra(graph, directed=False, indices=[int(nearest.argmax())], unweighted=True)[0])
        nearest = np.minimum(nearest, distances[-1])
    squares = _finite(np.column_stack(distances)) ** 2
    squares += squares.mean() - squares.mean(axis=0) - squares.mean(axis=1, keepdims=True)
    points: Floats = np.linalg.svd(squares, full_matrices=False)[0][:, :2]
    # Nodes with the same neighbours would lie on each other.
    points = points + np.random.default_rng(0).normal(0, 0.1 / count, points.shape)
    if count > _MOST_BY_STRESS:
        return points

    apart = _finite(csgraph.dijkstra(graph, directed=False, unweighted=True))
    table = {node: dict(enumerate(row)) for node, row in enumerate(apart.tolist())}
    start = dict(enumerate(points * apart.max()))
    points = np.array(list(nx.kamada_kawai_layout(nx.empty_graph(count), table, start).values()))
    return np.asarray(points @ np.linalg.svd(points, full_matrices=False)[2].T)  # The long way across.


def _finite(distances: Floats) -> Floats:
    """Put unconnected parts just beyond the farthest connected nodes."""
    return np.asarray(np.minimum(distances, distances[np.isfinite(distances)].max() + 1))


def _depths(count: int, links: Ints) -> Ints:
    """Each node's layer: below all its parents, and a root just above its highest child."""
    parents: dict[int, list[int]] = {node: [] for node in range(count)}
    for parent, child in links.tolist():
        parents[child].append(parent)
    depths = np.zeros(count, dtype=np.int64)
    order = list(TopologicalSorter(parents).static_order())
    for node in order:
        depths[node] = depths[parents[node]].max(initial=-1) + 1
    for node in reversed(order):
        if len(children := links[links[:, 0] == node, 1]) >= max(len(parents[node]), 1):
            depths[node] = depths[children].min() - 1
    return np.asarray(np.unique(depths, return_inverse=True)[1])


def _layered(boxes: Floats, links: Ints, gap: float) -> Placement:
    """Sugiyama's method: parents above children, and each node drawn toward the mean of its neighbours."""
    count, depths = len(boxes), _depths(len(boxes), links).tolist()
    sideways = max(depths) > max(11, 4 * np.bincount(depths).max())  # A long chain reads best from left to right.
    boxes = boxes[:, ::-1] if sideways else boxes
    steps: list[tuple[int, int]] = []
    lanes = {}
    for link, (parent, child) in enumerate(links.tolist()):
        skipped = range(depths[parent] + 1, depths[child]) if count <= _MOST_WITH_BENDS else range(0)
        lanes[link] = list(range(len(depths), len(depths) + len(skipped)))
        depths += skipped
        steps += pairwise([parent, *lanes[link], child])
    widths = np.concatenate([boxes[:, 0], np.full(len(depths) - count, _LANE)]) + gap / 2
    layers, pairs = np.array(depths), np.array(steps, dtype=np.int64).reshape(-1, 2)
    tries = [_places_in_layers(layers, pairs, widths, seed) for seed in range(6 if count <= _MOST_WITH_BENDS else 1)]
    across = min(tries, key=lambda places: _crossing_cost(places, layers, pairs)) if len(tries) > 1 else tries[0]
    pitch = max(boxes[:, 1].max() + gap, 0.3 * np.ptp(across) / max(layers.max(), 1) * (count > 12))
    points = np.column_stack([layers * pitch, across] if sideways else [across, -layers * pitch])
    return points[:count], {link: points[lane] for link, lane in lanes.items() if lane}


def _places_in_layers(layers: Ints, steps: Ints, widths: Floats, seed: int) -> Floats:
    """Each node's place along its layer. `steps` are the links between neighbouring layers."""
    places = np.random.default_rng(seed).random(len(layers)) if seed else np.linspace(0, 1, len(layers))
    down = adjacency(len(layers), steps).T.tocsr()
    members = positions_by_value(layers)
    passes: list[list[tuple[Ints, csr_array[np.float64], Floats]]] = []
    for pull, order in ((down, members), (down.T.tocsr(), members[::-1]), ((down + down.T).tocsr(), members)):
        passes.append([(nodes, pull[nodes], pull[nodes].sum(axis=1)) for nodes in order])
    for each in [*passes[:2] * 5, *passes[2:] * 8]:
        for nodes, rows, degrees in each:
            # A slight pull to where it is keeps a node with no neighbour on that side in its place.
            places[nodes] = without_overlap((rows @ places + 0.01 * places[nodes]) / (degrees + 0.01), widths[nodes])
    return places


def _crossing_cost(places: Floats, layers: Ints, steps: Ints) -> float:
    """Crossings, and then the links' length. Rounded, so that of mirror images the model's own order wins."""
    top, bottom = places[steps.T]
    crossings = sum(
        int(((top[at, None] < top[at]) & (bottom[at, None] > bottom[at])).sum())
        for at in positions_by_value(layers[steps[:, 0]])
    )
    return round(float(crossings + 0.1 * abs(top - bottom).sum()), 1)
