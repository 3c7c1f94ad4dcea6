"""Learning a Bayesian network's tables from data, by rules that are local to its circuit."""

from cortexbp.learning.data import log_likelihood
from cortexbp.learning.fitting import Fit, LearningInterrupted, fit, learn
from cortexbp.learning.hebbian import Hebbian

__all__ = ["Fit", "Hebbian", "LearningInterrupted", "fit", "learn", "log_likelihood"]
