"""Compiles a plug-in that is written in C, once for each text and each build of flowgap."""

import hashlib
import json
import os
import re
import shlex
import subprocess
from collections.abc import Sequence
from pathlib import Path
from tempfile import TemporaryDirectory

from native.algorithms.dependencies import own_files
from native.base.console import warn
from native.base.declarations import Source
from native.base.errors import BadInput, RunFailed
from native.base.files import cache_folder
from native.base.headers import ROOT, headers_digest
from native.binding.algorithms import COMPILER_FLAGS, HEADERS_DIGEST, LIBRARY

_SECONDS = 120
_MOST_LINES = 40  # of the compiler's messages
_FLAGS = [
    *COMPILER_FLAGS,
    *("-shared", "-fPIC", "-DFG_BUILDING_PLUGIN", "-Wall", "-Wl,--no-undefined"),
    # Older compilers only warn of these, and a hook of the wrong type would crash.
    *("-Werror=incompatible-pointer-types", "-Werror=implicit-function-declaration"),
    *("-Werror=return-type", "-Werror=int-conversion"),
    # Installed, ROOT holds other people's packages too, which must not shadow the system's headers.
    f"-idirafter{ROOT}",
    *("-MMD", "-MF", "plugin.d"),  # lists the headers that are not the system's or ours
]


def compiled(source: Source) -> tuple[Path, set[Path]]:
    """The library, and the user's own headers. With any of those, it is compiled each time."""
    compiler = shlex.split(os.environ.get("CC") or "cc")
    recipe = [source.text, compiler, _FLAGS, HEADERS_DIGEST, str(LIBRARY)]
    folder = cache_folder("plugins")
    if (library := folder / _name_of(recipe)).exists():
        return library, set()
    if headers_digest() != HEADERS_DIGEST:
        raise RunFailed("flowgap was built with another version of its headers; install it again")
    try:
        folder.mkdir(0o700, parents=True, exist_ok=True)
        work = TemporaryDirectory(dir=folder)
    except OSError as error:
        raise RunFailed(
            f"{folder}: {error.strerror}; set XDG_CACHE_HOME to another place"
        ) from None
    with work:
        made = _compile(compiler, source, Path(work.name))
        headers = _headers_in(made.with_suffix(".d"))
        texts = [header.read_bytes().hex() for header in sorted(headers)]
        return made.replace(folder / _name_of([*recipe, *texts])), headers


def _name_of(recipe: Sequence[object]) -> str:
    return f"{hashlib.sha256(json.dumps(recipe).encode()).hexdigest()[:32]}.so"


def _headers_in(rule: Path) -> set[Path]:
    """The compiler lists them as a rule for make, after the target and the plug-in itself."""
    text = os.fsdecode(rule.read_bytes()).replace("\\\n", " ").replace("$$", "$")
    names = [re.sub(r"\\([ #])", r"\1", word) for word in re.findall(r"(?:\\ |\S)+", text)]
    return own_files(rule.parent / name for name in names[2:])


def _compile(compiler: list[str], source: Source, work: Path) -> Path:
    """Compiles a copy, so that later edits cannot get in. Messages still name the user's file."""
    name = json.dumps(source.path, ensure_ascii=False)
    (work / "plugin.c").write_text(f"#line 1 {name}\n{source.text}", encoding="utf-8")
    command = [*compiler, *_FLAGS, "plugin.c", str(LIBRARY), "-lm", "-o", "plugin.so"]
    try:
        done = subprocess.run(
            command,
            cwd=work,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            errors="replace",
            timeout=_SECONDS,
        )
    except FileNotFoundError:
        raise RunFailed(f"a plug-in in C needs '{compiler[0]}'; install gcc, or set CC") from None
    except subprocess.TimeoutExpired:
        raise BadInput(f"did not compile in {_SECONDS} s") from None
    said = "\n".join(done.stderr.splitlines()[:_MOST_LINES])
    if version := re.search(r'#error "(.*plug-in header.*)"', said):
        raise BadInput(version[1])
    if done.returncode:
        raise BadInput(f"does not compile:\n{said}")
    if said:
        warn(said)
    return work / "plugin.so"
