"""The user's own files that a plug-in depends on, so that a sweep knows when its runs are stale."""

import ast
import hashlib
import importlib.util
import sysconfig
import time
from collections.abc import Iterable, Iterator
from pathlib import Path

from native.base.declarations import Source
from native.base.headers import PACKAGES, ROOT

_STARTED = time.time()
_MANAGED_FOLDERS = {"site-packages", "dist-packages", "__pycache__"}
_NOT_THE_USERS = [
    *map(Path, ("/proc", "/sys")),
    Path(sysconfig.get_path("stdlib")).resolve(),
    *(ROOT / name for name in PACKAGES),
]


def own_files(names: Iterable[str | Path]) -> set[Path]:
    """Leaves out what belongs to the system, to Python, to an installed package or to flowgap."""
    return {path for name in names if _is_own(path := Path(name).resolve()) and path.is_file()}


def _is_own(path: Path) -> bool:
    managed = _MANAGED_FOLDERS.intersection(path.parts)
    return not managed and not any(map(path.is_relative_to, _NOT_THE_USERS))


def digest_of(source: Source, read: Iterable[Path]) -> str | None:
    """Covers the plug-in, the files that it `read` as it loaded, and all that these can import.

    It is None if the files on disk may not be the ones that run. Python imports a module only
    once, so that is the case for any file that was saved while this process ran.
    """
    try:
        files = set(read) | (_imported_by(source.text) if source.is_python else set())
        waiting = list(files)
        while waiting:
            if (path := waiting.pop()).suffix == ".py":
                waiting += (found := _imported_by(path.read_bytes()) - files)
                files |= found
        if any(path.stat().st_mtime >= _STARTED for path in files):
            return None
        digests = [hashlib.sha256(path.read_bytes()).hexdigest() for path in sorted(files)]
    except (ImportError, OSError, SyntaxError, ValueError):
        return None
    return " ".join([source.sha256, *digests])


def _imported_by(code: str | bytes) -> set[Path]:
    """It goes by the text, because a hook may import late. A package counts whole."""
    files: set[Path] = set()
    for name in {module.partition(".")[0] for module in _modules_named(code)}:
        if not (spec := importlib.util.find_spec(name)):
            raise ModuleNotFoundError(name)
        if spec.has_location:
            files |= own_files([str(spec.origin)])
        for folder in map(Path, spec.submodule_search_locations or ()):
            files |= own_files(folder.rglob("*.py") if _is_own(folder.resolve()) else ())
    return files


def _modules_named(code: str | bytes) -> Iterator[str]:
    for node in ast.walk(ast.parse(code)):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom) and node.module and not node.level:
            yield node.module
