"""`drain` on Soft-RoCE, which sends no CNP and acknowledges only when asked."""

import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.vm.guests import NO_TIMEOUTS, SPINES

pytestmark = pytest.mark.root

# One new port in four hashes to the same path, so there must be time for several moves.
MESSAGES = 120


def run_into_congestion(bench, policy, ipv6=False):
    """Slows the QP's path once it is under way. Gives that path's share of the rest, and counts."""
    bench.lab.change({"agent.policy": policy, "agent.repath": "port", "switch.balancer": "ecmp"})
    for spine in SPINES:
        # Long enough that a guest's own stalls do not look like a queue.
        bench.set_link(spine, delay="100ms", rate="100Mbps")
    with ThreadPoolExecutor() as pool:
        running = pool.submit(bench.run, f"ib_write_bw -m 1024 -n {MESSAGES} {NO_TIMEOUTS}", ipv6)
        congested = path_in_use(bench, after=300_000)
        at_first = bench.carried()
        bench.set_link(congested, rate="1Mbps")
        run = running.result()
    later = {spine: count - at_first[spine] for spine, count in bench.carried().items()}
    return later[congested] / sum(later.values()), run


def path_in_use(bench, after):
    first = last = bench.carried()
    for _ in range(3000):
        time.sleep(0.02)
        earlier, last = last, bench.carried()
        if sum(last.values()) - sum(first.values()) > after:
            return max(SPINES, key=lambda spine: last[spine] - earlier[spine])
    raise AssertionError("no data came")


def test_a_qp_leaves_a_congested_ecmp_path_by_its_port(bench):
    share, run = run_into_congestion(bench, "drain")
    assert share < 0.75
    assert run.ports_changed > 0
    assert run.received == run.sent
    assert (run.naks, run.naks_sent, run.rejected, run.retries) == (0, 0, 0, 0)
