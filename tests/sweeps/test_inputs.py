"""A store notices an edit to anything that its cells read, and to nothing else."""

import functools
import importlib
import linecache
import os
import runpy
import shutil
import sqlite3
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path

import numpy as np
import pytest

import cortexbp as cb

changed = functools.partial(pytest.warns, RuntimeWarning, match="has changed")
pytestmark = pytest.mark.filterwarnings("error:.*(has changed|some cells read)")


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    (folder := tmp_path / "project").mkdir()
    monkeypatch.chdir(folder)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    return folder


def sweep(read, values=(1, 2), **options):
    """Each cell's result, and how many cells were run."""
    log = Path("../log").resolve()

    def cell(n):
        with log.open("a") as file:
            file.write("x")
        return {"y": n * float(read(n))}

    log.write_text("")
    return cb.sweep(cell, {"n": values}, store="../store", **options).y.values.tolist(), len(log.read_text())


def text(value):
    Path("data.txt").write_text(str(value))


def hdf5(value):
    import h5py

    with h5py.File("data.h5", "w") as file:
        file["gain"] = value


def from_hdf5(folder):
    import h5py

    with h5py.File(os.path.join(folder, "data") + ".h5") as file:  # No constant spells the path.
        return file["gain"][()]


def database(value):
    with closing(sqlite3.connect("data.db")) as connection:
        connection.execute(f"pragma user_version = {value}")


def from_database(_):
    with closing(sqlite3.connect(".".join(["data", "db"]))) as connection:
        return connection.execute("pragma user_version").fetchone()[0]


def from_thread(_):
    with ThreadPoolExecutor() as pool:
        return pool.submit(np.loadtxt, Path("data").with_suffix(".txt")).result()


def from_loader(_):
    spec = importlib.util.spec_from_file_location("settings", Path("data").with_suffix(".py"))
    spec.loader.exec_module(module := importlib.util.module_from_spec(spec))
    return module.GAIN


def from_program(_):
    return subprocess.check_output([sys.executable, "-S", Path("data").with_suffix(".py")])


def script(value):
    Path("data.py").write_text(f"print(GAIN := {value})")


def optional(_):
    try:
        return Path("data.txt").read_text()
    except FileNotFoundError:
        return 3


def later(value):
    """The file is there only from the second edit on."""
    if value == 4:
        Path("opt").mkdir()
        Path("opt/extra.txt").touch()


def from_uri(_):
    with closing(sqlite3.connect(f"{Path('data').resolve().as_uri()}.db?mode=ro", uri=True)) as connection:
        return connection.execute("pragma user_version").fetchone()[0]


def script_in_folder(value):
    Path("lib").mkdir(exist_ok=True)
    Path("lib/data.py").write_text(f"print({value})")


def from_shell(_):
    os.system(f'{sys.executable} -S "{Path("data").with_suffix(".py")}">scratch')
    value = Path("scratch").read_text()
    os.remove("scratch")
    return value


def optional_array(_):
    try:
        return np.loadtxt(Path("data").with_suffix(".txt"))
    except OSError:
        return 3


@functools.cache
def remembered():
    return Path("data").with_suffix(".txt").read_text()


@pytest.mark.parametrize(
    ("write", "read"),
    [
        (text, lambda _: np.loadtxt(Path("data").with_suffix(".txt"))),
        (text, from_thread),
        (text, lambda _: remembered()),
        (lambda value: value == 3 or text(value), optional),
        (hdf5, lambda _: from_hdf5(".")),
        (database, from_database),
        (script, lambda _: runpy.run_path(Path("data").with_suffix(".py"))["GAIN"]),
        (script, from_loader),
        (script, from_program),
        (script, from_shell),
        (script_in_folder, lambda _: subprocess.check_output([sys.executable, "-S", "data.py"], cwd="lib")),
        (database, from_uri),
        (text, lambda _: linecache.getline(str(Path("data").resolve().with_suffix(".txt")), 1)),
        (later, lambda _: 3 + os.path.exists("opt/extra.txt")),
        (later, lambda _: 3 + Path("opt/extra.txt").is_file()),
        (later, lambda _: 3 + Path("opt").exists()),
        (later, lambda _: 3 + len(list(Path().glob("opt/extra.txt")))),
        (lambda value: text(3) if value == 3 else os.remove("data.txt"), lambda _: 4 - Path("data.txt").exists()),
        (lambda value: value == 3 or text(value), optional_array),
        (lambda value: [Path(f"{k}.bif").touch() for k in range(value)], lambda _: len(list(Path().glob("*.bif")))),
        (lambda value: Path("data.bin").write_bytes(bytes(value)), lambda _: os.path.getsize("data.bin")),
    ],
)
def test_an_edit_makes_the_cells_run_again(write, read):
    write(3)
    read(0)  # A memo that is full before the sweep hides nothing.
    assert [sweep(read), sweep(read)] == [([3, 6], 2), ([3, 6], 0)]
    write(4)
    with changed():
        assert sweep(read) == ([4, 8], 2)
    assert sweep(read) == ([4, 8], 0)


def test_files_that_workers_read_count(workers, folder):
    def read(_):
        return from_hdf5(folder) + np.loadtxt(folder.joinpath("data").with_suffix(".txt"))

    text(1), hdf5(2)
    assert [sweep(read, **workers), sweep(read, **workers)] == [([3, 6], 2), ([3, 6], 0)]
    for write, expected in ((text, [7, 14]), (hdf5, [10, 20])):
        write(5)
        with changed():
            assert sweep(read, **workers) == (expected, 2)


def test_content_counts_and_not_times_and_an_undone_edit_costs_nothing():
    text(3)
    sweep(optional)
    before = os.stat("data.txt")
    text(4)
    os.utime("data.txt", ns=(before.st_atime_ns, before.st_mtime_ns))
    with changed():
        assert sweep(optional, [2]) == ([8], 1)
    text(3)
    assert sweep(optional) == ([3, 6], 0)


def test_a_copied_project_resumes_until_its_own_file_is_edited(folder, monkeypatch):
    text(3)
    sweep(optional)
    monkeypatch.chdir(shutil.copytree(folder, folder.with_name("copy")))
    assert sweep(optional) == ([3, 6], 0)
    text(4)
    with changed():
        assert sweep(optional) == ([4, 8], 2)


def test_what_a_cell_makes_for_itself_is_no_input():
    def read(n):
        cb.write(cb.BayesNet({"a": 2}, [cb.CPT("a", [], [1 - n / 4, n / 4])]), "scratch.bif")
        hdf5(n)
        with tempfile.TemporaryDirectory() as scratch:
            np.save(f"{scratch}/n.npy", n)
            return np.load(f"{scratch}/n.npy") * from_hdf5(".") * cb.read("scratch.bif").cpt("a")[1]

    assert [sweep(read), sweep(read)] == [([0.25, 4], 2), ([0.25, 4], 0)]


def test_looking_for_its_own_output_is_no_input():
    def read(n):
        if not os.path.isdir("out"):
            os.makedirs("out")
        if not (path := Path(f"out/{n}.txt").resolve()).exists():
            path.write_text("3")
        os.symlink(path, link := f"out/{n}.link")
        shutil.copystat(link, link, follow_symlinks=False)  # It looks `os.stat` up in `os.supports_follow_symlinks`.
        return 3

    stat = os.stat
    assert sweep(read) == ([3, 6], 2)
    shutil.rmtree("out")
    assert sweep(read) == ([3, 6], 0)
    assert os.stat is stat


def test_mending_the_file_of_a_failed_cell_costs_that_cell_alone():
    def read(n):
        return Path(f"{n}.txt").read_text()

    Path("1.txt").write_text("3"), Path("2.txt").write_text("oops")
    with pytest.raises(cb.SweepFailed):
        sweep(read)
    Path("2.txt").write_text("4")
    assert sweep(read) == ([3, 8], 1)


def test_a_file_that_a_failed_cell_left_in_a_memo_counts():
    def read(n):
        return float(remembered()) / (n - 1)

    text(3)
    with pytest.raises(cb.SweepFailed):
        sweep(read)
    text(4)
    with changed():
        assert sweep(read, [2]) == ([8], 1)


def test_a_memo_that_holds_the_old_file_is_refused():
    memo = {}

    def read(_):
        return memo.get("gain") or memo.setdefault("gain", optional(0))

    text(3)
    assert [sweep(read), sweep(read)] == [([3, 6], 2), ([3, 6], 0)]
    text(4)
    with pytest.raises(cb.CortexBPError, match=r"data\.txt changed.*restarted"):
        sweep(read)
    memo.clear()
    with changed():
        assert sweep(read) == ([4, 8], 2)


def test_an_edit_during_a_sweep_is_not_kept():
    def read(n):
        gain = optional(n)
        text(4)
        return gain

    text(3)
    with pytest.warns(RuntimeWarning, match="some cells read"):
        assert sweep(read) == ([3, 8], 2)
    with changed():
        assert sweep(read) == ([4, 8], 2)


def test_a_damaged_list_of_inputs_counts_as_a_change(folder):
    text(3)
    sweep(optional)
    next(folder.parent.glob("store/*/inputs/*")).write_text("")
    with changed():
        assert sweep(optional) == ([3, 6], 2)


MODULES = """
    import importlib, sys, warnings
    from pathlib import Path
    import cortexbp as cb
    {before}

    def cell(n, name):
        {body}
        return {{"y": n * gains.GAIN, "run": Path(sys.argv[0]).stat().st_mtime_ns}}

    try:
        result = cb.sweep(cell, {{"n": [1, 2], "name": ["gains"]}}, store="store", jobs={jobs})
        print(result.y.values.ravel().tolist(), result.run.values.ravel().tolist())
    except cb.CortexBPError as error:
        print(error)
"""


@pytest.mark.parametrize(
    ("before", "body", "jobs", "after_edit"),
    [
        ("", "import gains", 2, "changed: GAIN"),
        ("", "gains = importlib.import_module(name)", 2, "[4, 8]"),
        ("import gains", "gains = importlib.import_module(name)", 1, "[4, 8]"),
    ],
)
def test_modules_that_a_cell_imports_count_in_a_new_process(run, tmp_path, before, body, jobs, after_edit):
    source = MODULES.format(before=before, body=body, jobs=jobs)
    (tmp_path / "gains.py").write_text("GAIN = 3")
    assert (first := run(source)).startswith("[3, 6]")
    assert run(source) == first
    (tmp_path / "gains.py").write_text("GAIN = 2 + 2")
    assert after_edit in run(source)


def test_workers_that_outlive_an_edit_import_the_module_again(workers, folder, monkeypatch):
    def read(_):
        sys.path.append(str(folder))
        try:
            return importlib.import_module("lab_gains").GAIN
        finally:
            sys.path.pop()

    monkeypatch.syspath_prepend(folder)
    (folder / "lab_gains.py").write_text("GAIN = 3")
    assert sweep(read, **workers) == ([3, 6], 2)
    (folder / "lab_gains.py").write_text("GAIN = 2 + 2")
    del sys.modules["lab_gains"]
    with changed():
        assert sweep(read, **workers) == ([4, 8], 2)
    del sys.modules["lab_gains"]


def test_hdf5_is_watched_although_the_cell_is_the_first_to_import_it(run, tmp_path):
    source = """
        import cortexbp as cb

        def cell(name):
            import h5py
            with h5py.File(f"project/{name}.h5") as file:
                return {"y": file["gain"][()]}

        print(cb.sweep(cell, {"name": ["data"]}, store="store").y.item())
    """
    for value in (3, 4):
        hdf5(value)
        assert run(source) == str(value)
