"""Parameter sweeps: one function over a grid of arguments, on this machine or a cluster."""

from cortexbp.sweeps.loading import load_store
from cortexbp.sweeps.running import SweepFailed, sweep

__all__ = ["SweepFailed", "load_store", "sweep"]
