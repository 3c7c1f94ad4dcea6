"""The reference engine: exact marginals, evidence and most probable states by a junction tree."""

from cortexbp.exact.cost import Cost as Cost
from cortexbp.exact.posterior import Posterior, exact
from cortexbp.exact.posterior import estimate as estimate

__all__ = ["Posterior", "exact"]
