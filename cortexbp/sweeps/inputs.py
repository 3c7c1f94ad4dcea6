"""What cells read besides their arguments, so that a store can tell when it has changed.

An input is (kind, name, digest), and there are six kinds:

    file     a file that was opened for reading, or looked for in vain
    folder   the names in a folder that was listed
    exists   whether there is anything at a path, as `os.path.exists` or `Path.is_file` asked
    glob     how many paths a pattern of `Path.glob` matches
    named    a file whose path is among the cell's arguments or constants. Compiled code may have read it unseen
    module   a module of the user's that was imported where the function's fingerprint could not follow

Python's audit hooks report the files and folders, and `os.stat` is made to while a cell runs. Inputs belong to the
whole store and not to single cells, since one cell may keep a file's content in memory for the next.
"""

import glob
import hashlib
import linecache
import os
import re
import stat
import sys
import threading
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import cache, lru_cache, wraps
from importlib import import_module
from importlib.util import source_from_cache
from pathlib import Path
from types import FrameType
from typing import Any
from urllib.parse import unquote, urlsplit

from cortexbp.sweeps.fingerprints import ANY_ATTRIBUTE, Fingerprint, UserCode, hashed, library_folders

Input = tuple[str, str, str]
_MISSING = "missing"
_LARGEST_HASHED = 2**28  # bytes. A larger file counts by its size and times.
_CLOCK_TICK_SECONDS = 2  # of the coarsest file systems
_EVENTS = frozenset({
    "open", "os.rename", "os.mkdir", "os.listdir", "os.scandir", "os.stat", "pathlib.Path.glob", "sqlite3.connect",
    "os.system", "subprocess.Popen",
})  # fmt: skip
_KINDS = {"os.listdir": "folder", "os.scandir": "folder", "os.stat": "exists", "pathlib.Path.glob": "glob"}
_PATH_MODULES = ("genericpath", "posixpath", "ntpath", "pathlib", "glob")
_SHELL_WORD = re.compile(r"""(?<=")[^"]+(?=")|(?<=')[^']+(?=')|[^\s"'<>|;&=()]+""")
_IMPORTING_BY_NAME = frozenset({"import_module", "__import__", "modules", "eval", "exec"})
# These read their own caches and settings.
_IGNORED_READERS = (
    "numba.", "brian2.", "Cython.", "cortexbp._util.compiling.", "importlib.metadata.",
    "importlib_metadata.", "distributed.", "IPython.", "ipykernel.",
)  # fmt: skip

_watching: list["InputTracker"] = []
_imported_by_cells: set[str] = set()
_this_thread = threading.local()
_watching_lock = threading.Lock()


class InputTracker:
    """Notes the inputs of the cells that one process or thread runs for one sweep."""

    def __init__(self, function: Callable[..., Any], store: Path, fingerprint: Fingerprint | None) -> None:
        """A worker passes no `fingerprint`. Its copies of the user's modules may differ, so they become inputs."""
        self._function, self._user_code = function, UserCode(function)
        self._fingerprint = fingerprint or self._user_code.fingerprint(function)
        self._ignored = (f"{store}{os.sep}", "/proc/", "/sys/", *library_folders())
        self._named = _existing_files(self._fingerprint.texts)
        self._memos: set[Any] = set()
        self._loaded, self._module_count = set(self._user_code.loaded_files()), len(sys.modules)
        self._modules = set() if fingerprint else self._loaded & self._fingerprint.modules
        self._written: set[str] = set()  # by any cell
        self._made: set[str] = set()  # by this cell, from scratch
        self._read: dict[tuple[str, str], str] = {}  # by this cell
        self._cell_named: dict[str, object] = {}  # each named file's status before this cell
        self._known: set[Input] = set()
        self._known_names: set[tuple[str, str]] = set()
        self._new: list[Input] = []
        self._prepare_for(self._fingerprint)
        self._note_modules()
        for name, entry in linecache.cache.copy().items():
            if len(entry) > 1 and entry[1] is not None:  # A file's lines, and not those of a notebook's cell.
                linecache.cache.pop(name, None)
        _install_hook()

    def run(self, arguments: dict[str, Any], fingerprints: Sequence[Fingerprint]) -> Any:
        """Call the function, and note what it reads. `fingerprints` are those of the arguments."""
        named = [path for path in self._named if ("named", path) not in self._known_names]
        texts = {value for value in arguments.values() if type(value) is str}
        for fingerprint in [*fingerprints, Fingerprint(texts=texts)] if texts else fingerprints:
            self._prepare_for(fingerprint)
            named += _existing_files(fingerprint.texts)
        self._cell_named = {path: _status(path) for path in named}
        self._made, self._read, failed = set(), {}, True
        try:
            with _watched_by(self):
                returned, failed = self._function(**arguments), False
        finally:
            with _unwatched():
                self._note_modules()
                # The file that made a cell fail can be mended at no cost to the others, unless they may have used it.
                if (inputs := set(self._cell_inputs()) - self._known) and (not failed or self._may_remember()):
                    self._add(inputs)
        return returned

    def take_new(self) -> list[Input]:
        """The inputs that were first met since the last call."""
        new, self._new = self._new, []
        return new

    def _prepare_for(self, fingerprint: Fingerprint) -> None:
        """Prepare for the function, or for one of its arguments."""
        for memo in set(fingerprint.memos) - self._memos:
            memo.cache_clear()  # It may hold a file's content from before the sweep.
            self._memos.add(memo)
        if _IMPORTING_BY_NAME & fingerprint.names or _IMPORTING_BY_NAME & self._fingerprint.names:
            parts = {text.strip(".") for text in fingerprint.texts if len(text) > 1} - {""}
            self._modules |= self._loaded & _imported_by_cells
            self._modules |= {name for name in self._loaded if any(_resembles(name, part) for part in parts)}

    def _note_modules(self) -> None:
        if len(sys.modules) != self._module_count:
            imported = self._user_code.loaded_files().keys() - self._loaded
            _imported_by_cells.update(imported)
            self._loaded |= imported
            self._modules |= imported
            self._module_count = len(sys.modules)
        names = [name for name in self._modules if ("module", name) not in self._known_names]
        self._add({("module", name, module_digest(name, self._user_code, self._fingerprint)) for name in names})

    def _add(self, inputs: set[Input]) -> None:
        self._known |= inputs
        self._known_names |= {(kind, name) for kind, name, _ in inputs}
        self._new += sorted(inputs)

    def _cell_inputs(self) -> Iterator[Input]:
        for (kind, path), digest in self._read.items():
            if kind in ("exists", "glob"):
                is_scratch = path in self._written or _digest(kind, path) != digest
            else:
                is_scratch = path in self._made if digest == _MISSING else not os.path.exists(path)
            if not is_scratch:
                yield kind, path, digest
        for path, status in self._cell_named.items():
            is_output = path in self._written or status != _status(path)
            if not is_output and ("file", path) not in self._read and not self._is_ignored(path):
                yield "named", path, _digest("named", path)

    def _may_remember(self) -> bool:
        """Whether the function may have kept something that it read."""
        changed = self._user_code.fingerprint(self._function).digest != self._fingerprint.digest
        return changed or bool(self._memos or self._modules)

    def _is_ignored(self, path: str) -> bool:
        return (os.path.realpath(path) + os.sep).startswith(self._ignored)

    def _is_called_by_user(self, frame: FrameType | None, through: tuple[str, ...]) -> bool:
        """Whether the user's own code made a call, with at most these packages in between."""
        while frame and frame.f_code.co_name != "realpath" and _module_of(frame).partition(".")[0] in through:
            frame = frame.f_back
        return frame is not None and self._user_code.includes(_module_of(frame))

    def _is_ignored_reader(self, frame: FrameType | None) -> bool:
        while frame and frame.f_code is not InputTracker.run.__code__:
            module = _module_of(frame)
            if f"{module}.".startswith(_IGNORED_READERS) or frame.f_code.co_name in ("_find_and_load", "_find_spec"):
                return True
            if module == "linecache":  # Libraries use it to quote source code.
                return not self._is_called_by_user(frame, ("linecache",))
            frame = None if self._user_code.includes(module) else frame.f_back
        return False

    def notice(self, event: str, arguments: tuple[Any, ...], frame: FrameType | None) -> None:
        """Take in an audit event, which `frame` caused."""
        # Libraries look at many paths in passing. Of theirs, only a search in vain counts.
        is_found = event == "os.stat" and os.path.exists(arguments[0])
        is_in_passing = is_found and not self._is_called_by_user(frame and frame.f_back, _PATH_MODULES)
        if is_in_passing or self._is_ignored_reader(frame):
            return
        if event in ("os.system", "subprocess.Popen"):
            command, folder = (arguments[0], None) if event == "os.system" else arguments[1:3]
            self._cell_named |= {path: _status(path) for path in _files_in_command(command, folder)}
            return
        name = os.fsdecode("." if arguments[0] is None else arguments[0])
        if event == "sqlite3.connect" and name.startswith("file:"):
            name = re.sub(r"^/(?=\w:)", "", unquote(urlsplit(name).path))  # Windows has file:///C:/...
        path = os.path.abspath(name)
        flags = arguments[2] if event == "open" else os.O_RDONLY
        if event == "os.rename":
            self._written.add(target := os.path.abspath(os.fsdecode(arguments[1])))
            self._made |= {target} if path in self._made else set()
        elif flags & (os.O_TRUNC | os.O_EXCL) or (flags & os.O_CREAT and not os.path.exists(path)):
            self._written.add(path)
            self._made.add(path)
        elif flags & os.O_WRONLY or event == "os.mkdir":
            self._written.add(path)
        elif path not in self._made and not self._is_ignored(path):
            kind = _KINDS.get(event, "file")
            path = os.path.join(glob.escape(path), arguments[1]) if kind == "glob" else path
            path = source_from_cache(path) if path.endswith(".pyc") and "__pycache__" in path else path
            if (kind, path) not in self._read and (digest := _digest(kind, path)):
                self._read[kind, path] = digest


def has_changed(entry: Input, old_cwd: str, missing_counts: bool) -> bool:
    """Whether a file or folder differs from what a cell read, at its old place or relative to the working folder."""
    kind, path, digest = entry
    places = {path}
    with suppress(ValueError):  # On Windows, they may be on different drives.
        places.add(os.path.abspath(os.path.relpath(path, old_cwd)))
    present = {_digest(kind, place) for place in places} - {_MISSING}
    return present != {digest} if present else missing_counts and kind != "named" and digest != _MISSING


def module_digest(name: str, user_code: UserCode, function: Fingerprint) -> str:
    """Of a module that the function's fingerprint covers, the same attributes count. Of any other, all do."""
    try:
        module = import_module(name)
    except Exception:
        return _MISSING
    return user_code.fingerprint(module, function.names if name in function.modules else ANY_ATTRIBUTE).digest


def _resembles(module: str, text: str) -> bool:
    """Whether the text may have been used to spell the module's name."""
    return module.startswith(text) or module.endswith(text) or f".{text}" in module


def _existing_files(texts: Iterable[str]) -> list[str]:
    paths = (os.path.expanduser(text) for text in texts if ("." in text or os.sep in text) and "\0" not in text)
    return [os.path.abspath(path) for path in paths if os.path.isfile(path)]


def _files_in_command(command: Any, folder: Any) -> list[str]:
    """The files that a line for the shell, or a list of arguments, names from its working folder."""
    parts = list(map(os.fsdecode, [command] if isinstance(command, str | bytes) else command))
    words = {word for part in parts for text in (part, *_SHELL_WORD.findall(part)) for word in (text, *text.split())}
    return _existing_files(os.path.join(os.fsdecode(folder or "."), os.path.expanduser(word)) for word in words)


def _module_of(frame: FrameType) -> str:
    return str(frame.f_globals.get("__name__"))


def _status(path: str) -> tuple[int, int, int, int] | None:
    with suppress(OSError):
        status = os.stat(path)
        return status.st_mode, status.st_size, status.st_mtime_ns, status.st_ctime_ns
    return None


def _digest(kind: str, path: str) -> str:
    """Empty for a pipe or a device, which must not be read."""
    with suppress(OSError):
        if kind == "exists":
            return "present" if os.path.exists(path) else _MISSING
        if kind == "glob":
            return str(len(glob.glob(path, recursive=True)) or _MISSING)
        if kind == "folder":
            return hashed(ascii(sorted(name for name in os.listdir(path) if not name.startswith((".", "__pycache__")))))
        if status := _status(path):
            mode, size, modified, changed = status
            if not stat.S_ISREG(mode):
                return ""
            if size > _LARGEST_HASHED:
                return f"{size} {modified} {changed}"
            # Within one tick of the clock, a file can change again and keep its times.
            is_recent = time.time() - max(modified, changed) / 1e9 < _CLOCK_TICK_SECONDS
            return (_content_digest.__wrapped__ if is_recent else _content_digest)(path, status)
    return _MISSING


@lru_cache(maxsize=10_000)
def _content_digest(path: str, _status: object) -> str:
    with open(path, "rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()[:32]


@contextmanager
def _unwatched() -> Iterator[None]:
    _this_thread.unwatched = True
    try:
        yield
    finally:
        _this_thread.unwatched = False


class _ReportingStat:
    """`os.stat` or `os.lstat` with the audit event that they lack. It equals the original, for `os.supports_fd`."""

    def __init__(self, original: Callable[..., os.stat_result]) -> None:
        self.original = original

    def __call__(self, path: Any, **options: Any) -> os.stat_result:
        if options.get("dir_fd") is None:
            _hook("os.stat", (path,))
        return self.original(path, **options)

    def __eq__(self, other: object) -> bool:
        return other is self or other is self.original

    def __hash__(self) -> int:
        return hash(self.original)


_REPORTING = {"stat": _ReportingStat(os.stat), "lstat": _ReportingStat(os.lstat)}


@contextmanager
def _watched_by(tracker: InputTracker) -> Iterator[None]:
    try:
        with _watching_lock:
            _watching.append(tracker)
            vars(os).update(_REPORTING)
        yield
    finally:
        with _watching_lock:
            _watching.remove(tracker)
            if not _watching:
                vars(os).update({name: function.original for name, function in _REPORTING.items()})


@cache
def _install_hook() -> None:
    sys.addaudithook(_hook)  # Python has no way to remove it.
    _watch_hdf5()


def _hook(event: str, arguments: tuple[Any, ...]) -> None:
    if event in _EVENTS and not getattr(_this_thread, "unwatched", False):
        _watch_hdf5()  # Importing h5py opens files, so this comes before its first use.
        for tracker in _watching.copy():
            # An open file's number is no path, and a bad path is for the caller to report.
            with _unwatched(), suppress(TypeError, ValueError, OSError):
                tracker.notice(event, arguments, sys._getframe().f_back)


def _watch_hdf5() -> None:
    """HDF5 opens files in C, so make h5py report them as Python does its own."""

    def reporting(original: Callable[..., Any], flags: int) -> Callable[..., Any]:
        """`original`, after an event that says its file is opened with these flags."""

        @wraps(original)
        def wrapper(name: bytes, *arguments: Any, **options: Any) -> Any:
            if not name.startswith(b"<"):  # the repr of a Python file
                _hook("open", (name, None, flags))
            return original(name, *arguments, **options)

        wrapper.reports = True  # type: ignore[attr-defined]
        return wrapper

    h5f: Any = sys.modules.get("h5py.h5f")
    if h5f and hasattr(h5f, "create") and not hasattr(h5f.open, "reports"):
        h5f.open, h5f.create = reporting(h5f.open, os.O_RDONLY), reporting(h5f.create, os.O_TRUNC)
