"""Reading and writing models, with the format chosen by the file's extension."""

from cortexbp._util import memory
from cortexbp._util.files import PathLike
from cortexbp.errors import CortexBPError
from cortexbp.io.formats import bif, hugin, libdai, output, uai, xdsl, xmlbif
from cortexbp.io.formats.source import Source, suffix_of
from cortexbp.model import FactorGraph

FORMATS = {
    ".bif": bif,
    **dict.fromkeys((".xmlbif", ".bifxml", ".xbif", ".xml"), xmlbif),
    **dict.fromkeys((".net", ".hugin"), hugin),
    ".xdsl": xdsl,
    ".uai": uai,
    ".fg": libdai,
}


@memory.without_collection()
def read(path: PathLike) -> FactorGraph:
    """Read a .bif, .xmlbif (.bifxml, .xbif, .xml), .net, .xdsl, .uai or .fg file, gzipped or not.

    The result is a `BayesNet`, except for UAI's MARKOV (a `MarkovNet`) and .fg (a `FactorGraph`).
    """
    reader, source = FORMATS[suffix_of(path, FORMATS, "a model")], Source.read(path)
    if reader is bif and source.text.lstrip().startswith("<"):
        reader = xmlbif  # Weka also saves XMLBIF as .bif.
    model: FactorGraph = reader.read(source)
    return model


def write(model: FactorGraph, path: PathLike) -> None:
    """Write a model with every digit, in the format that the extension names; a further .gz compresses it.

    .uai and .fg have no names, so variables and states are numbered in the model's order.
    """
    if not isinstance(model, FactorGraph):
        raise CortexBPError(f"write(model, path) needs a model first, not {model!r:.80}")
    output.write_text(path, FORMATS[suffix_of(path, FORMATS, "a model")].write(model), read_back=True)
