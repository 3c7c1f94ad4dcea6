"""A folder that keeps finished cells. docs/sweeps.md describes its files.

Cells lie in a subfolder named after the function's digest, so even two sweeps that race can't mix theirs. When a
file that the cells read changes, a new subfolder is begun, and the old one serves again if the change is undone.
"""

import base64
import io
import json
import os
import sys
import warnings
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from cortexbp._util.files import PathLike, real_path, replacing
from cortexbp.errors import CortexBPError, listing
from cortexbp.sweeps.fingerprints import Fingerprint, UserCode, hashed
from cortexbp.sweeps.grid import Grid
from cortexbp.sweeps.inputs import Input, has_changed, module_digest
from cortexbp.sweeps.records import LabelledArray, Record
from cortexbp.version import __version__

FORMAT, VERSION = "cortexbp sweep", 2
MANIFEST = "sweep.json"
# What reading a JSON file raises if it is cut short, or holds something else.
DAMAGED = (ValueError, TypeError, LookupError, AttributeError, EOFError)


@dataclass(frozen=True)
class Store:
    """The subfolder of cells that one function made from one state of its inputs."""

    folder: Path

    @classmethod
    def open(cls, path: PathLike, function: Fingerprint, user_code: UserCode) -> "Store":
        """Start a store, or reopen one that this function made."""
        root, new = real_path(path), _manifest_of(function)
        try:
            root.mkdir(parents=True, exist_ok=True)
            old = read_manifest(root)
            manifest = old if old and any(cls(root / name).keys() for name in old["folders"]) else new
            if not (problem := _other_release(manifest, new)):
                current, problem = _choose_folder(root, manifest, function, user_code)
            if problem:
                raise CortexBPError(
                    f"the store {path} was made {problem}. Give a new store, or delete this one to start again. "
                    "cb.load opens it as it is"
                )
            manifest = manifest | {"current": current, "folders": {current: []} | manifest["folders"]}
            if manifest != old:
                _write(root / MANIFEST, manifest, indent=1)
            for kind in ("grids", "inputs"):
                (root / current / kind).mkdir(parents=True, exist_ok=True)
        except OSError as error:
            raise CortexBPError(f"cannot use {path} as the folder of a store: {error.strerror or error}") from error
        return cls(root / current)

    def accept(self, function: Callable[..., Any]) -> None:
        """Also accept the function as its own cells have left it, with a memo filled or a counter raised."""
        digest, manifest = UserCode(function).fingerprint(function).digest, read_manifest(self.folder.parent)
        accepted = manifest["folders"].get(self.folder.name) if manifest else None
        if manifest and accepted is not None and digest not in (manifest["function"], *accepted):
            accepted.append(digest)
            _write(self.folder.parent / MANIFEST, manifest, indent=1)

    def keys(self) -> set[str]:
        return {name.removesuffix(".json") for name in _json_files(self.folder)}

    def path(self, key: str) -> Path:
        return self.folder / f"{key}.json"

    def read(self, key: str) -> tuple[str, Record]:
        """A cell's arguments as text, and its results."""
        cell = json.loads(self.path(key).read_bytes())
        results = cell["results"].items()
        return cell["arguments"], {name: _array(**item) if isinstance(item, dict) else item for name, item in results}

    def get(self, key: str) -> Record | None:
        """None for a cell that is missing. One that is damaged, as by a power cut, is removed, to be run again."""
        try:
            return self.read(key)[1]
        except OSError:
            return None
        except DAMAGED:
            self.path(key).unlink(missing_ok=True)
            return None

    def put(self, key: str, arguments: str, record: Record) -> None:
        _write(self.path(key), {"arguments": arguments, "results": record})

    def add_grid(self, grid: Grid) -> None:
        """Keep the grid's labels and keys, from which `load_store` lays the cells out."""
        axes = [
            {"name": axis.name, "labels": axis.labels.tolist(), "keys": axis.keys, "default": axis.default}
            for axis in grid.axes
        ]
        self._add("grids", axes, position=len(_json_files(self.folder / "grids")))

    def add_inputs(self, inputs: Sequence[Input]) -> None:
        """Call this before `put`, so that no cell is ever stored without what it read."""
        if inputs:
            self._add("inputs", {"cwd": os.getcwd(), "read": inputs})

    def _add(self, kind: str, content: object, position: int = 0) -> None:
        """Each addition has its own file, so that workers and simultaneous sweeps need no lock."""
        if not (path := self.folder / kind / f"{hashed(json.dumps(content))}.json").exists():
            _write(path, {"position": position, "content": content})

    def additions(self, kind: str) -> list[Any]:
        """The grids or the inputs, oldest first."""
        files = [json.loads((self.folder / kind / name).read_bytes()) for name in _json_files(self.folder / kind)]
        return [file["content"] for file in sorted(files, key=lambda file: file["position"])]

    def changed_input(self, function: Fingerprint | None = None, user_code: UserCode | None = None) -> str:
        """The name of an input that has changed, or "". Without the function, only files that still exist count."""
        try:
            entries = {(tuple(entry), part["cwd"]) for part in self.additions("inputs") for entry in part["read"]}
            for (kind, name, digest), cwd in sorted(entries):
                if kind != "module" and has_changed((kind, name, digest), cwd, missing_counts=bool(function)):
                    return str(name)
                if kind == "module" and function and user_code and module_digest(name, user_code, function) != digest:
                    return f"the module {name}"
        except DAMAGED:
            return "the store's list of inputs"
        return ""


def _choose_folder(root: Path, manifest: dict[str, Any], function: Fingerprint, user_code: UserCode) -> tuple[str, str]:
    """The subfolder whose cells are valid now, which may be a new one; or else why the store can't be used."""
    is_original, changed = function.digest == manifest["function"], ""
    folders = [name for name, accepted in manifest["folders"].items() if is_original or function.digest in accepted]
    if not folders:
        names = [name for name, digest in function.variables.items() if manifest["uses"].get(name, digest) != digest]
        return "", "by another or a changed function" + (f" (changed: {listing(names, len(names))})" if names else "")
    for name in sorted(folders, key=lambda name: name != manifest["current"]):
        if not (change := Store(root / name).changed_input(function, user_code)):
            return name, ""
        changed = changed or change
    if not is_original:
        return "", f"before {changed} changed, and until Python is restarted the function may hold the old content"
    warnings.warn(f"{changed} has changed, so the cells in {root} are run again", RuntimeWarning, stacklevel=4)
    return f"{function.digest}v{len(folders) + 1}", ""


def _manifest_of(function: Fingerprint) -> dict[str, Any]:
    return {
        "format": FORMAT,
        "version": VERSION,
        "cortexbp": __version__,
        "Python": "{}.{}".format(*sys.version_info),
        "function": function.digest,
        "uses": function.variables,
        "folders": {function.digest: []},
        "current": function.digest,
    }


def read_manifest(root: Path) -> dict[str, Any] | None:
    """None for an empty folder."""
    path = root / MANIFEST
    if not path.exists():
        # Another sweep may write the manifest while the folder is being listed.
        if any(not entry.name.startswith(".") for entry in root.iterdir()) and not path.exists():
            raise CortexBPError(f"{root} holds other files and no {MANIFEST}; a store has a folder of its own")
        return None
    try:
        manifest: dict[str, Any] = json.loads(path.read_bytes())
        if manifest["format"] == FORMAT:
            if manifest["version"] not in (1, VERSION):
                raise CortexBPError(f"{path} has format version {manifest['version']}, which needs a later cortexbp")
            if manifest["version"] == 1:
                digest = manifest["digests"][0]
                manifest |= {"function": digest, "folders": {digest: []}, "current": digest}
            names = [manifest["function"], manifest["current"], *manifest["folders"]]
            lists = all(isinstance(accepted, list) for accepted in manifest["folders"].values())
            if lists and all(name.isalnum() for name in names) and isinstance(manifest["uses"], dict):
                return manifest
    except DAMAGED:
        pass
    raise CortexBPError(f"{path} is damaged, or is not the record of a sweep")


def _other_release(old: dict[str, Any], new: dict[str, Any]) -> str:
    if old["version"] != VERSION:
        return f"by cortexbp {old.get('cortexbp')}, which did not note what cells read"
    for program in ("cortexbp", "Python"):
        if old.get(program) != new[program]:
            return f"by {program} {old.get(program)}, and this is {new[program]}"
    return ""


def _json_files(folder: Path) -> list[str]:
    names = os.listdir(folder) if folder.is_dir() else []
    return sorted(name for name in names if name.endswith(".json") and name[0] != ".")


def _write(path: Path, content: object, indent: int | None = None) -> None:
    with replacing(path) as temporary:
        temporary.write_text(json.dumps(content, default=_encoded, indent=indent), encoding="ascii")


def _encoded(value: Any) -> object:
    if isinstance(value, LabelledArray):
        return vars(value)
    np.save(buffer := io.BytesIO(), value, allow_pickle=False)
    return base64.b64encode(buffer.getvalue()).decode()


def _decoded(text: str) -> Any:
    return np.load(io.BytesIO(base64.b64decode(text)), allow_pickle=False)


def _array(values: str, dims: list[str], labels: dict[str, str], **rest: Any) -> LabelledArray:
    return LabelledArray(_decoded(values), tuple(dims), {dim: _decoded(text) for dim, text in labels.items()}, **rest)
