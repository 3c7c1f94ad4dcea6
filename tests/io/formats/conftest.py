import numpy as np
import pytest

import cortexbp as cb


@pytest.fixture
def saved(tmp_path, monkeypatch):
    """Write text or bytes to a file in the working folder, and give its name."""
    monkeypatch.chdir(tmp_path)

    def save(name, content):
        (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
        return name

    return save


@pytest.fixture
def lopsided():
    """A network with no symmetry that could hide a wrong order, and with a child before its parents."""
    rng = np.random.default_rng(3)
    sizes = {"c": 2, "a": 3, "b": 2, "d": 4}
    parents = {"a": [], "b": ["a"], "c": ["b", "a"], "d": ["a", "c", "b"]}
    cpts = [
        cb.CPT(child, its, rng.dirichlet(np.full(sizes[child], 0.4), [sizes[name] for name in its]))
        for child, its in parents.items()
    ]
    states = {name: [f"{name}{state}" for state in range(size)] for name, size in sizes.items()}
    return cb.BayesNet(states, cpts, name="lopsided")
