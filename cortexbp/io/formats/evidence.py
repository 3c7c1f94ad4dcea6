"""Evidence files: tables, JSON, and the UAI competition's two dialects."""

import json
from collections import Counter
from dataclasses import replace
from typing import Any

import numpy as np

from cortexbp._util import memory
from cortexbp._util.arrays import ranges
from cortexbp._util.files import PathLike
from cortexbp.errors import CortexBPError, TooLarge, unknown_name
from cortexbp.io.formats.columns import ID, UNOBSERVED, Columns, trial_ids
from cortexbp.io.formats.sheets import text_sheets, workbook_sheets
from cortexbp.io.formats.source import Source, suffix_of
from cortexbp.io.formats.stream import Stream, without_comments
from cortexbp.io.formats.tables import read_table
from cortexbp.model import Evidence, FactorGraph, Variables
from cortexbp.model.factors import located

_SEPARATORS = {".csv": ",", ".tsv": "\t", ".tab": "\t", ".txt": "\t"}


@memory.without_collection()
def read_evidence(
    path: PathLike, model: FactorGraph, *, id_column: str | None = None, sheet: str | None = None
) -> Evidence:
    """Read evidence for `model` from a .csv, .tsv, .xlsx, .json or UAI .evid file, gzipped or not.

    A table or a JSON list is a batch, even of one trial. The column `id_column`, by default one called id or
    trial that is no variable, labels the trials. `sheet` picks a worksheet where several hold evidence.
    """
    suffix = suffix_of(path, (*_SEPARATORS, ".xlsx", ".json", ".evid"), "an evidence")
    if not isinstance(model, FactorGraph):
        raise CortexBPError(f"read_evidence(path, model) needs a model, not {model!r:.80}")
    if sheet is not None and suffix != ".xlsx":
        raise CortexBPError(f"{path}: only an .xlsx file has worksheets to choose from")
    if suffix == ".evid":
        if id_column is not None:
            raise CortexBPError(f"{path}: UAI evidence has no id column")
        source = Source.read(path)
        return _from_uai(Stream(source.path, without_comments(source)), model.variables)
    columns = Columns(model.variables, None if id_column is None else str(id_column))
    if suffix == ".json":
        return _from_json(Source.read(path), columns)
    if suffix in _SEPARATORS:
        return read_table(text_sheets(path, _SEPARATORS[suffix]), columns)
    sheets = workbook_sheets(path)
    if not (chosen := [one for one in sheets if sheet in (None, one.title)]):
        raise unknown_name("worksheet", sheet, [one.title for one in sheets], str(path))
    return read_table(chosen, columns)


def _from_json(source: Source, columns: Columns) -> Evidence:
    try:
        with located(source.path):
            # Numbers stay as written, since the states 1 and 1.0 may differ.
            given = json.loads(source.text, object_pairs_hook=_without_repeats, parse_int=str, parse_float=str)
    except json.JSONDecodeError as error:
        raise source.error(error.pos, f"bad JSON: {error.msg}") from None
    except RecursionError:
        raise TooLarge(f"{source.path}: the JSON nests too deeply; evidence needs three levels at most") from None
    batch, trials, ids, id_name = isinstance(given, list), [], [], "trial"
    known: dict[tuple[str, ...], list[int]] = {}
    for number, seen in enumerate(given if batch else [given]):
        with located(f"{source.path}: trial {number}" if batch else source.path):
            if not isinstance(seen, dict):
                raise CortexBPError('expected an object such as {"variable": "state"}, or a list of them')
            if (keys := tuple(seen)) not in known:
                known[keys] = columns.meanings(keys)
            values = dict(zip(known[keys], seen.values(), strict=True))
            if ID in values:
                ids.append("" if (label := values.pop(ID)) is None else str(label))
                id_name = keys[known[keys].index(ID)].strip()
            if len(ids) not in (0, number + 1):
                raise CortexBPError(f"some trials have the key {id_name!r} and others don't")
            names = columns.variables.names
            trials.append({names[at]: _observation(columns, at, value) for at, value in values.items()})
    with located(source.path):
        evidence = Evidence.of(columns.variables, trials if batch else trials[0])
    return replace(evidence, ids=trial_ids(ids) or None, id_name=id_name)


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    if len(found := dict(pairs)) < len(pairs):
        raise CortexBPError(f"the key {Counter(key for key, _ in pairs).most_common(1)[0][0]!r} is repeated")
    return found


def _observation(columns: Columns, variable: int, value: object) -> object:
    """A state's exact name, None, or a likelihood as it was given."""
    if value is None or isinstance(value, list | dict):
        return value
    state = columns.state(variable, json.dumps(value) if isinstance(value, bool) else str(value))
    return None if state == UNOBSERVED else columns.variables.states(variable)[state]


def _from_uai(stream: Stream, variables: Variables) -> Evidence:
    """`k` pairs of positions (variable, state), or in the style of 2010 a count of such samples first."""
    first = stream.count(0, "the number of observations")
    heads = [0]
    if first and len(stream.values) != 1 + 2 * first:
        heads, position = [], 1
        for _ in range(first):
            heads.append(position)
            position += 1 + 2 * stream.count(position, f"its {first:,} observations, or samples, are complete")
        stream.need(position, "the end of its last sample")
        stream.finish(position, f"its {first:,} observations, or samples")
    size = 8.0 * len(heads) * (len(variables) + variables.units)
    memory.require(size, f"evidence for {len(heads):,} trials", "Split the file")
    counts = stream.values[heads].astype(np.int64)
    at, trials = ranges(np.array(heads) + 1, counts, step=2), np.repeat(np.arange(len(heads)), counts)
    observed = stream.integers(at, "a variable", 0, len(variables) - 1)
    seen = stream.integers(at + 1, "a state", 0, variables.cardinalities[observed] - 1)
    states = np.full((len(heads), len(variables)), UNOBSERVED)
    states[trials, observed] = seen
    if (clash := states[trials, observed] != seen).any():
        raise stream.error(at[clash][0], f"variable {observed[clash][0]} is observed in two states")
    return Evidence.from_states(variables, states if len(heads) > 1 else states[0])
