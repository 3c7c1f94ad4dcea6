"""Atomic writing: a reader sees the old file or the whole new one."""

import os
import secrets
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from cortexbp.errors import CortexBPError

PathLike = str | os.PathLike[str]


def as_path(path: PathLike) -> Path:
    """With ~ expanded where it names a home folder."""
    if not isinstance(path, str | os.PathLike) or "\0" in str(path):
        raise CortexBPError(f"expected the path of a file, not {path!r:.80}")
    return Path(os.path.expanduser(path))


def real_path(path: PathLike) -> Path:
    """Absolute, with symbolic links followed."""
    return Path(os.path.realpath(as_path(path)))


def check_writable(path: PathLike) -> None:
    """Refuse a path that `replacing` would refuse, so that callers can do so before long work."""
    target = real_path(path)
    if os.path.isdir(target):
        problem = "it is a folder"
    elif _is_stream(path):
        return
    elif not os.path.isdir(target.parent):
        problem = f"there is no folder {target.parent}"
    elif not os.access(target.parent, os.W_OK):
        problem = f"the folder {target.parent} is read-only"
    elif os.path.exists(target) and not os.access(target, os.W_OK):
        problem = "the file is read-only"
    else:
        return
    raise CortexBPError(f"cannot write {path}: {problem}")


@contextmanager
def replacing(path: PathLike) -> Iterator[Path]:
    """Yield a temporary path, with the same extensions, that replaces `path` if the block succeeds.

    An existing file keeps its permissions and any symbolic link to it. A pipe or a device is written into.
    """
    check_writable(path)
    name = f".{secrets.token_hex(6)}{''.join(Path(path).suffixes[-2:])}"
    try:
        with _copied_into(path, name) if _is_stream(path) else _renamed_to(real_path(path), name) as temporary:
            yield temporary
    except OSError as error:
        raise CortexBPError(f"cannot write {path}: {error.strerror or error}") from error


def _is_stream(path: PathLike) -> bool:
    """Whether the path is a pipe or a device, which a rename would replace."""
    return os.path.exists(as_path(path)) and not os.path.isfile(as_path(path))


@contextmanager
def _copied_into(stream: PathLike, name: str) -> Iterator[Path]:
    with tempfile.TemporaryDirectory() as folder:
        yield (temporary := Path(folder, name))
        with temporary.open("rb") as source, as_path(stream).open("wb") as sink:
            shutil.copyfileobj(source, sink)


@contextmanager
def _renamed_to(target: Path, name: str) -> Iterator[Path]:
    temporary, old = target.parent / name, target.stat() if target.exists() else None
    try:
        if old:
            temporary.touch(0o600)  # The old file may be private.
        yield temporary
        if old:
            with suppress(AttributeError, OSError):  # Windows has no owners, and few users may give files away.
                os.chown(temporary, old.st_uid if os.geteuid() == 0 else -1, old.st_gid)
            with suppress(OSError):  # Some file systems have no permissions.
                temporary.chmod(old.st_mode)
        temporary.replace(target)
    finally:
        temporary.unlink(missing_ok=True)
