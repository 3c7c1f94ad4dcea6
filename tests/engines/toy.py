"""An engine from outside the package: each variable attends to its own prior and evidence, and to nothing else."""

import numpy as np

from cortexbp.run.experiment import Dynamics
from cortexbp.run.stepped import SteppedEngine, relative_change
from cortexbp.run.support import Support


class Deaf(Dynamics):
    supports = Support("Deaf", frozenset({"sum", "max_sweeps", "tol"}), approximate="its variables hear nothing")

    def engine(self, experiment):
        return DeafEngine(experiment)


class DeafEngine(SteppedEngine):
    block_size = 2

    def normalised(self, rates):
        offsets = self.circuit.wiring.node_offsets
        totals = np.add.reduceat(rates, offsets[:-1], axis=1).repeat(np.diff(offsets), axis=1)
        return rates / totals

    def start(self, trials, likelihoods):
        return {"belief": self.normalised(np.ones_like(likelihoods))}

    def sweep(self, arrays, sweep):
        new = {"belief": self.normalised(sweep.likelihoods * np.exp(self.circuit.wiring.log_bias))}
        return new, relative_change(arrays, new)
