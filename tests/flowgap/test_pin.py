"""`flowgap pin`, with the library as it is installed. Probes go only to loopback."""

import os
import shutil
import subprocess
from ctypes.util import find_library
from pathlib import Path

import pytest

from hostagent.pin import library
from native.base.errors import RunFailed
from tests.support import COMMAND, ROOT, flowgap
from tests.verbs.programs import OWN_LABEL, Connectors, build_connectors

needs_verbs = pytest.mark.skipif(not find_library("ibverbs"), reason="needs libibverbs")
PLAIN = {
    name: os.environ[name] for name in ("PATH", "LD_PRELOAD", "ASAN_OPTIONS") if name in os.environ
}
PLAIN |= {"PYTHONPATH": str(ROOT)}


@pytest.mark.tool("readelf")
def test_the_library_needs_no_python_and_stands_in_for_two_verbs():
    path = flowgap("pin", "--library").stdout.strip()
    assert Path(path).is_absolute()
    listing = subprocess.check_output(["readelf", "-Wd", "--dyn-syms", path], text=True)
    assert "soname: [libibverbs.so]" in listing and "library: [libibverbs.so.1]" in listing
    assert "Py" not in listing.partition("Symbol table")[2] and "libpython" not in listing
    rows = [line.split() for line in listing.splitlines()]
    assert {row[7] for row in rows if row[3:5] == ["FUNC", "GLOBAL"] and row[6] != "UND"} == {
        "ibv_modify_qp@@IBVERBS_1.1",
        "ibv_destroy_qp@@IBVERBS_1.1",
    }


@needs_verbs
def test_the_command_gets_the_users_environment_and_our_variables():
    options = "--avoid", "10.0.0.1, FE80::1%eth0-::2", "--avoid=10.0.0.2", "--probe-time", "1.5s"
    printed = flowgap("pin", *options, "-v", "env", "-0", env=PLAIN).stdout
    path = str(library.library_path())
    assert dict(entry.split("=", 1) for entry in printed.split("\0")[:-1]) == PLAIN | {
        "LD_PRELOAD": f"{PLAIN.get('LD_PRELOAD', '')}:{path}".lstrip(":"),
        "NCCL_IBVERBS_PATH": path,
        "FLOWGAP_PIN_AVOID": "10.0.0.1,fe80::1-::2,10.0.0.2",
        "FLOWGAP_PIN_PROBE_MS": "1500",
        "FLOWGAP_PIN_VERBOSE": "1",
    }


@needs_verbs
def test_the_exit_status_is_the_commands():
    flowgap("pin", "--", "sh", "-c", "exit 7", expect=7)
    assert "cannot run 'no-such'" in flowgap("pin", "--", "no-such", expect=127).stderr


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("", "give a command after --"),
        ("--avoid spine1 -- true", "--avoid: 'spine1' is neither an IP address"),
        ("--avoid ::1-::2-::3 -- true", "is neither an IP address"),
        (f"--avoid {'::1,' * 257} -- true", "the limit is 256"),
        ("--probe-time 10us -- true", "--probe-time: give a time from 1ms to 60s"),
        ("--library --avoid 10.0.0.1", "set FLOWGAP_PIN_AVOID=10.0.0.1 yourself"),
    ],
    ids=lambda text: text[:20],
)
def test_bad_input_is_named(words, message):
    assert message in flowgap("pin", *words.split(), expect=2).stderr


@needs_verbs
def test_it_warns_when_nccl_is_told_to_load_another_library(capsys):
    library.preloading({"NCCL_IBVERBS_LIB": str(library.library_path())})
    assert capsys.readouterr().err == ""
    library.preloading({"NCCL_IBVERBS_LIB": "/opt/rdma/libibverbs.so.1"})
    assert "NCCL_IBVERBS_LIB names another verbs library" in capsys.readouterr().err


def test_a_library_that_is_missing_or_cannot_load_is_an_error(monkeypatch, tmp_path):
    monkeypatch.setattr(library, "_LIBRARY", tmp_path / "pin.so")
    with pytest.raises(RunFailed, match="was not built"):
        library.preloading({})
    (tmp_path / "pin.so").touch()
    with pytest.raises(RunFailed, match="pinning needs libibverbs"):
        library.preloading({})


@needs_verbs
def test_it_loads_from_a_folder_whose_name_has_a_space(monkeypatch, tmp_path):
    (tmp_path / "my venv").mkdir()
    copy = shutil.copy(library.library_path(), tmp_path / "my venv")
    monkeypatch.setattr(library, "_LIBRARY", Path(copy))
    environment = PLAIN | library.preloading(PLAIN)
    assert copy in subprocess.check_output(["cat", "/proc/self/maps"], env=environment, text=True)


@pytest.mark.slow
def test_a_peer_on_our_own_link_is_really_probed_and_left_alone(tmp_path):
    with Connectors(build_connectors(tmp_path), tmp_path, "127.0.0.1", "127.0.0.2") as host:
        program = host.start("as_nccl", [*COMMAND, "pin", "-v", "--probe-time=30s", "--"])
        assert program.connect() == OWN_LABEL
        loaded, *qps = program.finish()
        assert loaded.startswith(f"preloading {library.library_path()}")
        assert qps == ["QP 17 to 127.0.0.2 is not pinned: there is only one path to the peer"]
