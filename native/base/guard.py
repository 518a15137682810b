"""Keeps outputs from replacing inputs, one another, or files that are not ours.

Whatever reads a user's file calls `note_input`, and whatever writes one goes through
`native.base.files`, which asks here. So no caller lists its inputs. A command also names its
outputs to `check_output` before its work, and a clash is refused whichever side comes second.

A file that flowgap itself saves and loads has a `kind`, such as a result. An output of the same
kind may replace it, which is how a sweep resumes and a script saves what it loaded.
"""

import os
import re
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path
from typing import Any

from native.base.errors import BadInput

_HEAD_BYTES = 2**24  # more than the longest header of a table
_MAX_LINKS = 40  # that Linux follows in one path

# A file's real path, and its device and inode, which its hard links share.
_Key = str | tuple[int, int]

_inputs: dict[_Key, tuple[Path, str]] = {}  # of this process: where each was read, and its kind
_commands: list[dict[_Key, tuple[Path, str]]] = []  # the outputs of the command, if one is running
_watchers: list[list[str]] = []  # see noting_reads


@contextmanager
def one_command() -> Iterator[None]:
    """Only within this are outputs remembered: a script may well save twice to one file."""
    _commands.append({})
    try:
        yield
    finally:
        _commands.pop()


def note_input(path: Path, kind: str = "") -> None:
    """From now on, no output of this process replaces the file."""
    if not os.path.exists(path):  # noqa: PTH110  (pathlib's raises for some bad names)
        return
    for outputs in _commands:
        if output := _clash(path, kind, outputs):
            raise _also_an_input(output)
    _inputs.update(dict.fromkeys(_keys(path), (path.resolve(), kind)))


def check_output(path: Path, kind: str = "") -> None:
    """Announces an output before the work begins, and refuses one that could not be saved."""
    check_writable(path, kind)
    for outputs in _commands:
        if _clash(path, kind, outputs):
            raise BadInput(f"{path}: is named for two outputs; give each its own file")
        outputs.update(dict.fromkeys(_keys(path), (path, kind)))


def check_writable(path: Path, kind: str = "") -> None:
    if path.is_dir():
        raise BadInput(f"{path}: is a folder; name a file")
    if not path.parent.is_dir():
        raise BadInput(f"{path}: the folder {path.parent} does not exist; create it first")
    if not os.access(path if is_stream(path) else path.parent, os.W_OK):
        raise BadInput(f"{path}: no permission to write there; choose another place")
    if not path.exists():
        _inputs.pop(os.path.realpath(path), None)  # the user deleted it, so the name is free
    elif _clash(path, kind, _inputs):
        raise _also_an_input(path)


def check_ours(path: Path, start: bytes) -> None:
    """For a name that the user did not choose. `start` is a pattern for how our file begins."""
    if path.is_file():
        with path.open("rb") as file:
            head = file.read(_HEAD_BYTES)
        if head and not re.match(start, head):
            raise not_ours(path)


def not_ours(path: Path) -> BadInput:
    return BadInput(
        f"{path}: would be replaced, and is not as flowgap wrote it; "
        "move it away, or choose another place for the output"
    )


def is_stream(path: Path) -> bool:
    """A pipe, a device or an open descriptor, which must be written to, not replaced."""
    return path.exists() and (not path.is_file() or descriptor_of(path) is not None)


def descriptor_of(path: Path) -> int | None:
    """The descriptor of this process that a path such as /dev/stdout or /dev/fd/3 names."""
    own = Path("/proc/self/fd").resolve()
    for _ in range(_MAX_LINKS):
        if not path.is_symlink():
            break
        if path.parent.resolve() == own:
            return int(path.name)
        path = path.parent / path.readlink()
    return None


@contextmanager
def noting_reads() -> Iterator[list[str]]:
    """For a user's own code: the files that it opens to read, or imports, are inputs too.

    The list has their names when the block has ended.
    """
    _watch_opens()
    names: list[str] = []
    imported = set(sys.modules)
    _watchers.append(names)
    try:
        yield names
    finally:
        _watchers.pop()
    # An import may open only the cached bytecode.
    names += filter(
        None, (getattr(sys.modules[at], "__file__", "") for at in sys.modules.keys() - imported)
    )
    for name in names:
        note_input(Path(name))


@cache
def _watch_opens() -> None:
    """Once, because Python cannot remove an audit hook."""

    def hook(event: str, arguments: tuple[Any, ...]) -> None:
        if _watchers and event == "open":
            name, _, flags = arguments
            if not isinstance(name, int) and flags & os.O_ACCMODE != os.O_WRONLY:
                _watchers[-1].append(os.fsdecode(name))

    sys.addaudithook(hook)


def _keys(path: Path) -> list[_Key]:
    keys: list[_Key] = [os.path.realpath(path)]
    with suppress(OSError):
        status = path.stat()
        keys.append((status.st_dev, status.st_ino))
    return keys


def _clash(path: Path, kind: str, known: dict[_Key, tuple[Path, str]]) -> Path | None:
    for key in _keys(path):
        if key in known:
            other, its_kind = known[key]
            # The inode of a deleted file may have gone to a new one.
            current = _keys(other)
            if key in current and current[0] in known and not (kind and kind == its_kind):
                return other
    return None


def _also_an_input(path: Path) -> BadInput:
    return BadInput(f"{path}: is also an input; choose another name for the output")
