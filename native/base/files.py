"""Reading users' text files, and writing results so that nothing is lost."""

import gzip
import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO, cast

from native.base.errors import BadInput
from native.base.units import SIZE


def at_home(path: str | Path) -> Path:
    """Expands a leading ~. That of an unknown user stays, where pathlib's method would raise."""
    return Path(os.path.expanduser(path))  # noqa: PTH111


def cache_folder(name: str) -> Path:
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "flowgap" / name


def read_text(path: Path, max_bytes: int) -> str:
    """UTF-8, with or without a byte-order mark, and with any kind of line ending."""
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


def check_output(path: Path, inputs: Iterable[Path] = ()) -> None:
    """Refuses an output that cannot be written or would replace an input, before work begins."""
    if path.is_dir():
        raise BadInput(f"{path}: is a folder; name a file")
    if not path.parent.is_dir():
        raise BadInput(f"{path}: the folder {path.parent} does not exist; create it first")
    if not os.access(path if _is_stream(path) else path.parent, os.W_OK):
        raise BadInput(f"{path}: no permission to write there; choose another place")
    if path.exists() and any(source.exists() and path.samefile(source) for source in inputs):
        raise BadInput(f"{path}: is also an input; choose another name for the output")


def make_folder(path: Path) -> None:
    try:
        path.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise BadInput(f"{path}: {error.strerror}; name a folder to write in") from None


@contextmanager
def write_atomically(path: Path, inputs: Iterable[Path] = ()) -> Iterator[BinaryIO]:
    """The file appears whole when the block ends, or not at all."""
    check_output(path, inputs)
    if _is_stream(path):
        with path.open("wb") as file:
            yield file
        return
    target = path.resolve()
    partial = target.with_name(f".flowgap-{os.urandom(6).hex()}.partial")
    try:
        with partial.open("xb") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        partial.replace(target)
    finally:
        partial.unlink(missing_ok=True)


@contextmanager
def write_packed(path: Path, level: int, inputs: Iterable[Path] = ()) -> Iterator[BinaryIO]:
    """As `write_atomically`, but gzipped at this level if the name ends in .gz."""
    with write_atomically(path, inputs) as file:
        if path.suffix.lower() != ".gz":
            yield file
            return
        with gzip.GzipFile("", "wb", level, file, mtime=0) as packed:
            yield cast(BinaryIO, packed)


def _is_stream(path: Path) -> bool:
    """A pipe or a device such as /dev/null, which must be written to, not replaced."""
    return path.exists() and not path.is_file()
