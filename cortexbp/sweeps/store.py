"""A folder that keeps finished cells: sweep.json says which function made them, and each cell is one JSON file."""

import base64
import io
import json
import os
import sys
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from cortexbp._util.files import PathLike, real_path, replacing
from cortexbp.errors import CortexBPError, listing
from cortexbp.sweeps.identity import Identities
from cortexbp.sweeps.records import Labelled, Record
from cortexbp.version import __version__

FORMAT, VERSION = "cortexbp sweep", 1
_MANIFEST = "sweep.json"


@dataclass(frozen=True)
class Store:
    """Cells lie in a subfolder named by the function's digest, so even two sweeps that race can't mix theirs."""

    cells: Path

    @classmethod
    def open(cls, path: PathLike, function: Callable[..., Any]) -> "Store":
        """Start a store, or reopen one that this function made."""
        folder, wanted = real_path(path), _manifest_of(function)
        try:
            folder.mkdir(parents=True, exist_ok=True)
            found = _read_manifest(folder)
            if found is None or not any(cls(folder / found["digests"][0]).keys()):
                _write(folder / _MANIFEST, found := wanted, indent=1)
            elif problem := _difference(found, wanted):
                raise CortexBPError(
                    f"the store {path} was made by {problem}. Give a new store, or delete this one to start again"
                )
            store = cls(folder / found["digests"][0])
            store.cells.mkdir(exist_ok=True)
        except OSError as error:
            raise CortexBPError(f"cannot use {path} as the folder of a store: {error.strerror or error}") from error
        return store

    def follow(self, function: Callable[..., Any]) -> None:
        """Also accept the function as its own cells have left it, with a memo filled or a counter raised."""
        manifest, now = _read_manifest(self.cells.parent), Identities(function).digest(function)
        if manifest and manifest["digests"][0] == self.cells.name and now not in manifest["digests"]:
            manifest["digests"].append(now)
            _write(self.cells.parent / _MANIFEST, manifest, indent=1)

    def keys(self) -> set[str]:
        names = os.listdir(self.cells) if self.cells.is_dir() else []
        return {name.removesuffix(".json") for name in names if name.endswith(".json") and name[0] != "."}

    def get(self, key: str) -> Record | None:
        """None for a cell that is missing. One that is damaged, as by a power cut, is removed, to be run again."""
        try:
            results = json.loads(self._path(key).read_bytes())["results"]
            return {name: _entry(**value) if isinstance(value, dict) else value for name, value in results.items()}
        except OSError:
            return None
        except (ValueError, TypeError, KeyError, AttributeError, EOFError):
            self._path(key).unlink(missing_ok=True)
            return None

    def _path(self, key: str) -> Path:
        return self.cells / f"{key}.json"

    def put(self, key: str, arguments: str, record: Record) -> None:
        _write(self._path(key), {"arguments": arguments, "results": record})

    def has(self, key: str) -> bool:
        return self._path(key).exists()


def _manifest_of(function: Callable[..., Any]) -> dict[str, Any]:
    identities = Identities(function)
    digest = identities.digest(function)
    require_readable(identities, "the function")
    return {
        "format": FORMAT,
        "version": VERSION,
        "cortexbp": __version__,
        "Python": "{}.{}".format(*sys.version_info),
        "digests": [digest],
        "uses": identities.named,
    }


def require_readable(identities: Identities, subject: str) -> None:
    if identities.opaque:
        raise CortexBPError(
            f"{subject} holds a {identities.opaque[0]}, whose content can't be read, so a store could not tell "
            "when it changes. Make that object inside the function"
        )


def _read_manifest(folder: Path) -> dict[str, Any] | None:
    path = folder / _MANIFEST
    if not path.exists():
        if any(not entry.name.startswith(".") for entry in folder.iterdir()) and not path.exists():
            raise CortexBPError(f"{folder} holds other files and no {_MANIFEST}; give the store a folder of its own")
        return None
    try:
        manifest: dict[str, Any] = json.loads(path.read_bytes())
        if manifest["format"] == FORMAT and manifest["version"] != VERSION:
            raise CortexBPError(f"{path} has format version {manifest['version']}, and this cortexbp reads {VERSION}")
        if manifest["format"] == FORMAT and manifest["digests"][0].isalnum() and isinstance(manifest["uses"], dict):
            return manifest
    except (ValueError, TypeError, LookupError, AttributeError):
        pass
    raise CortexBPError(f"{path} is damaged, or is not the record of a sweep")


def _difference(found: dict[str, Any], wanted: dict[str, Any]) -> str:
    for program in ("cortexbp", "Python"):
        if found.get(program) != wanted[program]:
            return f"{program} {found.get(program)}, and this is {wanted[program]}"
    if wanted["digests"][0] in found["digests"]:
        return ""
    changed = [name for name, digest in wanted["uses"].items() if found["uses"].get(name, digest) != digest]
    return "another or a changed function" + (f" (changed: {listing(changed, len(changed))})" if changed else "")


def _write(path: Path, content: object, indent: int | None = None) -> None:
    with replacing(path) as temporary:
        temporary.write_text(json.dumps(content, default=_encoded, indent=indent), encoding="ascii")


def _encoded(value: Any) -> object:
    if isinstance(value, Labelled):
        return vars(value)
    np.save(buffer := io.BytesIO(), value, allow_pickle=False)
    return base64.b64encode(buffer.getvalue()).decode()


def _entry(values: str, dims: list[str], labels: dict[str, str], **rest: Any) -> Labelled:
    def decoded(text: str) -> Any:
        return np.load(io.BytesIO(base64.b64decode(text)), allow_pickle=False)

    return Labelled(decoded(values), tuple(dims), {dim: decoded(text) for dim, text in labels.items()}, **rest)
