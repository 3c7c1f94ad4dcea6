"""A file's bytes and text, and errors that name a place in it."""

import gzip
import zlib
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from pathlib import Path
from types import TracebackType

from cortexbp._util.files import PathLike, as_path
from cortexbp.errors import CortexBPError, TooLarge

MOST_BYTES = 2**29
_GZIP_MAGIC = b"\x1f\x8b"


def plain_path(path: PathLike) -> Path:
    """The path without any .gz, so that its suffix names the format."""
    whole = as_path(path)
    return whole.with_suffix("") if whole.suffix.lower() == ".gz" else whole


def suffix_of(path: PathLike, known: Collection[str], kind: str) -> str:
    if (suffix := plain_path(path).suffix.lower()) not in known:
        raise CortexBPError(f"{path}: {kind} file must end in one of {', '.join(known)}, with or without .gz")
    return suffix


def read_bytes(path: PathLike) -> bytes:
    try:
        with (
            as_path(path).open("rb") as raw,
            gzip.open(raw) if raw.peek().startswith(_GZIP_MAGIC) else raw as file,
        ):
            data = file.read(MOST_BYTES + 1)
    except (OSError, EOFError, zlib.error) as error:
        raise CortexBPError(f"cannot read {path}: {getattr(error, 'strerror', None) or error}") from None
    check_unpacked_size(path, len(data))
    return data


def check_unpacked_size(path: PathLike, size: int) -> None:
    if size > MOST_BYTES:
        raise TooLarge(f"{path} holds more than {MOST_BYTES / 2**20:g} MiB, the limit for a file once unpacked")


@dataclass(frozen=True)
class Source:
    """The text of a file, with "\\n" for every line break. A position in it is a character offset."""

    path: str
    text: str

    @classmethod
    def read(cls, path: PathLike) -> "Source":
        from bs4.dammit import EncodingDetector, UnicodeDammit

        data = read_bytes(path)
        encodings = [EncodingDetector.find_declared_encoding(data) or "utf-8", "utf-8", "cp1252", "latin-1"]
        text = UnicodeDammit(data, user_encodings=encodings).unicode_markup if data else ""
        if not text or text.isspace():
            raise CortexBPError(f"{path}:1: the file is empty")
        return cls(str(path), text.replace("\r\n", "\n").replace("\r", "\n"))

    @property
    def stem(self) -> str:
        return plain_path(self.path).stem

    def line(self, position: int) -> int:
        return self.text.count("\n", 0, position) + 1

    def place(self, position: int) -> str:
        return f"{self.path}:{self.line(position)}"

    def error(self, position: int, problem: str) -> CortexBPError:
        return CortexBPError(f"{self.place(position)}: {problem}")

    def at(self, position: int) -> "_At":
        """A block in which errors that have no place yet get this one. Lines are counted only on error."""
        return _At(self, position)


@dataclass(slots=True)
class _At:
    source: Source
    position: int

    def __enter__(self) -> None:
        pass

    def __exit__(self, kind: object, error: BaseException | None, traceback: TracebackType | None) -> None:
        if isinstance(error, CortexBPError) and not str(error).startswith(f"{self.source.path}:"):
            raise type(error)(f"{self.source.place(self.position)}: {error}") from None


def floats(words: Sequence[str]) -> list[float]:
    try:
        return list(map(float, words))
    except ValueError:
        word = next(word for word in words if not is_number(word))
        raise CortexBPError(f"expected a number, not {word[:40]!r}") from None


def is_number(word: str) -> bool:
    try:
        float(word)
    except ValueError:
        return False
    return True
