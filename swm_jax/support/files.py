"""Reads and writes files safely. An output appears whole or not at all."""

import glob
import gzip
import hashlib
import io
import itertools
import json
import os
import re
import reprlib
import shutil
import zipfile
import zlib
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, NamedTuple

import filelock

from swm_jax.support.errors import Location, SwmError

MAX_JSON = 2**24  # No JSON object that this package writes has more bytes than this.


def as_path(location: Location) -> Path:
    """Reads a path that a user gave, in which `~` stands for their home."""
    if not isinstance(location, str | os.PathLike):
        raise SwmError(f"Give a path, not a {type(location).__name__}.")
    return Path(location).expanduser()


@contextmanager
def atomic(path: Path) -> Iterator[Path]:
    """Yields a temporary name for a file or folder, which becomes `path` if all goes well."""
    given, path = path, path.resolve()  # Write to a symbolic link's target, and keep the link.
    path.parent.mkdir(parents=True, exist_ok=True)
    new, old = (path.with_name(f".{path.name}.{os.getpid()}.{end}") for end in ("new", "old"))
    try:
        with writing(given, new):
            yield new
            if new.is_dir() and path.is_dir():  # A rename cannot replace a folder that holds files.
                path.rename(old)
            new.replace(path)
    finally:
        if old.exists() and not path.exists():  # The run stopped between the two renames.
            old.rename(path)
        _remove(old)
        _remove(new)


@contextmanager
def writing(path: Path, hidden: Path | None = None) -> Iterator[None]:
    """Makes an `OSError` name `path`, which is the file that the user knows.

    The error for a full disk names no file, and others may name only the temporary file `hidden`.
    """
    try:
        yield
    except OSError as error:
        names = (error.filename, error.filename2)  # After a failed copy, the target is the second.
        stand_in = hidden and any(str(name).startswith(str(hidden)) for name in names)
        if error.errno and (stand_in or not error.filename):
            error.filename = str(path)
        raise


@contextmanager
def locked(path: Path, wait: float = 0) -> Iterator[None]:
    """Keeps a second run from working on `path`. The lock ends with its process."""
    path.parent.mkdir(parents=True, exist_ok=True)
    try:
        with writing(path, lock := path.with_name(f".{path.name}.lock")):
            held = filelock.FileLock(lock).acquire(timeout=wait)
    except filelock.Timeout:
        raise SwmError("Another run is writing this. Wait for it, or stop it.", file=path) from None
    with held:
        yield


class OutputKind(NamedTuple):
    """A kind of file that a command writes, with a test that tells it from other files."""

    name: str
    recognises: Callable[[Path], bool]  # It may also raise, for a file that it cannot read.


def json_kind(name: str, *keys: str) -> OutputKind:
    """Recognises a file that starts with a JSON object that has `format_version` and these keys."""

    def recognises(path: Path) -> bool:
        with unzipped(path) as file:
            start = file.read(MAX_JSON).decode("utf-8-sig", "replace").lstrip()
        content, _ = json.JSONDecoder().raw_decode(start)
        return isinstance(content, dict) and {"format_version", *keys} <= content.keys()

    return OutputKind(name, recognises)


def text_kind(name: str, pattern: str) -> OutputKind:
    """Recognises a text file whose start matches `pattern`."""

    def recognises(path: Path) -> bool:
        with path.open(encoding="utf-8-sig") as file:
            return bool(re.match(pattern, file.read(2**16), re.DOTALL))

    return OutputKind(name, recognises)


def check_output(out: Path, kind: OutputKind, inputs: Iterable[Path] = ()) -> None:
    """Checks that `out` can be written, and holds nothing but an earlier output of the same kind.

    Call this before any slow work, so that the user hears of a mistake at once.
    """
    folder = next(filter(Path.exists, out.resolve().parents), out)
    if not (folder.is_dir() and os.access(folder, os.W_OK)):
        raise SwmError(f"Cannot write in {folder}. Check the path and its permissions.", file=out)
    if out.is_dir() or (out.exists() and any(map(out.samefile, inputs))):
        raise SwmError("This is a folder, or the input itself. Name a new file.", file=out)
    if not out.exists():
        return
    with suppress(SwmError, ValueError, RecursionError):
        if out.is_file() and (not out.stat().st_size or kind.recognises(out)):
            return
    raise SwmError(
        f"This does not hold {kind.name}, and would be lost. Move it, or name another output.",
        file=out,
    )


def check_unused(folder: Path, names: Iterable[str], command: str) -> None:
    """Refuses to replace any of `names` in a folder that `command` has not written in before."""
    for path in (path for name in names for path in sorted(folder.glob(name))):
        if any(path.iterdir()) if path.is_dir() else path.stat().st_size:
            raise SwmError(
                f"`{command}` did not write this, and would replace it. Move it, or name another "
                "folder.",
                file=path,
            )


def remove_leftovers(path: Path) -> None:
    """Removes what `atomic` left when its process was killed. Hold the lock on `path` first."""
    path = path.resolve()
    for end in ("new", "old"):
        for leftover in path.parent.glob(f".{glob.escape(path.name)}.*.{end}"):
            _remove(leftover)


def _remove(path: Path) -> None:
    if path.is_dir():
        shutil.rmtree(path)
    elif path.exists():
        path.unlink()


def set_aside(path: Path) -> Path:
    """Renames a file to the first free `NAME.1.bak`, `NAME.2.bak` and so on."""
    names = (path.with_name(f"{path.name}.{number}.bak") for number in itertools.count(1))
    return path.rename(next(name for name in names if not name.exists()))


def is_zipped(path: Path) -> bool:
    with path.open("rb") as file:
        return file.read(2) == b"\x1f\x8b"


@contextmanager
def unzipped(path: Path) -> Iterator[Any]:
    """Opens a file for reading bytes, through gzip if it is gzipped, whatever its name."""
    opener = gzip.open if is_zipped(path) else open
    try:
        with opener(path, "rb") as file:
            yield file
    except (EOFError, zlib.error, gzip.BadGzipFile) as error:
        raise SwmError(f"Damaged gzip data ({error}). Fetch it again.", file=path) from None


def unpacked_size(data: bytes) -> int:
    """Returns the size of all files in a zip archive, such as a workbook, or else the data's."""
    try:
        with zipfile.ZipFile(io.BytesIO(data)) as archive:
            return max(len(data), sum(member.file_size for member in archive.infolist()))
    except (zipfile.BadZipFile, ValueError, NotImplementedError):
        return len(data)


def read_json(path: Path) -> dict[str, Any]:
    try:
        content = json.loads(path.read_bytes())
    except FileNotFoundError:
        raise SwmError("There is no such file. Check the folder.", file=path) from None
    except (ValueError, RecursionError) as error:
        raise SwmError(f"Not valid JSON ({error}). Restore the file.", file=path) from None
    if not isinstance(content, dict):
        raise SwmError("Should hold one JSON object. Restore the file.", file=path)
    return content


def write_json(path: Path, content: dict[str, Any]) -> None:
    with atomic(path) as temporary:
        temporary.write_text(json.dumps(content, indent=2, allow_nan=False) + "\n")


def read_versioned(path: Path, version: int) -> dict[str, Any]:
    """Reads one of this package's JSON files, and refuses it if it has another format version."""
    content = read_json(path)
    check_version(content.get("format_version"), version, path)
    return content


def check_version(found: Any, known: int, path: Location | None = None) -> None:
    if found != known:
        remedy = "Upgrade swm_jax" if type(found) is int and found > known else "Restore the file"
        raise SwmError(
            f"This release reads version {known}, not {reprlib.repr(found)}. {remedy}.",
            file=path,
            field="format_version",
        )


def sha256(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
