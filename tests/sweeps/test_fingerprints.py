import sys

import pytest

from cortexbp.sweeps.fingerprints import UserCode

NOTEBOOK = """
import abc, dataclasses, enum, functools, logging, pathlib, re, threading, typing
import numpy as np, pandas as pd, scipy.special, scipy.stats
from scipy.stats import norm
import cortexbp as cb

GAIN, UNUSED = 2.5, "unused"
NAMES = {"alpha", "beta", "gamma", frozenset({"delta", "epsilon"})}
SETTINGS = {"weights": np.arange(5000.0), "schedule": cb.Sync(damping=0.125)}
MODEL = cb.generators.diagnostic(3, 2, seed=11)
TABLE = pd.DataFrame({"dose": [0.625], "who": ["ann"]})
NOISE = scipy.stats.gamma(1.75)
OTHERS = threading.Lock(), logging.getLogger("lab"), re.compile("a+"), pathlib.Path("data.csv"), np.random.rand

class Kind(enum.Enum):
    FAST = 31

class Pair(typing.NamedTuple):
    left: int = 32

class Base(abc.ABC):
    def apply(self, x):
        return x * 33

@dataclasses.dataclass(frozen=True)
class Rule(Base):
    size: int = 34
    extras: list = dataclasses.field(default_factory=list)

    @property
    def twice(self):
        return 35

    @functools.cached_property
    def slow(self):
        return 36

    @staticmethod
    def plain():
        return 37

RULE = Rule(38)

@functools.cache
def remembered(n):
    return 39 if n < 1 else remembered(n - 1)

@functools.singledispatch
def by_type(x):
    return 0

@by_type.register(int)
def _(x):
    return 40

@np.vectorize
def each(x):
    return x + 41

def scaled(factor):
    return lambda x: x * factor

def decorated(function):
    @functools.wraps(function)
    def wrapper(*arguments, **named):
        return function(*arguments, **named) | {"extra": 42}
    return wrapper

def helper(x, power=43, *, shift=44):
    return np.sin(x) - dict(first=x).get("first") + GAIN

triple, fixed = scaled(45), functools.partial(helper, shift=46)

MORE = [
    np.frompyfunc(lambda x: x + 49, 1, 1),
    functools.update_wrapper(functools.partial(helper, power=54), helper),
    functools.cache(functools.partial(helper, 51)),
    np.vectorize(abs, otypes=[float]),
    functools.partialmethod(helper, 52),
    functools.partial(np.maximum, 53),
    scipy.special.erf,
    np.add.reduce,
]

@decorated
def cell(x):
    class Local:
        value = 47
    used = SETTINGS, NAMES, MODEL, TABLE, NOISE, OTHERS, Kind, Pair(), RULE.twice, norm, MORE
    return {"y": [triple(v) + fixed(v) + remembered(2) + by_type(1) + each(v) for v in (x, 48)], "z": x in {"p", "q"}}
"""


def defined(source, name="__main__"):
    exec(compile(source, f"<cell {len(source)}>", "exec"), space := {"__name__": name})
    return space["cell"]


def digest(function):
    fingerprint = UserCode(function).fingerprint(function)
    assert not fingerprint.unreadable
    return fingerprint.digest


@pytest.mark.parametrize(
    ("old", "new"),
    [
        *((f"{number}", "99") for number in (*range(31, 50), *range(51, 55))),
        ("2.5", "2.75"),
        ('"delta"', '"zeta"'),
        ("np.arange(5000.0)", "np.arange(5000.0) * (np.arange(5000) != 2500)"),
        ("0.125", "0.25"),
        ("cb.Sync", "cb.TwoPass"),
        ("seed=11", "seed=12"),
        ("0.625", "0.5"),
        ('"ann"', '"bob"'),
        ("1.75", "2.0"),
        ("import norm", "import cauchy as norm"),
        ("a+", "b+"),
        ("data.csv", "more.csv"),
        ("np.random.rand", "np.random.randn"),
        ("np.sin", "np.cos"),
        ("(x) - dict", "(x) + dict"),
        ("[float]", "[int]"),
        ("special.erf", "special.erfc"),
        ("np.add", "np.multiply"),
        ("first=x", "second=x"),
    ],
)
def test_a_change_in_anything_that_it_uses_changes_a_function(old, new):
    assert NOTEBOOK.count(old) == 1
    assert digest(defined(NOTEBOOK.replace(old, new))) != digest(defined(NOTEBOOK))


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("import abc", "\n\n# Moved down the file.\nimport abc"),
        ('"unused"', '"other"'),
        ("def cell(x):", 'def cell(x):\n    """Now explained."""\n\n    # And commented.'),
        ("def scaled(factor):", "def unrelated(): pass\ndef scaled(factor: float):"),
    ],
)
def test_what_cannot_change_results_does_not_count(old, new):
    assert digest(defined(NOTEBOOK.replace(old, new))) == digest(defined(NOTEBOOK))


def test_calling_a_function_does_not_change_it():
    cell = defined(NOTEBOOK)
    before = digest(cell)
    cell(1.0)
    assert digest(cell) == before


def test_digests_hold_across_processes_and_hash_seeds(run):
    script = f"{NOTEBOOK}from {UserCode.__module__} import UserCode\nprint(UserCode(cell).fingerprint(cell).digest)"
    assert run(script, PYTHONHASHSEED="1") == run(script, PYTHONHASHSEED="2") == digest(defined(NOTEBOOK))


@pytest.mark.parametrize(
    ("source", "unused_counts"),
    [
        ("import lab.tools\ncell = lambda: lab.tools.helper()", False),
        ("from lab.tools import helper\ncell = lambda: helper()", False),
        ("def cell():\n    from lab.tools import helper\n    return helper()", False),
        ("def cell():\n    from lab import tools\n    return tools.helper()", False),
        ("def cell():\n    import lab.tools as tools\n    return tools.helper()", False),
        ("from lab import tools\ncell = lambda name: getattr(tools, name)()", True),
        ("def cell(name):\n    import lab.tools as t\n    return getattr(t, name)()", True),
        ("from lab import tools\ndef call(module): return module.helper()\ncell = lambda: call(tools)", False),
        ("from lab import tools\ncell = lambda name: vars(tools)[name]()", True),
        ("__package__ = 'lab'\ndef cell():\n    from . import tools\n    return tools.helper()", False),
        ("__package__ = 'lab'\ndef cell():\n    from .tools import helper\n    return helper()", False),
    ],
)
def test_helpers_in_the_users_other_modules_count(source, unused_counts, tmp_path, monkeypatch):
    (tmp_path / "lab").mkdir()
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)

    def digest_with(gain, unused):
        (tmp_path / "lab" / "tools.py").write_text(f"GAIN, UNUSED = {gain}, {unused}\ndef helper(): return GAIN")
        try:
            return digest(defined(source))
        finally:
            del sys.modules["lab"], sys.modules["lab.tools"]

    assert digest_with(1, 1) == digest_with(1, 1) != digest_with(2, 1)
    assert (digest_with(1, 1) != digest_with(1, 2)) == unused_counts


@pytest.mark.parametrize("lookup", ["globals()[name]", "eval(name)", "getattr(sys.modules[__name__], name)"])
def test_a_global_that_is_looked_up_by_name_counts(lookup):
    source = f"import sys\nGAIN, _i7, In = 1, 'a', ['b']\ncell = lambda name: {lookup}"
    assert digest(defined(source)) != digest(defined(source.replace("1", "2")))
    assert digest(defined(source)) == digest(defined(source.replace("'a', ['b']", "'later', ['history']")))


def test_an_attribute_is_not_taken_for_the_global_of_its_name():
    source = "status = 1\ncell = lambda run: run.status"
    assert digest(defined(source)) == digest(defined(source.replace("1", "2")))


@pytest.mark.parametrize("compiler", ["njit", "vectorize", "vectorize(['f8(f8)'])"])
def test_numba_functions_count_by_their_code(compiler):
    source = f"import numba\nfast = numba.{compiler}(lambda x: x + 1)\ncell = lambda x: fast(x)"
    assert digest(defined(source)) == digest(defined(source)) != digest(defined(source.replace("1", "2")))
