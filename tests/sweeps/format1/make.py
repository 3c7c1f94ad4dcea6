"""Makes the stores in this folder. Run it here with cortexbp 0.1.0, which wrote format 1."""

from contextlib import suppress
from dataclasses import dataclass

import numpy as np
import xarray as xr

import cortexbp as cb

assert cb.__version__ == "0.1.0"


def arrays(gain, steps):
    time = np.arange(steps) / 10
    trace = xr.DataArray(gain * time, {"time": time, "late": ("time", time > 0)}, "time", attrs={"units": "Hz"})
    return {"trace": trace, "belief": {"no": 0.25, "yes": 0.75}, "status": "fine", "ok": True, "none": None}


def stopped(a, b):
    if (a, b) == (2, "y"):
        raise KeyboardInterrupt
    return {"text": a * b}


def widened(a, b=0):
    return {"y": 10 * a + b}


@dataclass
class Option:
    gain: float = 1.0
    note: str = ""


cb.sweep(arrays, {"gain": [0.5, 2], "steps": [2, 3]}, store="arrays")
with suppress(KeyboardInterrupt):
    cb.sweep(stopped, {"a": [1, 2], "b": ["x", "y"]}, store="interrupted")
cb.sweep(lambda x: {"inverse": 1 / x}, {"x": [-2, 0, 4]}, store="failed", on_error="mark")
cb.sweep(widened, {"a": [1]}, store="widened")
cb.sweep(widened, {"b": [5], "a": [1.0, 2.5]}, store="widened")
options = [Option(2, "a, b=c"), Option(3, "long " * 30)]
cb.sweep(lambda option, on: {"y": option.gain}, {"option": options, "on": [True]}, store="objects")
cb.sweep(lambda who, span, n: {"y": who + span}, {"who": ["7", "12"], "span": ["(0, 1"], "n": [3]}, store="texts")
for value in (1, 2):  # Two values with one label
    cb.sweep(lambda data: {"y": data[0]}, {"data": [np.full(99, value)]}, store="alike")
cb.sweep(lambda: {"y": 1}, {}, store="single")
