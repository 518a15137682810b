"""What `perf all_reduce` makes of the options of nccl-tests."""

import json

import pytest
from pytest import approx, mark, raises
from typer.testing import CliRunner

from flowgap.cli.perf_collectives import collectives
from native.base.console import warned
from native.base.errors import BadInput, RunFailed
from testbed.run.runner import run_virtual
from testbed.scenario.scenario import load_scenario

pytestmark = pytest.mark.slow

# From the option table in nccl-tests' src/common.cu, but for those that have tests of their own.
OTHERS = """p:parallel_init c:check o:op r:root z:blocking y:stream_null G:cudagraph a:average
C:report_cputime S:report_timestamps R:local_register x:cta_policy D:device_implementation u:unalign
V:device_cta_count M:memory I:per_iter_timing K:per_iter_skip H:host_rma_implementation U:tuning"""


def all_reduce(*options, size="64K", scenario="perf"):
    warned.clear()
    words = ["all_reduce", "-b", size, "-e", size, "--scenario", scenario, "--json", *options]
    done = CliRunner().invoke(collectives, list(map(str, words)), catch_exceptions=False)
    return json.loads(done.stdout), done.stderr


def time_us(*options):
    [row] = all_reduce(*options)[0]["rows"]
    return row["time_us"]


def test_warm_up_iterations_run_and_are_not_timed():
    def colliding(*options):
        return all_reduce(*options, size="1M", scenario="collision")[0]["rows"][0]["time_us"]

    warm = colliding("-w", 2, "-n", 3)
    assert warm == approx((5 * colliding("-n", 5) - 2 * colliding("-n", 2)) / 3, rel=0.001)
    assert warm != approx(colliding("-n", 3), rel=0.001)


def test_a_jobs_time_leaves_out_its_warm_up_and_its_computing():
    def job(**keys):
        jobs = [{"size": "64KiB", "compute": "100us", "start": "30us", **keys}]
        scenario = load_scenario("perf", {"workload": {"jobs": jobs}, "agent.policy": "off"})
        return run_virtual(scenario).summary["jobs"][0]["time_us"]

    assert job(iterations=3, warmup=1) == approx((3 * job(iterations=3) - job(iterations=1)) / 2)
    with raises(BadInput, match="no iteration to time"):
        job(iterations=2, warmup=2)


def test_aggregated_operations_and_cycles():
    assert time_us("-n", 2, "-m", 3) == time_us("-n", 6)
    assert all_reduce("-N", 3)[0]["rows"] == 3 * all_reduce()[0]["rows"]


@mark.parametrize("words", [["--timeout", 60], ["--timeout=60"], ["-T", 60], ["--timeout", 0]])
def test_a_timeout_in_bare_seconds_is_not_the_flowlet_timeout(words):
    plain, timed = all_reduce()[0], all_reduce(*words)[0]
    assert timed["rows"] == plain["rows"]
    assert timed["scenario"]["switch"] == plain["scenario"]["switch"]


def test_both_timeouts_take_effect():
    scenario = all_reduce("--timeout", "7us")[0]["scenario"]
    assert scenario["switch"]["timeout"] == scenario["agent"]["timeout"] == "7us"
    with raises(RunFailed, match="in the time of -T"):
        all_reduce("--timeout", 1, "--set", "topology.rate=10Mbps", size="2M", scenario="lab")


def test_gpus_are_checked_against_the_job():
    assert (
        "64 ranks correspond to 'mpirun -np 8'" in all_reduce("-g4", "-t2", scenario="ai-ring")[1]
    )
    assert "keeps its 2 ranks" in all_reduce("-g", 8)[1]
    assert not all_reduce()[1]


@mark.parametrize("names", OTHERS.split())
def test_no_option_is_dropped_in_silence(names):
    letter, name = names.split(":")
    for option in f"-{letter}", f"--{name}":
        assert all_reduce(option, 1)[1].endswith(f"modelled: -{letter}\n")


def test_an_output_file_is_refused():
    with raises(BadInput, match="--json"):
        all_reduce("-J", "out.json")
