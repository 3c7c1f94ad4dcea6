import subprocess
import sys


def test_importing_is_light():
    heavy = ["numba", "brian2", "pandas", "xarray", "matplotlib", "scipy", "networkx"]
    code = f"import sys, cortexbp; print([name for name in {heavy} if name in sys.modules])"
    assert subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout == "[]\n"
