"""Programs written against earlier releases still find what they import."""

import subprocess
import sys
import warnings
from importlib import import_module

import pytest

from native.base.moved import MOVED, formerly
from native.daemon.ports import has_dpdk
from tests.support import FIXTURES, ROOT

RELEASED = [line.split() for line in (FIXTURES / "released_names.txt").read_text().splitlines()]


def python(code, folder, *options):
    return subprocess.run(
        [sys.executable, *options, "-c", code],
        cwd=folder,
        env={"PYTHONPATH": str(ROOT)},
        capture_output=True,
        text=True,
        timeout=60,
    )


def test_every_released_name_is_still_there():
    with warnings.catch_warnings(action="ignore", category=DeprecationWarning):
        missing = [
            f"{module}.{name}"
            for module, *names in RELEASED
            if has_dpdk() or "dpdk" not in module
            for name in names
            if not hasattr(import_module(module), name)
        ]
    assert not missing


def test_an_old_path_gives_the_new_module_itself():
    sys.modules.pop("testbed.runner", None)
    with pytest.warns(DeprecationWarning, match="testbed.runner is now testbed.run.runner"):
        assert import_module("testbed.runner") is import_module("testbed.run.runner")


def test_a_parameter_goes_by_its_old_name_too():
    assert formerly(site="sandbox")(lambda sandbox, mtu: (sandbox, mtu))(site=1, mtu=2) == (1, 2)


def test_no_stub_stands_at_an_old_path():
    assert not [old for old in MOVED if (ROOT / f"{old.replace('.', '/')}.py").exists()]


@pytest.mark.parametrize(
    "line",
    [
        "from native.units import RATE",
        "from native.daemon import Daemon",
        "from testbed.scenario import load_scenario",
        "from testbed import results",
        "from testbed.cli.options import expanded",
        "import hostagent.shaping",
    ],
)
def test_the_warning_points_at_the_users_line(line, tmp_path):
    done = python(line, tmp_path)
    assert done.returncode == 0, done.stderr
    assert "<string>:1: DeprecationWarning" in done.stderr


def test_flowgap_itself_uses_no_old_path(tmp_path):
    code = "import flowgap, flowgap.cli; flowgap.run; flowgap.cli.build_app()"
    assert " is now " not in python(code, tmp_path, "-Walways").stderr


@pytest.mark.parametrize("name", ["testbed", "native"])
def test_a_users_module_that_shadows_ours_is_named(name, tmp_path):
    (tmp_path / f"{name}.py").write_text("")
    said = python("import flowgap", tmp_path).stderr
    assert f"{name}.py shadows flowgap's own package '{name}'; rename it" in said
