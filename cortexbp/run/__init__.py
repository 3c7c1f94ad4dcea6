"""How any run is made: the experiment, the interface of engines, and the one driver that calls them."""

from cortexbp.run.protocol import Frames, Prior, Protocol, Stimulus
from cortexbp.run.recording import Record

__all__ = ["Frames", "Prior", "Protocol", "Record", "Stimulus"]
