import os
import subprocess
import sys

import pytest

import cortexbp as cb
from cortexbp._util.files import replacing


def test_importing_is_light():
    heavy = ["numba", "brian2", "pandas", "xarray", "matplotlib", "scipy", "networkx"]
    code = f"import sys, cortexbp; print([name for name in {heavy} if name in sys.modules])"
    assert subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout == "[]\n"


def run_kernel(folder, **environment):
    script = "from package.outer import outer; print(outer())"
    done = subprocess.run(
        [sys.executable, "-B", "-c", script],
        cwd=folder,
        env=os.environ | environment,
        capture_output=True,
        text=True,
        check=True,
    )
    return done.stdout.strip()


def test_a_kernel_follows_its_callees_and_needs_no_cache(tmp_path):
    package = tmp_path / "package"
    package.mkdir()
    header = "from cortexbp._util.compiling import helper, kernel\n"
    (package / "outer.py").write_text(f"{header}from package.inner import inner\n@kernel\ndef outer(): return inner()")
    for value in ("1", "2"):
        (package / "inner.py").write_text(f"{header}@helper\ndef inner(): return {value}")
        assert run_kernel(tmp_path) == value
    # A file where each cache folder should be makes it unwritable, even for root.
    (package / "__pycache__").rename(tmp_path / "old cache")
    (package / "__pycache__").touch()
    blocked = str(package / "__pycache__")
    assert run_kernel(tmp_path, HOME=blocked, XDG_CACHE_HOME=blocked, NUMBA_CACHE_DIR="") == "2"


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
