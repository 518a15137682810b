"""The dealing of QPs over paths, alone."""

import random
from collections import Counter
from ipaddress import IPv6Address
from itertools import product

import pytest

from native.binding.extension import ffi, lib

MAX_PATHS = lib.FG_DEAL_MAX_PATHS
SILENT = bytes(16)


def order_of(paths, avoided=()):
    """The indices of the paths to use, in the order of their turns. An address is 16 bytes."""
    listed = [{"hops": [[hop] for hop in path[: lib.FG_DEAL_MAX_HOPS]]} for path in paths]
    order = ffi.new("uint16_t[]", len(paths))
    usable = lib.fg_deal_order(listed, len(paths), [[at] for at in avoided], len(avoided), order)
    return list(order[0:usable])


def turn_of(count, own, peer, dealt):
    """The place, in an order of `count` paths, of the QP that follows `dealt` others to a peer."""
    return lib.fg_deal_turn(count, [[own]], [[peer]], dealt)


def address(number):
    return (int(IPv6Address("::ffff:10.1.0.0")) + number).to_bytes(16)


def three_tiers(width):
    """A leaf, one of its spines, one of that spine's cores, the far spine and the far leaf."""
    return [
        [address(at) for at in (1, 100 + spine, 1000 + 50 * spine + core, 200 + spine, 2)]
        for spine, core in product(range(width), repeat=2)
    ]


@pytest.mark.parametrize("count", [1, 2, 3, 6, 16, 33])
def test_any_run_of_qps_takes_every_path_once(count):
    draw = random.Random(count)
    for _ in range(20):
        own, peer, first = draw.randbytes(16), draw.randbytes(16), draw.randrange(2**63)
        turns = [turn_of(count, own, peer, first + dealt) for dealt in range(count)]
        assert sorted(turns) == list(range(count))


def starts(count, pairs):
    return Counter(turn_of(count, address(own), address(peer), 0) for own, peer in pairs)


@pytest.mark.parametrize("count", [2, 4, 16, 32])
@pytest.mark.parametrize("step", [1, 2, 4, 8, 256])
def test_neighbours_that_send_the_same_distance_start_apart(count, step):
    hosts = range(1, step * count + 1, step)
    within_a_block = range(1, count**2 - count + 1) if step == 1 else []
    for distance in *within_a_block, *range(step * count, 20 * step * count, step * count):
        assert len(starts(count, ((own, own + distance) for own in hosts))) == count


@pytest.mark.parametrize("count", [3, 4, 6, 16])
def test_they_start_nearly_apart_wherever_their_addresses_begin(count):
    for first in range(1, 100):
        pairs = ((own, own + 7 * count**2) for own in range(first, first + count))
        assert len(starts(count, pairs)) >= count - 2


@pytest.mark.parametrize("count", [2, 4, 8, 16])
def test_neighbours_that_send_to_one_peer_start_apart(count):
    for peer in range(count + 1, 600):
        assert len(starts(count, ((own, peer) for own in range(1, count + 1)))) == count


@pytest.mark.parametrize("count", [2, 4, 6, 16])
@pytest.mark.parametrize("step", [1, 2, 4, 256])
def test_a_hosts_first_qps_to_many_peers_are_spread(count, step):
    pairs = ((1, 1 + step * peer) for peer in range(1, 65))
    assert max(starts(count, pairs).values()) <= 32 + 1


def test_a_few_qps_spread_over_the_first_tier_of_three():
    paths = three_tiers(4)
    order = order_of(paths)
    assert sorted(order) == list(range(16))
    for start in range(16):
        assert len({paths[order[(start + at) % 16]][1] for at in range(4)}) == 4


def test_a_few_qps_spread_over_parallel_links_both_up_and_down():
    paths = [
        [address(1), address(10 + 2 * spine + up), address(20 + 2 * spine + down)]
        for spine, up, down in product(range(2), repeat=3)
    ]
    used = Counter(hop for index in order_of(paths)[:4] for hop in paths[index][1:])
    assert set(used.values()) == {1}


def test_the_order_does_not_depend_on_which_path_was_found_first():
    paths = three_tiers(3)
    shuffled = random.Random(1).sample(paths, len(paths))
    assert [paths[at] for at in order_of(paths)] == [shuffled[at] for at in order_of(shuffled)]


def test_paths_with_an_avoided_hop_are_left_out():
    paths = three_tiers(2)
    assert sorted(order_of(paths, [address(100), address(1051)])) == [2]
    assert order_of(paths, [address(1)]) == []
    assert len(order_of(paths, [SILENT])) == 4


def test_paths_past_the_limit_are_ignored():
    order = order_of([[address(at)] for at in range(MAX_PATHS + 5)])
    assert sorted(order) == list(range(MAX_PATHS))
