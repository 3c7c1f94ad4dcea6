"""Fingerprints: digests of values and functions that follow their content, and are the same in every process.

The user's functions and classes count by their code and by everything that it names. Those of libraries count by
name. Where it is unclear whether something matters, it counts: a needless change costs time, and a missed one gives
wrong results.
"""

import dis
import gc
import hashlib
import inspect
import io
import os
import pickle
import re
import site
import sys
import sysconfig
import threading
from collections.abc import Callable, Iterator, Set
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cache, cached_property, lru_cache, partial
from importlib.util import find_spec
from itertools import pairwise
from pathlib import PurePath
from types import CodeType, FunctionType, MappingProxyType, MethodType, ModuleType
from typing import Any

import numpy as np

from cortexbp.model import Variables

MEMOISED = type(lru_cache(print))
_LITERALS = frozenset({type(None), bool, int, float, complex, str, bytes, range, type(...)})
_LOCKS = (type(threading.Lock()), type(threading.RLock()))
_CALLING_FLAGS = inspect.CO_VARARGS | inspect.CO_VARKEYWORDS | inspect.CO_GENERATOR | inspect.CO_COROUTINE
# Code that uses one of these may reach a global, or a module's attribute, without naming it.
_ANY_GLOBAL = frozenset({"globals", "eval", "exec"})
ANY_ATTRIBUTE = frozenset({"getattr", "hasattr", "attrgetter", "methodcaller", "getmembers", "vars", "dir", "__dict__"})
_NOT_USERS_GLOBAL = re.compile(r"__.*|In|Out|exit|quit|get_ipython|_i*\d*|_[iod]h")  # Python's and a notebook's
_NAMING = frozenset(dis.opname[opcode] for opcode in dis.hasname)
# Python fills these in, some of them lazily, and none changes what a class does.
_CLASS_BOOKKEEPING = frozenset({
    "__module__", "__doc__", "__dict__", "__weakref__", "__slotnames__", "__firstlineno__", "__static_attributes__",
    "__annotations__", "__annotate_func__", "__annotations_cache__", "__classdictcell__",
    "__dataclass_fields__", "__dataclass_params__", "__orig_bases__", "__parameters__", "_abc_impl",
})  # fmt: skip


@dataclass
class Fingerprint:
    """A value's digest, and what was met while reading the value."""

    digest: str = ""
    variables: dict[str, str] = field(default_factory=dict)  # the digest of each variable, to say which one changed
    modules: set[str] = field(default_factory=set)  # the user's
    names: set[str] = field(default_factory=set)  # of globals and attributes, in the user's code
    texts: set[str] = field(default_factory=set)  # any of which may name a file or a module
    memos: list[Any] = field(default_factory=list)  # functions under `functools.cache`
    unreadable: list[str] = field(default_factory=list)  # the types of objects whose content could not be read


class UserCode:
    """Tells the user's modules from libraries: Python's own, installed packages, and cortexbp."""

    def __init__(self, function: Callable[..., Any]) -> None:
        """The package of the swept function is the user's even if it is installed."""
        while isinstance(function, partial):
            function = function.func
        home = getattr(function, "__module__", None) or "__main__"
        self._known = {home.partition(".")[0]: True, "__main__": True, "cortexbp": False}

    def includes(self, module: str | None) -> bool:
        package = (module or "__main__").partition(".")[0]
        if package not in self._known:
            self._known[package] = _is_outside_libraries(package)
        return self._known[package]

    def loaded_files(self) -> dict[str, str]:
        """The source file of each of the user's modules that this process has imported, the main script aside."""
        # `getattr` would make a lazy module load.
        modules = {name: module for name, module in sys.modules.copy().items() if type(module) is ModuleType}
        files = {name: str(vars(module).get("__file__")) for name, module in modules.items() if name[:2] != "__"}
        return {name: file for name, file in files.items() if file.endswith(".py") and self.includes(name)}

    def fingerprint(self, value: object, names: Set[str] = frozenset()) -> Fingerprint:
        """`names` are those in other code that will be handed the value."""
        reader = _Fingerprinter(self, names)
        try:
            reader.found.digest = hashed(reader.token(value) + reader.module_attributes())
        except RecursionError:
            reader.found.unreadable.append(f"deeply nested {type(value).__name__}")
            reader.found.digest = str(id(value))
        return reader.found


def hashed(text: str) -> str:
    return hashlib.sha256(text.encode(errors="surrogatepass")).hexdigest()[:32]


@cache
def library_folders() -> tuple[str, ...]:
    folders = [sysconfig.get_path("stdlib"), *site.getsitepackages(), site.getusersitepackages()]
    return tuple(os.path.realpath(folder) + os.sep for folder in folders)


def _is_outside_libraries(package: str) -> bool:
    spec = getattr(sys.modules[package], "__spec__", None) if package in sys.modules else find_spec(package)
    if spec is None:  # Made in memory, as by a notebook or `runpy`.
        return True
    places = [spec.origin] if spec.has_location else spec.submodule_search_locations
    if not places:
        return package not in sys.stdlib_module_names
    return not any(os.path.realpath(str(place)).startswith(library_folders()) for place in places)


class _Fingerprinter:
    """Turns one value, and all that it leads to, into text."""

    def __init__(self, user_code: UserCode, other_names: Set[str]) -> None:
        self._user_code, self._other_names = user_code, other_names
        self.found, self._depth = Fingerprint(), 0
        self._seen: dict[int, tuple[object, str]] = {}  # Holds each object, so that its id is not reused.
        self._namespaces: list[dict[str, Any]] = []  # of the user's module objects

    def token(self, value: Any) -> str:
        """A literal as it is written, and anything else as the digest of its content."""
        kind = type(value)
        if kind is str and len(value) < 1000:
            self.found.texts.add(value)
        if kind in _LITERALS:
            return hex(value) if kind is int else repr(value)
        if kind is tuple:
            return f"({','.join(map(self.token, value))})"
        if id(value) not in self._seen:
            self._depth += 1
            self._seen[id(value)] = value, f"<enclosing {self._depth}>"  # This cuts cycles.
            self._seen[id(value)] = value, hashed(self.token(self._content(value)))
            self._depth -= 1
        return self._seen[id(value)][1]

    def module_attributes(self) -> str:
        """The attributes of the user's modules that any code met so far names. Each may lead to more code."""
        tokens: dict[tuple[int, str], str] = {}
        while pending := [
            (at, name, space[name])
            for at, space in enumerate(self._namespaces)
            for name in sorted(space)
            if (at, name) not in tokens and self._is_named(name)
        ]:
            tokens |= {(at, name): self._variable(name, value) for at, name, value in pending}
        return "".join(sorted(self._namespaces[at].get("__name__", "") + token for (at, _), token in tokens.items()))

    def _is_named(self, name: str) -> bool:
        if name.startswith("__"):
            return name == "__getattr__"
        ways_in = (name, *ANY_ATTRIBUTE, *_ANY_GLOBAL)
        return not (self.found.names.isdisjoint(ways_in) and self._other_names.isdisjoint(ways_in))

    def _variable(self, name: str, value: object) -> str:
        self.found.variables[name] = digest = hashed(f"{name}={self.token(value)}")
        return digest

    def _is_users(self, module: Any) -> bool:
        """Whether a module is the user's. If so, it is noted in the fingerprint."""
        if not isinstance(module, str | None):  # Cython's own types have no module.
            return False
        if is_users := self._user_code.includes(module):
            self.found.modules.add(module or "__main__")
            if not (file := str(getattr(sys.modules.get(module or ""), "__file__", ".py"))).endswith(".py"):
                self.found.texts.add(file)  # Compiled code can't be read, so its file stands for it.
        return is_users

    def _content(self, value: Any) -> tuple[object, ...]:
        """The parts that decide what a value is, each of which `token` reads in turn."""
        kind = type(value)
        if kind is list:
            return "list", *value
        if kind in (dict, MappingProxyType):
            return "dict", *value.items()
        if isinstance(value, set | frozenset):  # Their order follows the hash seed.
            return kind, *sorted(map(self.token, value))
        if kind in (np.ndarray, np.memmap):
            items = value.tolist() if value.dtype.hasobject else hashlib.sha256(value.ravel().view("u1")).digest()
            return "array", str(value.dtype), value.shape, items
        if isinstance(value, Variables):
            return "variables", *value.items()
        if isinstance(value, PurePath):
            return "path", os.fspath(value)
        if isinstance(value, FunctionType):
            return self._function(value)
        if isinstance(value, MethodType):
            return "method", value.__func__, value.__self__
        if isinstance(value, np.ufunc):  # One from `np.frompyfunc` shows its function only to the garbage collector.
            inner = [part for part in gc.get_referents(value) if callable(part)]
            return "ufunc", value.__name__, value.nin, value.nout, value.identity, tuple(value.types), *inner
        if isinstance(value, type):
            return self._class(value)
        if isinstance(value, ModuleType):
            if self._is_users(value.__name__):
                self._namespaces.append(vars(value))
            return "module", value.__name__
        if isinstance(value, property):
            return "property", value.fget, value.fset
        if isinstance(value, cached_property):
            return "property", value.func
        if isinstance(value, staticmethod | classmethod):
            return kind, value.__func__
        if kind is MEMOISED:
            self.found.memos.append(value)
            return kind, value.__wrapped__
        if inspect.isgetsetdescriptor(value):
            return kind, value.__name__
        if isinstance(value, _LOCKS):
            return (kind,)
        if isinstance(value, io.TextIOWrapper) and (value.closed or value.writable()):  # a log, or standard output
            self.found.texts.add(str(getattr(value, "name", "")) if not value.closed and value.readable() else "")
            return (kind,)
        return self._instance(value)

    def _function(self, function: FunctionType) -> tuple[object, ...]:
        space, code = function.__globals__, function.__code__
        defaults, enclosed = (function.__defaults__, function.__kwdefaults__), {}
        for name, cell in zip(code.co_freevars, function.__closure__ or (), strict=True):
            with suppress(ValueError):  # The enclosing function has not set it yet.
                enclosed[name] = cell.cell_contents
        if not self._is_users(space.get("__name__")):
            # Decorators and factories carry the user's functions and settings in these.
            carried = (defaults, enclosed) if enclosed or "<locals>" in code.co_qualname else ()
            registered = getattr(function, "registry", None)  # by functools.singledispatch
            return "library", space["__name__"], code.co_qualname, registered or carried
        steps = list(_steps(code))
        named = [(operation, str(name)) for operation, name in steps if operation in _NAMING]
        names = {part for _, name in named for part in name.split(".")}
        self.found.names |= names
        used = {name for operation, name in named if not any(word in operation for word in ("ATTR", "METH", "IMPORT"))}
        if used & _ANY_GLOBAL or "__globals__" in names or {"sys", "modules"} <= names:
            used |= {name for name in space if not _NOT_USERS_GLOBAL.fullmatch(name)}
        used.discard("__name__")  # A script is the same when it is imported.
        variables = {name: space[name] for name in sorted(used & space.keys())} | enclosed
        tokens = [self._variable(name, value) for name, value in variables.items()]
        return "function", steps, defaults, tokens, list(self._imports(space, named)), vars(function)

    def _imports(self, space: dict[str, Any], named: list[tuple[str, str]]) -> Iterator[ModuleType]:
        """The user's packages that a function imports in its body. Each name is tried as absolute and as relative."""
        members = [name for operation, name in named if operation == "IMPORT_FROM"]
        depth = len(space["__package__"].split(".")) if space.get("__package__") else 0
        for name in (name for operation, name in named if operation == "IMPORT_NAME"):
            for level in range(0 if name and self._user_code.includes(name) else 1, depth + 1):
                with suppress(ImportError):  # The function will meet this itself, and may expect it.
                    yield __import__(name, space, {}, members, level)
                    yield __import__(name, space, {}, (), level)

    def _class(self, kind: type) -> tuple[object, ...]:
        if not self._is_users(kind.__module__):
            return "library", str(kind.__module__), kind.__qualname__
        members = sorted((name, member) for name, member in vars(kind).items() if name not in _CLASS_BOOKKEEPING)
        members = [(name, member) for name, member in members if not inspect.ismemberdescriptor(member)]
        return "class", kind.__name__, type(kind), kind.__bases__, *members

    def _instance(self, value: Any) -> tuple[object, ...]:
        """An object is what pickle would rebuild it from, less a library's caches."""
        kind = type(value)
        if not (is_users := self._is_users(kind.__module__)):
            # A numba function's pickle has a random id.
            if str(kind.__module__).startswith("numba.") and hasattr(value, "__wrapped__"):
                return kind, value.__wrapped__, getattr(value, "targetoptions", None), getattr(value, "types", None)
            # A library's own instances, such as scipy.stats.norm or NumPy's global generator
            for name, member in getattr(sys.modules.get(kind.__module__), "__dict__", {}).items():
                if member is value:
                    return "library", kind.__module__, name
        try:
            reduce = pickle.dispatch_table.get(kind)  # type: ignore[attr-defined]
            reduced = reduce(value) if reduce else value.__reduce_ex__(4)
        except Exception:
            self.found.unreadable.append(kind.__name__)
            return kind, id(value)
        if isinstance(reduced, str):  # Pickle would look it up by this name.
            self._is_users(module := getattr(value, "__module__", None) or "builtins")
            state = getattr(value, "__dict__", None) if is_users else getattr(value, "__wrapped__", None)
            return kind, module, reduced, state
        build, arguments, state, items, pairs = (*reduced, None, None, None)[:5]
        if type(state) is dict and all(isinstance(name, str) for name in state):
            state = tuple((name, state[name]) for name in sorted(state) if not self._is_cache(kind, name, state[name]))
        return build, arguments, state, tuple(items or ()), tuple(pairs or ())

    def _is_cache(self, kind: type, name: str, value: object) -> bool:
        """The user's own caches count as content, since they may hold what a file once said."""
        if isinstance(member := getattr(kind, name, None), cached_property):
            return not self._is_users(member.func.__module__)
        is_private_cache = name.startswith("_") and name.rstrip("_").endswith("_cache") and isinstance(value, dict)
        return is_private_cache and not self._is_users(kind.__module__)


def _steps(code: CodeType) -> Iterator[tuple[str, object]]:
    """Each instruction with its operand, nested code included. Lines, comments and docstrings leave no trace."""
    counts = code.co_posonlyargcount, code.co_argcount, code.co_kwonlyargcount
    yield "signature", (code.co_varnames, counts, code.co_flags & _CALLING_FLAGS, code.co_exceptiontable)
    instructions = [step for step in dis.get_instructions(code) if step.opname != "EXTENDED_ARG"]
    for step, following in pairwise([*instructions, instructions[-1]]):
        # Python 3.11 leaves the names of keyword arguments out of `argval`.
        operand = code.co_consts[step.arg or 0] if step.opcode in dis.hasconst else step.argval
        if isinstance(operand, CodeType):
            yield from _steps(operand)
        elif (following.opname, following.argval) != ("STORE_NAME", "__firstlineno__"):  # a class's line
            yield step.opname, operand
