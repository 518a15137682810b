import pytest

from testbed.lab.packages import PERFTEST, missing_packages
from testbed.scenario.scenario import load_scenario
from testbed.vm.session import guest_session
from tests.vm.guests import CLIENT, PATIENT, SERVER, Bench

PROGRAMS = (*PERFTEST, "rping", "ibv_rc_pingpong")


@pytest.fixture(scope="session")
def guest_packages():
    if missing := missing_packages(PROGRAMS):
        pytest.skip(f"needs the packages {', '.join(missing)}")


@pytest.fixture(scope="package")
def session(guest_packages):
    """Booting is the slow part, so the tests share two guests. h1 and h2 are plain hosts."""
    scenario = load_scenario("softroce", {"topology.hosts_per_leaf": 2} | PATIENT)
    with guest_session(scenario, [CLIENT, SERVER], PROGRAMS) as started:
        yield started


@pytest.fixture
def bench(session):
    bench = Bench(session)
    yield bench
    bench.restore()
