"""The Brian2 groups that spike. A pool's dendrite turns its `rate` into a `drive`, which all its neurons share."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from cortexbp._util.arrays import Floats, Ints
from cortexbp.engines.spiking.neurons import LIF, Neurons

REST, THRESHOLD = -65.0, -50.0  # mV. A spike resets to rest.

# `leak` is (1 - exp(-dt / the neuron's time constant)) / dt, with which an Euler step is exact.
# The refractory period lasts until `release`: Brian2's own mechanism would take a third of the whole run's time.
_LIF = """
dv/dt = leak * (drive - v) * int(t >= release) : volt
drive : volt
release : second
leak : Hz (constant)
pause : second (constant)
spare_decay : 1 (constant)
"""
# The potential that the input would hold: the inverse of the neuron's rate curve.
_LIF_DRIVE = "pool_drive = v_rest + v_span / (1 - exp(dead_time - membrane_rate / (rate + slowest)))"
# The threshold was crossed part of the way through the step, and the refractory period ends part of the way through
# another. Starting from where those two remainders would take the potential makes the intervals exact at any dt.
_LIF_RESET = """
v = drive - (drive - v_rest) * spare_decay * clip((drive - v) / (drive - v_threshold + tiny), 0, 1)
release = t + pause
"""

# Time rescaling: a spike is due when the integrated rate reaches an exponential variate. Each neuron has its own
# Park-Miller generator, so that its spikes depend neither on the target nor on what else is simulated.
_POISSON = """
dwait/dt = -scale * drive : 1
drive : Hz
stream : 1
scale : 1 (constant)
"""
_MODULUS = 2**31 - 1
_POISSON_RESET = f"""
stream = stream * 48271.0 - {_MODULUS}.0 * floor(stream * 48271.0 / {_MODULUS}.0)
wait -= log(stream / {_MODULUS}.0)
"""


def dendrite_code(neurons: Neurons) -> tuple[str, str]:
    """The variables that a dendrite needs in order to drive a pool, and the statement that follows its `rate`."""
    unit, statement = ("volt", _LIF_DRIVE) if isinstance(neurons, LIF) else ("Hz", "pool_drive = rate")
    return f"\nrate : Hz\npool_drive : {unit}", f"\n{statement}"


def constants(brian: Any, neurons: Neurons) -> dict[str, Any]:
    if not isinstance(neurons, LIF):
        return {}
    return {
        "membrane_rate": brian.Hz / neurons.membrane,
        "dead_time": neurons.refractory / neurons.membrane,
        "v_rest": REST * brian.mV,
        "v_threshold": THRESHOLD * brian.mV,
        "v_span": (THRESHOLD - REST) * brian.mV,
        "slowest": 1e-9 * brian.Hz,
        "tiny": 1e-15 * brian.mV,
    }


def draws(seed: int, trials: Ints, pools: int, neurons: Neurons) -> Floats:
    """(trials * pools, pool, 2): uniform numbers that decide each neuron's start, by its trial and its place."""
    return np.concatenate([np.random.default_rng([seed, trial]).random((pools, neurons.pool, 2)) for trial in trials])


def somata(brian: Any, name: str, neurons: Neurons, dendrites: Any, pools: Ints, uniform: Floats) -> dict[str, Any]:
    """A pool for each listed member of the group `dendrites`, and its coupling. `uniform` is (pools, pool, 2)."""
    size, (phase, other) = len(pools) * neurons.pool, uniform.reshape(-1, 2).T
    members, shared = np.repeat(pools, neurons.pool), {"clock": dendrites.clock, "namespace": dendrites.namespace}
    if isinstance(neurons, LIF):
        events = {"threshold": "v > v_threshold and t >= release", "reset": _LIF_RESET}
        group, unit = brian.NeuronGroup(size, _LIF, "euler", name=name, **events, **shared), "volt"
        # An even spread of phases is not an even spread of potentials.
        rising = (1 / np.maximum(dendrites.rate_[:][members], 1.0) - neurons.refractory) / neurons.membrane
        group.v_ = 1e-3 * (REST + (THRESHOLD - REST) * np.expm1(-phase * rising) / np.expm1(-rising))
        own = lif_parameters(neurons)
    else:
        events = {"threshold": "wait < 0", "reset": _POISSON_RESET}
        group, unit = brian.NeuronGroup(size, _POISSON, "euler", name=name, **events, **shared), "Hz"
        group.wait, group.stream = -np.log1p(-phase), 1 + np.floor(other * (_MODULUS - 1))
        own = {"scale": neurons.scales}
    group.set_states({variable: np.tile(values, len(pools)) for variable, values in own.items()}, units=False)
    # A linked variable would be quicker, but Brian2 makes no subgroups of a group that has one.
    model = f"drive_post = pool_drive_pre : {unit} (summed)"
    coupling = brian.Synapses(dendrites, group, model, name=f"{name}_coupling", **shared)
    coupling.connect(i=members, j=np.arange(size))
    return {group.name: group, coupling.name: coupling}


def lif_parameters(neurons: LIF) -> dict[str, Floats]:
    """(pool,) each. With both of its times divided by s, a neuron fires s times as fast on any drive."""
    membrane, refractory, dt = neurons.membrane / neurons.scales, neurons.refractory / neurons.scales, neurons.dt
    return {
        "leak": -np.expm1(-dt / membrane) / dt,
        "pause": neurons.shortest_intervals - dt / 2,
        "spare_decay": np.exp((refractory + dt - neurons.shortest_intervals) / membrane),
    }


def probed_cells(neurons: Neurons) -> Sequence[int]:
    """The neurons of a pool whose potentials are recorded: spread evenly, and the middle one if it is alone."""
    probes = getattr(neurons, "probes", 0)
    return [(2 * probe + 1) * neurons.pool // (2 * probes) for probe in range(probes)]
