"""Reading users' text files, and writing results so that nothing is lost."""

import gzip
import hashlib
import io
import os
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING, BinaryIO, cast

from native.base.errors import BadInput, RunFailed
from native.base.guard import (
    check_output,
    check_writable,
    descriptor_of,
    is_stream,
    not_ours,
    note_input,
)
from native.base.units import SIZE

if TYPE_CHECKING:
    from _typeshed import ReadableBuffer

IMAGE_FORMATS = ("png", "svg", "pdf")
_RECORD = ".flowgap-written"  # see write_folder
_apart: dict[Path, list[OSError]] = {}  # see kept_apart


def at_home(path: str | Path) -> Path:
    """Expands a leading ~. That of an unknown user stays, where pathlib's method would raise."""
    return Path(os.path.expanduser(path))  # noqa: PTH111


def cache_folder(name: str) -> Path:
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "flowgap" / name


def image_format_of(path: Path, option: str) -> str:
    """The format that the name of a figure's file asks for. `option` is the flag that named it."""
    if (suffix := path.suffix[1:].lower()) not in IMAGE_FORMATS:
        raise BadInput(f"{option} {path}: end the name in .png, .svg or .pdf")
    return suffix


def read_text(path: Path, max_bytes: int) -> str:
    """UTF-8, with or without a byte-order mark, and with any kind of line ending."""
    note_input(path)
    try:
        with path.open(encoding="utf-8-sig") as file:
            text = file.read(max_bytes + 1)
    except OSError as error:
        raise BadInput(f"{path}: {error.strerror}; check the path") from None
    except UnicodeDecodeError:
        raise BadInput(f"{path}: not UTF-8 text; save it as UTF-8") from None
    if len(text) > max_bytes:
        raise BadInput(f"{path}: larger than the limit of {SIZE.format(max_bytes)}")
    return text


def make_folder(path: Path) -> None:
    try:
        path.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise BadInput(f"{path}: {error.strerror}; name a folder to write in") from None


class _Output(io.FileIO):
    """Its errors have the name that the user gave, and wait for its end if it is kept apart."""

    def __init__(self, path: Path, partial: Path | None) -> None:
        """Writes to the new file `partial`, or without one to the stream at `path`."""
        self.path, self._partial = path, partial
        self.error: OSError | None = None
        with _naming(path):
            if partial:
                super().__init__(partial, "x")
            elif (descriptor := descriptor_of(path)) is not None:
                # Opening it anew would empty the file behind it, and lose the shell's place there.
                super().__init__(descriptor, "w", closefd=False)
            else:
                super().__init__(path, "w")

    def write(self, data: "ReadableBuffer") -> int:
        if not self.error:
            try:
                with _naming(self.path):
                    return super().write(data)
            except OSError as error:
                self.error = error
                if self.path not in _apart:
                    raise
                if self._partial:
                    with suppress(OSError):
                        self.truncate(0)  # the other outputs may need the room
        return memoryview(data).nbytes


@contextmanager
def _naming(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise OSError(error.errno, error.strerror, str(path)) from None


@contextmanager
def kept_apart(paths: Iterable[Path | None]) -> Iterator[None]:
    """A failure to write one of these spoils nothing else: it is raised when the block ends."""
    errors: list[OSError] = []
    _apart.update(dict.fromkeys(filter(None, paths), errors))
    try:
        yield
    finally:
        _apart.clear()
    if errors:
        lost = "; ".join(f"{error.filename}: {error.strerror}" for error in errors)
        raise RunFailed(f"could not save {lost}. Any other output is whole")


@contextmanager
def write_atomically(path: Path, kind: str = "") -> Iterator[BinaryIO]:
    """The file appears whole when the block ends, or not at all. For `kind`, see `guard`."""
    check_writable(path, kind)
    try:
        with _writing(path) as file:
            yield file
    except OSError as error:
        if path not in _apart or error.filename != str(path):
            raise
        _apart[path].append(error)


@contextmanager
def _writing(path: Path) -> Iterator[BinaryIO]:
    stream, target = is_stream(path), path.resolve()
    partial = target.with_name(f".flowgap-{os.urandom(6).hex()}.partial")
    try:
        raw = _Output(path, None if stream else partial)
        with io.BufferedWriter(raw) as file:
            yield file
            file.flush()
            if raw.error:
                raise raw.error
            if not stream:
                with _naming(path):
                    os.fsync(file.fileno())
                    partial.replace(target)
    finally:
        if not stream:
            partial.unlink(missing_ok=True)


@contextmanager
def write_packed(path: Path, level: int, kind: str = "") -> Iterator[BinaryIO]:
    """As `write_atomically`, but gzipped at this level if the name ends in .gz."""
    with write_atomically(path, kind) as file:
        if path.suffix.lower() != ".gz":
            yield file
            return
        with gzip.GzipFile("", "wb", level, file, mtime=0) as packed:
            yield cast(BinaryIO, packed)


def write_folder(folder: Path, contents: Mapping[Path, bytes]) -> None:
    """For files that we name, and whose content does not show that they are ours.

    The folder keeps a record of their digests, and only a file that is in it is ever replaced.
    """
    make_folder(folder)
    record = folder / _RECORD
    written = set(record.read_bytes().split()) if record.is_file() else set()
    written |= set(map(_digest, contents.values()))
    for path in *contents, record:
        check_output(path)
    for path in contents:
        if path.is_file() and _digest(path.read_bytes()) not in written:
            raise not_ours(path)
    for path, content in {record: b"\n".join(sorted(written)), **contents}.items():
        with write_atomically(path) as file:
            file.write(content)


def _digest(content: bytes) -> bytes:
    return hashlib.sha256(content).hexdigest().encode()
