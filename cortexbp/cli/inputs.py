"""Models and evidence, as the command line names them."""

import os
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import numpy as np

from cortexbp._util.arrays import Floats
from cortexbp.errors import CortexBPError
from cortexbp.io.formats import read, read_evidence
from cortexbp.io.formats.matching import Matcher
from cortexbp.io.formats.source import is_number
from cortexbp.model import Evidence, FactorGraph, Variables
from cortexbp.model.evidence import likelihood_of
from cortexbp.model.examples import BUILT_IN


def load_model(name: str) -> FactorGraph:
    """A model file always has an extension, so a bare word can only be a built-in model."""
    if name.casefold() in BUILT_IN:
        return BUILT_IN[name.casefold()]()
    if not Path(name).suffix and not os.path.exists(name):
        raise CortexBPError(f"{name!r} is neither a model file nor a built-in model ({', '.join(BUILT_IN)})")
    return read(name)


def _typed(arguments: list[str] | None) -> list[str]:
    """In an ASCII locale, Python leaves the UTF-8 of a command line undecoded."""
    return [text.encode(errors="surrogateescape").decode(errors="replace") for text in arguments or ()]


def variable_positions(model: FactorGraph, names: list[str] | None) -> list[int]:
    matcher = Matcher(model.variables.names)
    return list(dict.fromkeys(matcher.index(name, "variable") for name in _typed(names)))


def load_evidence(
    model: FactorGraph, observations: list[str] | None, file: Path | None, id_column: str | None, sheet: str | None
) -> Evidence:
    """The trials of the file, or one trial, each with the `observations` as well."""
    variables = model.variables
    if file is not None:
        evidence = read_evidence(file, model, id_column=id_column, sheet=sheet)
    elif id_column is None and sheet is None:
        evidence = Evidence.of(variables, None)
    else:
        raise CortexBPError("--id-column and --sheet describe an evidence file; give one with --evidence")
    likelihoods, names = evidence.likelihoods.copy(), Matcher(variables.names)
    for text in _typed(observations):
        index, likelihood = _observation(variables, names, text)
        earlier = likelihoods[:, variables.span(index)]
        if (clash := (earlier != 1).any(axis=1) & (earlier != likelihood).any(axis=1)).any():
            trial = int(clash.argmax())
            in_file = (evidence.likelihoods[trial, variables.span(index)] != 1).any()
            place = f"trial {evidence.ids[trial] if evidence.ids else trial} of {file}" if in_file else "another -e"
            raise CortexBPError(f"-e {text} disagrees with {place} about {variables.names[index]!r}")
        earlier[:] = likelihood
    return replace(evidence, likelihoods=likelihoods)


def _observation(variables: Variables, names: Matcher, text: str) -> tuple[int, Floats]:
    """Names may hold an = themselves, so the text is split wherever both sides make sense."""
    splits = [(text[:at], text[at + 1 :]) for at, letter in enumerate(text) if letter == "="]
    if not splits:
        hint = " For a file, use --evidence" * os.path.isfile(text)
        raise CortexBPError(f"-e takes VARIABLE=STATE, or VARIABLE=0.8,0.2 for a likelihood, not {text!r}.{hint}")

    def reading(name: str, value: str) -> tuple[int, Floats]:
        index = names.index(name, "variable")
        return index, _likelihood(variables, index, value)

    readings = []
    for split in splits:
        with suppress(CortexBPError):
            readings.append(reading(*split))
    if len(readings) > 1:
        choices = " or ".join(repr(variables.names[index]) for index, _ in readings)
        raise CortexBPError(f"-e {text} could be about {choices}; give it in a file with --evidence")
    return readings[0] if readings else reading(*next((s for s in splits if names.candidates(s[0])), splits[0]))


def _likelihood(variables: Variables, index: int, value: str) -> Floats:
    states, numbers = variables.states(index), value.strip("[] ").split(",")
    # Loose matching comes last, since it would take the likelihood 1,0 for the state 1.
    if value.strip() not in states and len(numbers) > 1 and all(is_number(number.strip()) for number in numbers):
        return likelihood_of(variables, index, np.array(numbers, dtype=float))
    position = Matcher(states).index(value, "state", f"variable {variables.names[index]!r}")
    return likelihood_of(variables, index, states[position])
