import numpy as np
import pytest

import cortexbp as cb
from tests.support import answer_cases


@pytest.mark.parametrize("case", answer_cases("formats/"))
def test_files_of_other_tools(shared, case):
    path = shared / case["file"]
    if case.get("refuse"):
        with pytest.raises(cb.CortexBPError, match=rf"{path.name}:\d+: "):
            cb.read(path)
        return
    posterior = cb.exact(cb.read(path), case["evidence"])
    assert set(posterior.beliefs) == set(case["marginals"])
    for name, expected in case["marginals"].items():
        assert dict(posterior.beliefs[name]) == pytest.approx(expected, abs=1e-6)
    if "log_evidence" in case:
        assert posterior.log_evidence == pytest.approx(case["log_evidence"], abs=1e-6)


@pytest.mark.parametrize(("name", "tool"), [("pgmpy1_survey.uai", "pgmpy"), ("pyagrum3_survey.xdsl", "pyAgrum")])
def test_writers_that_break_the_standard_are_named(shared, name, tool):
    with pytest.raises(cb.CortexBPError, match=rf":\d+: .*{tool}"):
        cb.read(shared / "formats" / "nonstandard" / name)


def test_competition_evidence_gives_the_official_answers(shared, tmp_path):
    stem = shared / "uai" / "Promedus_24.uai"
    model = cb.read(stem)
    posterior = cb.exact(model, cb.read_evidence(f"{stem}.evid", model))
    for suffix, tolerance in (("MAR", 1e-6), ("PR", 1e-4)):
        cb.write_results(posterior, tmp_path / f"ours.{suffix}")
        ours = (tmp_path / f"ours.{suffix}").read_text().split()
        official = stem.with_name(f"{stem.name}.{suffix}").read_text().split()
        assert ours[0] == official[0]
        np.testing.assert_allclose(np.array(ours[1:], float), np.array(official[1:], float), atol=tolerance)


def test_large_noisy_max_nodes_stay_compact(shared, tmp_path):
    model = cb.read(shared / "formats" / "xdsl" / "noisymax_letters.xdsl")
    cb.write(model, tmp_path / "again.xdsl")
    assert sorted(len(gate.effects) for gate in cb.read(tmp_path / "again.xdsl").gates) == [16, 20]
