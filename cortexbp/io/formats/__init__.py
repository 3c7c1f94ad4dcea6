"""Model files, evidence tables, result files, and the objects of pgmpy, pyAgrum and NetworkX."""

from cortexbp.io.formats.evidence import read_evidence
from cortexbp.io.formats.interop import from_pgmpy, from_pyagrum, to_networkx, to_pgmpy, to_pyagrum
from cortexbp.io.formats.models import read, write
from cortexbp.io.formats.results import write_results

__all__ = [
    "from_pgmpy",
    "from_pyagrum",
    "read",
    "read_evidence",
    "to_networkx",
    "to_pgmpy",
    "to_pyagrum",
    "write",
    "write_results",
]
