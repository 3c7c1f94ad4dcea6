"""What every back end takes and gives: protocols, recordings and runs."""

from cortexbp.run.protocol import Frames, Prior, Protocol, Stimulus
from cortexbp.run.recording import Record

__all__ = ["Frames", "Prior", "Protocol", "Record", "Stimulus"]
