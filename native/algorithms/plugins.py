"""Loads plug-ins. Only a flag or a call leads here, never a file of settings or results."""

import hashlib
import linecache
import sys
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path
from types import ModuleType

from native.algorithms.classes import SOURCE, declare
from native.algorithms.compiler import compiled
from native.algorithms.dependencies import digest_of, own_files
from native.algorithms.registry import all_or_none, plugins, register
from native.base.declarations import Algorithm, Source
from native.base.errors import BadInput, blaming
from native.base.files import at_home, read_text
from native.base.guard import noting_reads
from native.base.tracebacks import describe
from native.binding.algorithms import read_library

MAX_BYTES = 2**20

Portable = Source | type  # what another process needs to load a plug-in

_read_by: dict[Source, set[Path]] = {}  # the user's files that each plug-in read as it loaded


def load_plugin(path: str | Path) -> list[Algorithm]:
    """Compiles a .c file or runs a .py file, and returns the algorithms that it declares."""
    file = at_home(path)
    if file.suffix.lower() not in (".c", ".py") or (file.exists() and not file.is_file()):
        raise BadInput(f"{path}: a plug-in is a file that ends in .c or .py")
    text = read_text(file, MAX_BYTES)
    source = Source(str(file.resolve()), text, hashlib.sha256(file.read_bytes()).hexdigest())
    if _read_by.get(source):  # those files may have changed, although its own has not
        _load(source)
    return load_source(source)


def load_source(source: Source) -> list[Algorithm]:
    if not _declared_in(source):
        _load(source)
    return _declared_in(source)


def version_of(plugin: Algorithm) -> str | None:
    """Changes whenever its code may have. None if that cannot be told.

    A class with no file of its own, as in a notebook, may read any global variable.
    """
    return digest_of(plugin.source, _read_by[plugin.source]) if plugin.source else None


def portable(algorithms: Iterable[Algorithm]) -> list[Portable]:
    return [each.source or each.python.plugin for each in algorithms if each.sha256]


def load_portable(plugin: Portable) -> None:
    if isinstance(plugin, Source):
        load_source(plugin)
    else:
        declare(plugin)


def _declared_in(source: Source) -> list[Algorithm]:
    return [algorithm for algorithm in plugins() if algorithm.source == source]


def _load(source: Source) -> None:
    with blaming(source.path), all_or_none():
        read = (_load_python if source.is_python else _load_c)(source)
    _read_by[source] = _read_by.get(source, set()) | read - {Path(source.path)}


def _load_c(source: Source) -> set[Path]:
    library, headers = compiled(source)
    register(replace(read_library(library), sha256=source.sha256, source=source))
    return headers


def _load_python(source: Source) -> set[Path]:
    module = ModuleType(f"flowgap_plugin_{source.sha256[:16]}")
    vars(module).update({"__file__": source.path, SOURCE: source})
    sys.modules[module.__name__] = module  # dataclasses look for it there
    # Tracebacks then quote the text that runs, even on a machine that does not have the file.
    linecache.cache[source.path] = len(source.text), None, source.text.splitlines(True), source.path
    try:
        with noting_reads() as read:
            exec(compile(source.text, source.path, "exec"), vars(module))
    except BadInput:
        raise
    except (Exception, SystemExit) as error:  # noqa: BLE001  (whatever the user's code raises)
        raise BadInput(describe(error, [module.__name__])) from None
    if not _declared_in(source):
        raise BadInput(
            "declares no algorithm; subclass flowgap.Policy, flowgap.Balancer or "
            "flowgap.CongestionControl, and define at least one of its hooks"
        )
    return own_files(read)
