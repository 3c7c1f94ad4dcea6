"""What users get back: the `Run`."""

from cortexbp.results.run import Interrupted, Run

__all__ = ["Interrupted", "Run"]
