from itertools import count
from pathlib import Path

import pytest

import cortexbp as cb
from cortexbp._util.progress import Progress
from cortexbp.cli.printing import table
from tests.analysis.cases import clique


def test_version(cli):
    assert cli("--version").out == f"cortexbp {cb.__version__}\n"


def test_info(cli):
    found, model = cli("info asia --json").json, cb.examples.asia()
    assert (found["variables"], found["factors"], found["loops"]) == (8, 8, 1)
    assert found["clusters"] == cb.wire(model, clusters=True).size._asdict()
    assert ["either", "yes,", "no", "lung,", "tub"] in cli("info asia").rows


def test_info_on_a_model_too_wide_for_clusters(cli):
    cb.write(cb.generators.ising_grid(70), "grid.uai")
    assert "out of reach" in cli("info grid.uai").out
    found = cli("info grid.uai --json").json
    assert (found["loops"], found["clusters"]) == (69**2, None)


def test_convert_never_replaces_its_input(cli):
    cli("convert asia asia.bif")
    assert "no names" in cli("convert asia.bif asia.uai.gz").out
    assert cb.read("asia.uai.gz").cpt("7") == pytest.approx(cb.examples.asia().cpt("dysp"))
    Path("link.net").symlink_to("asia.bif")
    assert "an input" in cli("convert asia.bif link.net", status=2).errors[0]


def test_compare(cli):
    cb.write(clique(-0.7, 0.05).model, "rivals.uai")
    line = "compare rivals.uai --schedules sync,random --seeds 3 --max-sweeps 300"
    found = cli(f"{line} --json --plot race.png").json
    sync, random = found["schedules"].values()
    assert (sync["converged"], sync["median_updates"], random["converged"]) == (0, None, 3)
    assert [run["seed"] for run in found["runs"]] == [0, 1, 2] * 2
    assert Path("race.png").read_bytes().startswith(b"\x89PNG")
    assert ["sync", "3", "0", "3", "-", "-", "-"] in [row[:7] for row in cli(line).rows]
    assert cli(f"{line} --damping 0.5 --json").json["schedules"]["sync"]["converged"] == 3


def test_learn_counts_complete_rows(cli):
    Path("days.csv").write_text("S,R,W,C\nyes,no,yes,no\nno,no,no,no\nno,yes,yes,yes\nno,no,no,yes\n")
    found = cli("learn sprinkler days.csv out.bif --pseudocount 1 --frozen R --json --plot curve.png").json
    assert (found["status"], found["rows"]) == ("converged", 4)
    learned = cb.read("out.bif")
    assert (learned.cpt("S")[1], learned.cpt("R")[1]) == pytest.approx((2 / 6, 0.02))
    assert "Wrote online.net" in cli("learn sprinkler days.csv online.net --online").out
    assert cb.read("online.net").cpt("S")[1] == pytest.approx(1 / 4)


def test_tables_align_wide_letters_and_spell_out_control_codes():
    _, *rows = table({"name": ["雨", "\x1b[2J"]}, {"p": ["0.5", "0.125"]})
    assert rows == ["雨         0.5", r"\x1b[2J  0.125", ""]


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("run", "MODEL"),
        ("rnu asia", "'run'"),
        ("run asia --dampin 1", "--damping"),
        ("run asia --seed x", "--seed"),
        ("run asia -e", "-e"),
        ("info asia more", "more"),
        ("info ~copy.bif", "No such file"),
        pytest.param(f"compare asia --seeds {10**400}", "seeds must be", id="seeds"),
    ],
)
def test_a_usage_error_is_one_line(cli, line, cause):
    found = cli(line, status=2)
    assert (found.out, len(found.errors)) == ("", 1)
    assert found.errors[0].startswith("error: ")
    assert cause in found.errors[0]


def test_no_arguments_give_the_help(cli):
    assert "convert" in cli("").out


@pytest.mark.parametrize("name", ["-", "/dev/stdout"])
def test_csv_on_standard_output(cli, name):
    printed = cli("exact sprinkler -e W=yes --out kept.csv --out", name).out
    assert printed.encode() == Path("kept.csv").read_bytes()
    assert "both want" in cli("run asia --json --out", name, status=2).errors[0]


def test_learn_shares_a_table(cli):
    Path("days.csv").write_text("S,R\nyes,no\nyes,no\nyes,no\nno,no\n")
    cli("learn sprinkler days.csv out.bif --shared s,R")
    assert [cb.read("out.bif").cpt(name)[1] for name in "SR"] == pytest.approx([3 / 8, 3 / 8])


def test_learn_saves_what_it_has_on_ctrl_c(cli, monkeypatch):
    Path("days.csv").write_text("W,C\nyes,no\nno,no\nyes,yes\n")
    options = "--tol 0 --max-iterations"
    advance, calls = Progress.advance, count()

    def interrupted(bar, amount=1):
        if bar._description == "learning" and next(calls) == 3:
            raise KeyboardInterrupt
        advance(bar, amount)

    monkeypatch.setattr(Progress, "advance", interrupted)
    found = cli(f"learn sprinkler days.csv cut.bif --json {options} 1000", status=130).json
    assert (found["interrupted"], found["status"]) == (True, "unsettled")
    cli(f"learn sprinkler days.csv whole.bif {options} {found['iterations']}")
    assert Path("cut.bif").read_text() == Path("whole.bif").read_text()


def test_names_typed_in_an_ascii_locale(cli):
    cb.write(cb.BayesNet({"fièvre": ["élevée", "non"]}, [cb.CPT("fièvre", [], [0.5, 0.5])]), "m.bif")
    typed = "fièvre=élevée".encode().decode("ascii", "surrogateescape")
    assert cli("exact m.bif --json -e", typed).json["beliefs"] == {"fièvre": {"élevée": 1, "non": 0}}


def test_a_table_of_one_trial_shows_beliefs_of_a_large_model(cli):
    cb.write(cb.generators.chain(400, 2), "chain.uai")
    Path("one.csv").write_text("id,0\nx,1\n")
    found = cli("exact chain.uai --evidence one.csv")
    assert ["1", "1.00000"] in found.rows
    assert "Of 400 variables, these are the first 20" in found.out


def test_learn_from_a_bare_structure_and_a_labs_table(cli):
    Path("shape.net").write_text("node a { states = (x y); } node b { states = (u v); } potential (b | a) { }")
    Path("lab.csv").write_text("subject,a,b\ns1,x,u\ns1,x,v\ns2,x,v\ns2,y,u\n")
    printed = cli("learn shape.net lab.csv out.bif").out
    assert all(words in printed for words in ("Labels, not variables: subject", "a, b, which started uniform"))
    assert cb.read("out.bif").cpt("b")[0] == pytest.approx([1 / 3, 2 / 3], abs=1e-6)
    assert "--frozen a" in cli("learn shape.net lab.csv out.bif --frozen a", status=2).errors[0]
    for line in ("run shape.net", "exact shape.net", "convert shape.net other.bif"):
        assert "cortexbp learn" in cli(line, status=2).errors[0]
