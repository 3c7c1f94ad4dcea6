"""Models, evidence and beliefs: what is true, what was seen, and the form of every answer."""

from cortexbp.model.bayes import BayesNet
from cortexbp.model.beliefs import Beliefs
from cortexbp.model.continuous import Quantity
from cortexbp.model.evidence import Evidence
from cortexbp.model.factors import CPT, Factor
from cortexbp.model.gates import And, NoisyMax, NoisyOr, Or
from cortexbp.model.graph import FactorGraph, MarkovNet
from cortexbp.model.sampling import sample
from cortexbp.model.variables import Variables

__all__ = [
    "CPT",
    "And",
    "BayesNet",
    "Beliefs",
    "Evidence",
    "Factor",
    "FactorGraph",
    "MarkovNet",
    "NoisyMax",
    "NoisyOr",
    "Or",
    "Quantity",
    "Variables",
    "sample",
]
