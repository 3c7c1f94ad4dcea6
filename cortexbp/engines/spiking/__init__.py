"""The spiking back end: circuits as Brian2 networks. Brian2 itself loads on first use."""

from cortexbp.engines.spiking.brian import using_brian2
from cortexbp.engines.spiking.driver import SpikingNetwork
from cortexbp.engines.spiking.neurons import LIF, PoissonNeurons
from cortexbp.engines.spiking.run import SpikingRun

__all__ = ["LIF", "PoissonNeurons", "SpikingNetwork", "SpikingRun", "using_brian2"]
