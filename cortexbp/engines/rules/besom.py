"""The BESOM rule of Ichisugi (2007), and its max version (2011)."""

from collections import defaultdict
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from cortexbp._util.arrays import Floats, Ints, log, per_segment, per_unit
from cortexbp.engines.rules.network import CONTEXT, Link, RuleNetwork
from cortexbp.engines.rules.rule import Rule, State
from cortexbp.errors import CortexBPError
from cortexbp.model import BayesNet

_TINY = np.finfo(float).tiny


class _Arcs(NamedTuple):
    """The same arcs in both directions, with one source for each link."""

    down: RuleNetwork
    up: RuleNetwork
    predictions: RuleNetwork  # a link for each CPT, through which perturbations reach the summed pi
    root_prior: Floats  # (units,): zero where a variable has parents
    down_order: Ints  # These two sort the units of all the links' messages by child, and then by parent.
    up_order: Ints


@dataclass(frozen=True, kw_only=True)
class Besom(Rule):
    """BP with one weight matrix for each arc, and with no message leaving out what its receiver sent.

    For a variable X with parents U and children Y, every variable at once:

        lambda_Y(x) = S_y [rho(y) + lambda(y) W(y|x)]      lambda(x) = e(x) prod_Y lambda_Y(x)
        kappa_U(x)  = S_u W(x|u) BEL(u)                    pi(x)     = sum_U kappa_U(x)
        rho(x)      = lambda(x) pi(x)                      BEL(x)    = rho(x) / Z,  Z = S_x rho(x)

    S is the sum, or in max mode the maximum. The rule assumes that a CPT is the mean of its W; one that is not
    is replaced by an additive fit (see `arc_weights`). `run.state` holds all seven quantities. Those of
    the arcs lie side by side, ordered by child and then by parent, as the model orders its variables.
    `damping` and `sweep_time` are as for any `Rule`.

    >>> import cortexbp as cb
    >>> run = cb.simulate(cb.wire(cb.examples.sprinkler()), {"W": "yes"}, rule=cb.Besom())
    >>> sorted(run.state)
    ['Z', 'belief', 'kappa_U', 'lambda', 'lambda_Y', 'pi', 'rho']
    """

    modes = ("sum", "max")
    starts_from_evidence = True

    def prepare(self, net: RuleNetwork) -> _Arcs:
        if not isinstance(net.model, BayesNet):
            raise CortexBPError("Besom needs parents and children, so it runs on Bayesian networks only")
        prior, by_shape, edges = np.exp(net.log_prior), defaultdict(list), sum(len(link.target) for link in net.links)
        downward = [(position, link) for position, link in enumerate(net.links) if link.direction == "down"]
        for position, link in downward:
            assert link.messages is not None
            prior[link.target] = 0
            falling = arc_weights(link.tables)
            for port, (parent, cavities) in enumerate(zip(link.sources, link.cavities, strict=True)):
                # The link up to this parent has the same CPT, unless a perturbation has changed one of the two.
                tables = net.links[position - len(link.sources) + port].tables
                tables = np.moveaxis(np.moveaxis(tables, 1, 1 + port), -1, 1)
                rising = falling if np.array_equal(tables, link.tables) else arc_weights(tables)
                weights = [np.broadcast_to(one[port], (len(parent), *one[port].shape[1:])) for one in (falling, rising)]
                by_shape[weights[0].shape[1:]].append((*weights, link.target, parent, cavities, link.messages))
        down, up = [], []
        for alike in by_shape.values():
            to_child, to_parent, child, parent, cavities, messages = map(np.concatenate, zip(*alike, strict=True))
            down.append(Link(to_child, child, (parent,), cavities=(cavities,)))
            # A cavity's population number is that of its edge's message, plus the number of edges.
            up.append(Link(to_parent.swapaxes(1, 2), parent, (child,), "up", cavities - edges, (messages + edges,)))
        nets = (replace(net, links=tuple(links)) for links in (down, up, [link for _, link in downward]))
        return _Arcs(next(nets), next(nets), next(nets), prior, _order(down, True), _order(up, False))

    def start(self, net: _Arcs, beliefs: Floats) -> State:
        flat = [np.ones((len(beliefs), *link.target.shape)) for link in net.up.links]
        return _column(net, flat, beliefs, beliefs)

    def step(self, net: _Arcs, state: State, evidence: Floats) -> State:
        rising = [_pooled(link, net.up.mode, state["lambda"], state["rho"]) for link in net.up.links]
        return _column(net, rising, state["belief"], evidence)


def _order(links: list[Link], downward: bool) -> Ints:
    """The order that sorts the units of all these links' messages by child, and then by parent."""
    ends = [np.stack(np.broadcast_arrays(link.target[:, :1], link.sources[0][:, :1], link.target)) for link in links]
    target, source, _ = np.hstack([np.empty((3, 0)), *(end.reshape(3, -1) for end in ends)])
    return np.asarray(np.lexsort((source, target) if downward else (target, source)))


def _pooled(link: Link, mode: str, rates: Floats, added: Floats | None = None) -> Floats:
    """(trials, F, states): the sum or the maximum, over the source's states, of  added + weight x rate."""
    (units,) = link.sources
    if mode == "sum":
        return link.weighted(rates) + (0 if added is None else added[:, units].sum(axis=-1, keepdims=True))
    terms = link.tables * link.inputs(rates)[0][:, :, None] + (0 if added is None else added[:, units[:, None]])
    return np.asarray(terms.max(axis=-1))


def _column(net: _Arcs, rising: list[Floats], beliefs: Floats, evidence: Floats) -> State:
    """What each variable computes from its children's messages and its parents' beliefs."""
    offsets, mode = net.up.offsets, net.up.mode
    pool = np.add if mode == "sum" else np.maximum
    beliefs = beliefs / per_unit(per_segment(pool, beliefs, offsets), offsets)
    falling = [_pooled(link, mode, beliefs) for link in net.down.links]
    pi = np.zeros_like(beliefs) + net.root_prior + net.down.total(falling)
    if (context := CONTEXT.get()) is not None and context.effects is not None:
        predicted = net.predictions.total(log(pi[:, link.target]) for link in net.predictions.links)
        for link in net.predictions.links:
            pi[:, link.target] = np.exp(np.asarray(predicted)[:, link.target])
    logs = log(evidence) + net.up.total(np.log(np.maximum(message, _TINY)) for message in rising)
    support = np.exp(logs - per_unit(per_segment(np.maximum, logs, offsets), offsets))
    # Just after the evidence changes, a stale prediction can rule out all that is seen. The senses then decide.
    joint = logs + log(pi)
    contradicted = per_unit(per_segment(np.logical_and, np.isneginf(joint), offsets), offsets)
    return {
        "lambda_Y": _side_by_side(rising, len(pi))[:, net.up_order],
        "lambda": support,
        "kappa_U": _side_by_side(falling, len(pi))[:, net.down_order],
        "pi": pi,
        "rho": support * pi,
        "Z": per_segment(pool, support * pi, offsets),
        "belief": net.up.softmax(np.where(contradicted, logs, joint)),
    }


def _side_by_side(messages: list[Floats], trials: int) -> Floats:
    return np.hstack([np.empty((trials, 0)), *(message.reshape(trials, -1) for message in messages)])


def arc_weights(tables: Floats) -> list[Floats]:
    """For CPTs (F, child's states, *parents' states), one W (F, child's states, parent's states) for each parent.

    Each W is a CPT. Their mean is the table itself if any such W exist. If not, it is the least-squares additive
    fit, made non-negative, and mixed with the table's own averages so that nothing possible gets weight zero.
    """
    axes = set(range(2, tables.ndim))
    if (count := len(axes)) == 1:
        return [tables]
    means = [tables.mean(axis=tuple(axes - {axis})) for axis in sorted(axes)]
    overall = means[0].mean(axis=2, keepdims=True)
    # Only the sum over parents of a child state's constant term is fixed. Each parent takes the least that it
    # needs, and the rest is shared so that every W is normalised.
    lifted = [count * (mean - mean.min(axis=2, keepdims=True)) for mean in means]
    needs = [part.mean(axis=2, keepdims=True) for part in lifted]
    rest = _distributions(np.maximum(count * overall - sum(needs), 0))
    weights = [
        _distributions(part + rest * np.maximum(1 - need.sum(axis=1, keepdims=True), 0))
        for part, need in zip(lifted, needs, strict=True)
    ]
    fit = sum(np.expand_dims(part, tuple(axes - {axis})) for part, axis in zip(weights, sorted(axes), strict=True))
    misfit = np.abs(fit / count - tables).reshape(len(tables), -1).max(axis=1)[:, None, None]
    misfit = misfit.clip(np.finfo(float).eps, 1)
    return [_distributions((1 - misfit) * part + misfit * mean) for part, mean in zip(weights, means, strict=True)]


def _distributions(values: Floats) -> Floats:
    return np.asarray(values / np.maximum(values.sum(axis=1, keepdims=True), _TINY))
