"""Update rules other than belief propagation, and the protocol by which users add their own."""

from cortexbp.engines.rules.besom import Besom
from cortexbp.engines.rules.mean_field import MeanField
from cortexbp.engines.rules.network import RuleNetwork
from cortexbp.engines.rules.rule import Rule

__all__ = ["Besom", "MeanField", "Rule", "RuleNetwork"]
