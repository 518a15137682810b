"""The allocator of native/packet/memory.c."""

import threading

import psutil

from hostagent.config import AgentConfig, make_agent
from native.binding.packet import Pool


def test_a_thread_that_has_ended_leaves_no_region_mapped():
    """Each thread cuts its blocks from two regions of 16 MiB, which 200 would add up to 6 GiB."""
    config, pool, made = AgentConfig(max_flows=1), Pool(1), []
    before = psutil.Process().memory_info().vms
    for _ in range(200):
        thread = threading.Thread(target=lambda: made.append(make_agent(config, pool).flow_count))
        thread.start()
        thread.join()
    assert len(made) == 200
    assert psutil.Process().memory_info().vms - before < 2 * 2**30
