import os
import shutil
import signal

import pytest
from hypothesis import HealthCheck, settings

from native.base.console import warned
from native.base.progress import INTERVAL_VARIABLE
from native.binding.algorithms import KNOWN
from tests.support import SHARED

settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    database=None,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")

# A shell's background job ignores Ctrl-C, and so would the commands that tests interrupt.
signal.signal(signal.SIGINT, signal.default_int_handler)

# On a slow machine, lines of progress would turn up in what tests read from standard error.
os.environ[INTERVAL_VARIABLE] = "0"


def pytest_runtest_setup(item):
    if item.get_closest_marker("root") and os.geteuid() != 0:
        pytest.skip("needs root")
    for marker in item.iter_markers("tool"):
        for name in marker.args:
            if not shutil.which(name):
                pytest.skip(f"needs {name}")


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    report = yield
    if report.skipped and os.environ.get("FLOWGAP_NO_SKIPS"):
        report.outcome = "failed"
    return report


@pytest.fixture(autouse=True)
def forget_warnings():
    warned.clear()


@pytest.fixture
def forget_plugins():
    """The test may load plug-ins, and later ones will not see them."""
    yield from _without_new_plugins()


@pytest.fixture(autouse=True, scope="module")
def forget_the_modules_plugins():
    yield from _without_new_plugins()


def _without_new_plugins():
    known = dict(KNOWN)
    yield
    KNOWN.clear()
    KNOWN.update(known)


@pytest.fixture(scope="session")
def shared():
    """The folder of captures and reference inputs that are not ours to ship."""
    if not SHARED.is_dir():
        pytest.skip(f"needs the reference data in {SHARED}")
    return SHARED
