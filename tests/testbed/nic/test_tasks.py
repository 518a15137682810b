"""An endpoint's tasks, against the recurrence that defines them."""

import random

import numpy as np
import pytest

from testbed.nic.connections import Connections
from testbed.nic.tasks import Tasks, runs
from tests.endpoints import IPV4, endpoints, join

COUNT = 40


def last_ends(tasks, wanted):
    connections = Connections(IPV4, [0], [1], seed=1, tasks=tasks, size=1)
    join(*endpoints([connections.plan(0), connections.plan(1)])).run()
    return connections.tasks.results(np.array(wanted))["ended"].tolist()


@pytest.mark.parametrize("seed", range(20))
def test_a_run_begins_when_its_wait_is_met_and_few_enough_are_in_progress(seed):
    draw, tasks, added, expected = random.Random(seed), Tasks(), [], []
    before = [0] * COUNT
    for _ in range(5):
        duration, overlap = draw.choice([0, draw.randrange(1, 5000)]), draw.randrange(7)
        lead, every = draw.randrange(4), draw.randrange(1, 9)
        task = tasks.add(0, count=COUNT, duration=duration, overlap=overlap)
        if added:
            tasks.wait(task, runs(added[-1]), shift=every * (1 - lead), every=every)
        ends = []
        for run in range(COUNT):
            needed = run // every + 1 - lead
            ready = before[needed - 1] if needed > 0 else 0
            ends.append(max(ready, ends[run - overlap - 1] if run > overlap else 0) + duration)
        added.append(task)
        expected.append((before := ends)[-1])
    assert last_ends(tasks, added) == expected


@pytest.mark.parametrize("seed", range(10))
def test_exactly_the_waits_that_can_hold_a_task_are_kept(seed):
    draw, tasks, needed = random.Random(seed), Tasks(), []
    for counter in range(200):
        count, per = draw.randrange(5), draw.randrange(3)
        shift, every = draw.randrange(-6, 6), draw.randrange(1, 5)
        tasks.wait(tasks.add(0, count=count), counter, per, shift, every)
        needed += [counter] * any((run * per + shift) // every > 0 for run in range(count))
    tasks.drop_needless_waits()
    assert tasks._waits.rows["counter"].tolist() == needed
