"""The memory limit is half of the least that the machine, a container, Slurm or `ulimit` allows."""

import os
import subprocess
import sys
from functools import partial

import psutil
import pytest

import cortexbp as cb
from cortexbp._util import memory

MB = 2**20
V1 = "40 36 0:36 {} /sys/fs/cgroup/memory rw,relatime shared:9 - cgroup cgroup rw,memory\n"
V2 = "46 36 0:42 {} /sys/fs/cgroup rw,nosuid - cgroup2 cgroup2 rw\n"
UNLIMITED = 9223372036854771712


@pytest.fixture
def system(tmp_path, monkeypatch):
    """Puts mock files in the place of /proc and /sys."""
    for name in [name for name in os.environ if name.startswith("SLURM_") or name == memory.LIMIT_VARIABLE]:
        monkeypatch.delenv(name)
    monkeypatch.setattr(memory, "_cgroup_limits", partial(memory._cgroup_limits, tmp_path))
    monkeypatch.setattr(memory, "_left_under_rlimits", list)

    def system(groups, mounts, files):
        files = {f"sys/fs/cgroup/{name}": text for name, text in files.items()}
        for name, text in (files | {"proc/self/cgroup": groups, "proc/self/mountinfo": mounts}).items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(f"{text}\n")

    return system


@pytest.mark.parametrize(
    ("groups", "mounts", "files"),
    [
        ("0::/", V2.format("/"), {"memory.max": 200 * MB}),
        ("0::/a", V2.format("/"), {"a/memory.max": "max", "a/memory.high": 200 * MB}),
        (
            "0::/slurm/job_7/step_0",
            V2.format("/"),
            {
                "slurm/job_7/step_0/memory.max": "max",
                "slurm/job_7/memory.max": 200 * MB,
                "slurm/memory.max": 900 * MB,
                "slurm/job_8/memory.max": MB,
            },
        ),
        (
            "5:cpu:/other\n4:memory:/slurm/job_7/step_0\n0::/",
            V1.format("/") + V2.format("/"),
            {
                "memory/slurm/job_7/step_0/memory.limit_in_bytes": UNLIMITED,
                "memory/slurm/job_7/memory.limit_in_bytes": 200 * MB,
                "memory/other/memory.limit_in_bytes": MB,
            },
        ),
        ("4:cpu,memory:/docker/f00/in", V1.format("/docker/f00"), {"memory/in/memory.limit_in_bytes": 200 * MB}),
        ("4:memory:/pod/f00", V1.format("/pod/f00"), {"memory/memory.stat": f"hierarchical_memory_limit {200 * MB}"}),
    ],
    ids=["v2", "v2 high", "v2 Slurm", "v1 Slurm", "v1 container", "v1 hidden parent"],
)
def test_control_groups(system, groups, mounts, files):
    system(groups, mounts, files)
    assert memory.limit() == 100 * MB
    with pytest.raises(cb.TooLarge):
        memory.require(101 * MB, "this", "Do less")


@pytest.mark.parametrize("groups", [None, "nonsense", "0::/"])
def test_with_no_limit_the_machine_decides(system, groups):
    if groups:
        system(groups, V2.format("/"), {"memory.max": "max"})
    assert memory.limit() == psutil.virtual_memory().total / 2


@pytest.mark.parametrize("asked", [{"MEM_PER_NODE": 200}, {"MEM_PER_NODE": 0, "MEM_PER_CPU": 50, "CPUS_ON_NODE": 4}])
def test_slurm_without_control_groups(system, monkeypatch, asked):
    for name, value in asked.items():
        monkeypatch.setenv(f"SLURM_{name}", str(value))
    assert memory.limit() == 100 * MB
    monkeypatch.setenv(memory.LIMIT_VARIABLE, "3")
    assert memory.limit() == 3e9


@pytest.mark.skipif(sys.platform != "linux", reason="other systems do not enforce these limits")
@pytest.mark.parametrize(("kind", "usage"), [("RLIMIT_AS", "vms"), ("RLIMIT_DATA", "data")])
def test_what_fits_the_limit_can_be_allocated_under_an_rlimit(kind, usage):
    script = f"""
import psutil, resource
from cortexbp._util import memory
used = psutil.Process().memory_info().{usage}
resource.setrlimit(resource.{kind}, (used + 200 * 2**20, resource.getrlimit(resource.{kind})[1]))
print(len(bytes(int(memory.limit()))))
"""
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True)
    assert int(done.stdout) == pytest.approx(100 * MB, rel=0.05)
