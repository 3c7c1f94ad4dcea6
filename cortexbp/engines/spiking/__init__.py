"""The spiking engine: circuits as Brian2 networks. Brian2 itself loads on first use."""

from cortexbp.engines.spiking.brian import using_brian2
from cortexbp.engines.spiking.neurons import LIF, PoissonNeurons

__all__ = ["LIF", "PoissonNeurons", "using_brian2"]
