"""Damaged copies of the files that we write are read, or raise CortexBPError and nothing else."""

import io
import random
import re
import zipfile

import openpyxl
import pytest

import cortexbp as cb

ROUNDS = 400
WORDS = [
    *b"0 -1 1.5 1e308 1e999 nan inf 99999999999999999999 4294967296 60 table default property a a0 id null".split(),
    *(bytes([byte]) for byte in b"{}()[];,|\"'<>&%#=\\\n\0\xff"),
    b"/*",
    b"//",
]

pytestmark = pytest.mark.filterwarnings("error")


def mutated(data, rng):
    pieces = re.findall(rb"[\w.]+|.", data, re.DOTALL)
    for _ in range(rng.choice([1, 1, 2, 4])):
        at, other = rng.randrange(len(pieces) + 1), rng.randrange(len(pieces) + 1)
        span = slice(at, at + rng.choice([0, 1, 1, 1, 5, 40, len(pieces)]))
        pieces[span] = rng.choice(
            [[], [rng.choice(WORDS)], [rng.choice(WORDS)], pieces[other : other + 1], pieces[other : other + 30]]
        )
    return b"".join(pieces)


def fuzz(path, variants, read):
    refused = 0
    for data in variants:
        path.write_bytes(data)
        try:
            read(path)
        except cb.CortexBPError as error:
            refused += 1
            if path.name not in str(error):
                raise
    assert refused > 0


def variants_of(data, rounds=ROUNDS):
    rng = random.Random(0)
    return (mutated(data, rng) for _ in range(rounds))


@pytest.mark.parametrize("suffix", [".bif", ".xmlbif", ".net", ".xdsl", ".uai", ".fg", ".bif.gz"])
def test_models(lopsided, tmp_path, suffix):
    cpts = [cb.CPT(name, lopsided.parents(name), lopsided.cpt(name).round(3)) for name in lopsided.variables]
    gate = cb.NoisyOr("e", {"b": 0.5, "c": 0.25}, leak=0.125)
    cb.write(cb.BayesNet({**lopsided.variables, "e": ["yes", "no"]}, [*cpts, gate]), path := tmp_path / f"a{suffix}")
    fuzz(path, variants_of(path.read_bytes()), cb.read)


@pytest.mark.parametrize(
    ("suffix", "data"),
    [
        (".csv", b'A title\nid,a,b\n1,a0,b1\n"x",,b0\n3,a2,\n'),
        (".json", b'[{"id": 1, "a": "a0", "b": [0.5, 1]}, {"id": 2, "c": {"c0": 1, "c1": 2}, "d": null}]'),
        (".evid", b"2\n2 0 1 3 2\n1 1 2\n"),
    ],
)
def test_evidence(lopsided, tmp_path, suffix, data):
    fuzz(tmp_path / f"a{suffix}", variants_of(data), lambda path: cb.read_evidence(path, lopsided))


def test_workbooks(lopsided, tmp_path):
    book = openpyxl.Workbook()
    for row in (["id", "a", "b"], [1, "a0", "b1"], [2, None, "b0"]):
        book.active.append(row)
    book.active.merge_cells("B2:B3")
    book.save(clean := io.BytesIO())
    original, sheet = zipfile.ZipFile(clean), "xl/worksheets/sheet1.xml"

    def repacked(xml):
        with zipfile.ZipFile(packed := io.BytesIO(), "w") as archive:
            for name in original.namelist():
                archive.writestr(name, xml if name == sheet else original.read(name))
        return packed.getvalue()

    variants = [*map(repacked, variants_of(original.read(sheet), ROUNDS // 4)), clean.getvalue()[:-30]]
    fuzz(tmp_path / "a.xlsx", variants, lambda path: cb.read_evidence(path, lopsided))
