import shutil

import pytest

from testbed.lab.guests.packages import missing_packages
from testbed.lab.lab import temporary_lab
from testbed.scenario.scenario import load_scenario
from tests.vm.guests import CLIENT, PATIENT, SERVER, Bench

PROGRAMS = ("ib_write_bw", "rping", "ibv_rc_pingpong")


@pytest.fixture(scope="session")
def guest_packages():
    if missing := [*missing_packages(), *(name for name in PROGRAMS if not shutil.which(name))]:
        pytest.skip(f"needs {', '.join(missing)}")


@pytest.fixture(scope="package")
def lab(guest_packages, tmp_path_factory):
    """Booting is the slow part, so the tests share two guests. h1 and h2 are plain hosts."""
    changes = {"topology.hosts_per_leaf": 2, "agent.policy": "periodic"}
    scenario = load_scenario("softroce", changes | PATIENT)
    folder = tmp_path_factory.mktemp("shared") / "the lab's, folder"
    folder.mkdir()
    with temporary_lab(scenario, guests=[CLIENT, SERVER], folder=folder) as started:
        yield started


@pytest.fixture
def bench(lab):
    bench = Bench(lab)
    yield bench
    bench.restore()
