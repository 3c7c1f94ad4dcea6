import os
from concurrent.futures import ThreadPoolExecutor

import pytest

import cortexbp as cb
from cortexbp._util.files import replacing

posix = pytest.mark.skipif(os.name != "posix", reason="needs POSIX permissions and pipes")


@posix
@pytest.mark.parametrize("mode", [0o600, 0o664])
def test_a_replaced_file_keeps_its_permissions_and_its_link(tmp_path, mode):
    (old := tmp_path / "old.bif").write_text("old")
    old.chmod(mode)
    (link := tmp_path / "link.bif").symlink_to(old)
    with replacing(link) as temporary:
        temporary.write_text("new")
        assert temporary.stat().st_mode & 0o077 == 0
    assert (old.read_text(), old.stat().st_mode & 0o777, link.is_symlink()) == ("new", mode, True)


def test_a_failure_leaves_the_old_file_and_nothing_else(tmp_path):
    (old := tmp_path / "old.bif").write_text("old")
    with pytest.raises(cb.CortexBPError, match="holds only Bayesian networks"):
        cb.write(cb.generators.ising_grid(2), old)
    assert (old.read_text(), list(tmp_path.iterdir())) == ("old", [old])


@posix
def test_a_pipe_is_written_into(tmp_path):
    os.mkfifo(pipe := tmp_path / "pipe.uai")
    with ThreadPoolExecutor() as pool:
        text = pool.submit(pipe.read_text)
        cb.write(cb.examples.asia(), pipe)
    assert text.result().startswith("BAYES\n8\n")
    assert pipe.is_fifo()


@pytest.mark.parametrize("locked", ["file", "folder"])
def test_what_is_read_only_is_refused(tmp_path, monkeypatch, locked):
    (old := tmp_path / "old.bif").write_text("old")
    # Permissions do not bind a superuser, who may be running the tests.
    monkeypatch.setattr(os, "access", lambda path, _: not path.samefile(old if locked == "file" else tmp_path))
    with pytest.raises(cb.CortexBPError, match=f"the {locked} .*is read-only"):
        cb.write(cb.examples.asia(), old)
    assert old.read_text() == "old"


def test_text_that_a_file_cannot_hold_is_refused(tmp_path):
    with pytest.raises(cb.CortexBPError, match="cannot hold the state"):
        cb.write(cb.BayesNet({"a": ["\udc80", "?"]}, [cb.CPT("a", [], [0.5, 0.5])]), tmp_path / "a.bif")
    with pytest.raises(cb.CortexBPError, match="expected the path"):
        cb.read("a\0.bif")


def test_a_failed_write_leaves_the_old_file(tmp_path):
    path = tmp_path / "results.csv"
    path.write_text("old")

    def fill_the_disk():
        with replacing(path) as temporary:
            temporary.write_text("half")
            raise OSError(28, "No space left on device")

    with pytest.raises(cb.CortexBPError, match="No space left"):
        fill_the_disk()
    assert [(file.name, file.read_text()) for file in tmp_path.iterdir()] == [("results.csv", "old")]
