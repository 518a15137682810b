"""The library that `flowgap pin` preloads, over a fake libibverbs and a fake prober."""

import fcntl
import os
import random
from collections import Counter
from errno import EINVAL

import pytest

from tests.support import ROOT
from tests.verbs.programs import (
    HERE,
    OWN_LABEL,
    UC,
    UD,
    Connectors,
    build_connectors,
    compile_library,
    gid,
    source_port,
)

pytestmark = pytest.mark.slow  # for the build

OWN, PEER = "192.0.2.1", "198.51.100.1"
ALL = [0, 1, 2, 3]


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    folder = build_connectors(tmp_path_factory.mktemp("verbs"))
    preload = ROOT / "hostagent/pin/preload"
    sources = [*preload.glob("*.c"), preload.parent / "deal.c", HERE / "fake_probe.c"]
    needs = folder / "libibverbs.so.1", "-pthread", "-ldl"
    compile_library(folder / "pin.so", "libibverbs.so", preload / "exports.map", *sources, *needs)
    return folder


@pytest.fixture
def host(built, tmp_path):
    with Connectors(built, tmp_path, OWN, PEER) as host:
        log = tmp_path / "probes"
        log.touch()
        host.probes = lambda: len(log.read_text().split())
        host.folder = tmp_path / f"flowgap-pin-{os.geteuid()}"
        host.environment |= {
            "LD_PRELOAD": f"{os.environ.get('LD_PRELOAD', '')} {built / 'pin.so'}",
            "FLOWGAP_PIN_PROBE_MS": "60000",  # so that no wait for a lock runs out under load
            "FAKE_LOG": str(log),
            "FAKE_SPINES": "4",
        }
        yield host


def spine(label, spines=4):
    assert 0 < label != OWN_LABEL
    return (source_port(label) - 0xC001) % spines


def spines_of(program, qps, **options):
    return sorted(spine(program.connect(**options)) for _ in range(qps))


@pytest.mark.parametrize("name", ["linked", "as_nccl"])
def test_qps_take_the_paths_in_turn_after_one_probe(host, name):
    program = host.start(name)
    labels = [program.connect() for _ in range(8)] + [program.connect(kind=UC) for _ in range(4)]
    assert [sorted(map(spine, labels[at : at + 4])) for at in (0, 4, 8)] == [ALL] * 3
    assert len(set(labels)) == 12
    assert (host.probes(), program.finish()) == (1, [])


def test_nccl_can_be_given_the_library_without_preloading_it(host, built):
    before = os.environ.get("LD_PRELOAD", "")
    assert host.start("as_nccl", LD_PRELOAD=before).connect() == OWN_LABEL
    program = host.start("as_nccl", LD_PRELOAD=before, NCCL_IBVERBS_LIB=built / "pin.so")
    assert spines_of(program, 4) == ALL


def test_processes_that_connect_at_once_share_a_probe_and_the_deal(host):
    programs = [host.start(FAKE_DELAY_MS=50) for _ in range(8)]
    for program in programs:
        program.send(f"connect 0 {gid(PEER)} 2 1 0 1")
    assert sorted(spine(program.answer()[0]) for program in programs) == sorted(ALL * 2)
    assert host.probes() == 1


@pytest.mark.parametrize("seed", range(5))
def test_each_connection_covers_the_paths_whoever_connects_in_between(host, seed):
    chance = random.Random(seed)
    spines = chance.choice([2, 3, 6, 16])
    programs = [host.start(FAKE_SPINES=spines) for _ in range(3)]
    qps = [(program, cq) for program in programs for cq in range(2)] * spines
    chance.shuffle(qps)
    taken = Counter((program, cq, spine(program.connect(cq=cq), spines)) for program, cq in qps)
    assert set(taken.values()) == {1}


def test_nccls_receiving_qps_do_not_make_its_sending_qps_meet(host):
    program, sending = host.start(), []
    for channel in range(2):
        sending += spines_of(program, 2, cq=2 * channel, flags=2)
        spines_of(program, 2, cq=2 * channel + 1, flags=10)
    assert sorted(sending) == ALL


def test_a_path_is_free_again_once_its_qp_or_its_process_is_gone(host):
    first, second, third = host.start(), host.start(), host.start()
    labels = [first.connect(qp=0), second.connect(), first.connect(qp=1)]
    assert first.connect(qp=1) == labels[2]  # after a reset
    first.ask("destroy 0")
    assert third.connect() == labels[0]
    second.process.kill()
    second.process.wait()
    assert third.connect() == labels[1]


def test_each_peer_has_its_own_probe_and_deal(host):
    program = host.start()
    peers = [PEER, "198.51.100.2", "198.51.100.3"]
    taken = {(peer, spine(program.connect(peer))) for _ in ALL for peer in peers}
    assert (len(taken), host.probes()) == (12, 3)


def test_hosts_with_one_qp_each_start_on_different_paths(host):
    programs = [host.start(FAKE_GID=gid(f"192.0.2.{seat}")) for seat in range(1, 5)]
    assert sorted(spine(program.connect()) for program in programs) == ALL


def test_threads_share_a_probe_and_each_covers_the_paths(host):
    program = host.start(FAKE_DELAY_MS=50)
    labels = program.ask(f"threads {gid(PEER)}")
    assert [sorted(map(spine, labels[at : at + 4])) for at in range(0, 32, 4)] == [ALL] * 8
    assert (len(set(labels)), host.probes(), program.finish()) == (32, 1, [])


def test_children_connect_though_they_were_forked_amid_probing_and_dealing(host):
    program = host.start(FAKE_DELAY_MS=50)
    labels = program.ask(f"forks {gid(PEER)}")
    assert len(labels) == 20 and {spine(label) for label in labels} <= set(ALL)
    assert (host.probes(), program.finish()) == (1, [])


def test_a_child_does_not_keep_its_parents_turns(host):
    program = host.start()
    parents = program.connect()
    program.ask("detach")
    program.process.wait()
    assert program.connect() == parents


@pytest.mark.parametrize(
    ("avoid", "left"),
    [
        ("10.1.0.2", [0, 1, 3]),
        (" 10.1.0.0, ::ffff:10.1.0.3,\r\n", [1, 2]),
        ("10.0.0.1-10.1.0.1", [0, 2, 3]),
        ("10.0.0.2-10.1.0.1,10.1.0.0 10.1.0.3", [2]),
    ],
)
def test_avoided_switches_and_links_get_no_qp(host, avoid, left):
    assert spines_of(host.start(), 4) == ALL  # so the stored paths are not those of one setting
    program = host.start(FLOWGAP_PIN_AVOID=avoid)
    assert spines_of(program, 2 * len(left)) == sorted(2 * left)
    assert (host.probes(), program.finish()) == (1, [])


@pytest.mark.parametrize("avoid", ["10.9.9.9", "10.0.0.1-10.0.0.2"])
def test_it_says_when_nothing_was_there_to_avoid(host, avoid):
    program = host.start(FLOWGAP_PIN_AVOID=avoid)
    assert spines_of(program, 4) == ALL
    (line,) = program.finish()
    assert line.startswith(f"no path to {PEER} crosses anything on the avoid list")


def test_a_dead_path_is_left_out_but_one_silent_switch_is_not(host):
    assert spines_of(host.start(FAKE_LOST=3), 2) == [0, 0]
    assert spines_of(host.start(FAKE_MUTE=1), 4, peer="198.51.100.2") == ALL


@pytest.mark.parametrize(
    ("variables", "options", "reason"),
    [
        ({"FAKE_SPINES": 0}, {}, "silent"),
        ({"FAKE_MUTE": 2}, {}, "silent"),
        ({"FAKE_PORTS_A_PATH": 1}, {}, "silent"),
        ({"FAKE_SPINES": 1}, {}, "every source port seems to take the same path"),
        ({"FAKE_ONLY_LABEL": OWN_LABEL}, {}, "the driver refused its flow label: Invalid argument"),
        ({}, {"gid_index": -1}, "it uses InfiniBand"),
        ({}, {"gid_index": 0}, "GID 0 is not RoCEv2"),
        ({}, {"gid_index": 5}, "GID 5 cannot be read: No data available"),
        ({"FLOWGAP_PIN_AVOID": "10.0.0.1"}, {}, "every path crosses something on the avoid list"),
        ({"FLOWGAP_PIN_AVOID": "spine\x1b[2J"}, {}, "has 'spine?[2J', which is neither"),
        ({"FLOWGAP_PIN_AVOID": "10.0.0.1-"}, {}, "has '10.0.0.1-', which is neither"),
        ({"FLOWGAP_PIN_AVOID": "1" * 5000}, {}, "which is neither"),
        ({"FLOWGAP_PIN_AVOID": "10.9.9.9," * 257}, {}, "more than 256 entries"),
        ({"FLOWGAP_PIN_PROBE_MS": "2s"}, {}, "is '2s', but must be from 1 to 60000"),
        ({"FLOWGAP_PIN_DIR": "/dev/null"}, {}, "cannot make /dev/null/flowgap-pin-"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_after_any_failure_qps_connect_as_they_would_have_and_one_line_says_why(
    host, variables, options, reason
):
    program = host.start(**variables)
    assert [program.connect(**options) for _ in range(3)] == [OWN_LABEL] * 3
    (line,) = program.finish()
    assert line.startswith("QP 17 to ") and " is not pinned: " in line and reason in line
    assert host.probes() <= 1


def test_datagram_qps_and_qps_to_ourselves_are_left_alone_in_silence(host):
    program = host.start()
    assert [program.connect(kind=UD), program.connect(OWN)] == [OWN_LABEL] * 2
    assert (host.probes(), program.finish()) == (0, [])


def test_the_programs_own_error_reaches_it_and_takes_no_turn(host):
    failing = host.start(FAKE_ONLY_LABEL=-1)
    assert failing.connect() == -EINVAL
    other = host.start()
    label = other.connect(qp=0)
    assert failing.finish() == []
    assert other.connect(qp=0) == label


def test_verbose_names_every_qps_port_and_path(host):
    program = host.start(FLOWGAP_PIN_VERBOSE=1)
    label = program.connect()
    program.connect(OWN)
    assert program.finish() == [
        f"QP 17 to {PEER} has source port {source_port(label)}, on path {spine(label) + 1} of 4: "
        f"10.0.0.1 10.1.0.{spine(label)} 10.0.0.2",
        f"QP 18 to {OWN} is not pinned: there is only one path to the peer",
    ]


def test_many_silent_peers_cannot_hold_a_process_up_for_long(host):
    program = host.start(FAKE_SPINES=0, FAKE_DELAY_MS=20, FLOWGAP_PIN_PROBE_MS=20)
    assert {program.connect(f"198.51.100.{peer}") for peer in range(1, 41)} == {OWN_LABEL}
    assert host.probes() <= 11
    assert "used up its time for probing" in "".join(program.finish())


def test_a_stopped_prober_does_not_hang_the_others(host):
    host.start().connect()
    (stored,) = host.folder.glob("paths-*")
    with stored.open() as file:
        fcntl.flock(file, fcntl.LOCK_EX)
        program = host.start(FLOWGAP_PIN_PROBE_MS=10)
        assert program.connect() == OWN_LABEL
    assert "another process has not finished probing" in program.finish()[0]


@pytest.mark.parametrize("age", [61, -3600])
def test_stale_paths_are_probed_again_and_other_stale_files_go(host, age):
    program = host.start()
    program.connect()
    program.connect("198.51.100.2")
    for stored in host.folder.glob("paths-*"):
        os.utime(stored, (0, stored.stat().st_mtime - age))
    repaired = host.start(FAKE_SPINES=5)
    assert sorted(spine(repaired.connect(), 5) for _ in range(5)) == [*ALL, 4]
    assert (host.probes(), len(list(host.folder.glob("paths-*")))) == (3, 1)


@pytest.mark.parametrize(
    "damage",
    [lambda data: data[:-1], lambda data: b"\xff" * len(data), lambda data: data[:-32] + bytes(32)],
)
def test_a_damaged_file_is_probed_again(host, damage):
    host.start().connect()
    (stored,) = host.folder.glob("paths-*")
    stored.write_bytes(damage(stored.read_bytes()))
    assert (spines_of(host.start(), 4), host.probes()) == (ALL, 2)


@pytest.mark.parametrize("kind", ["open", "link", pytest.param("theirs", marks=pytest.mark.root)])
def test_a_folder_that_someone_else_could_write_is_not_used(host, tmp_path, kind):
    target = tmp_path / "elsewhere" if kind == "link" else host.folder
    target.mkdir()
    target.chmod(0o777 if kind == "open" else 0o700)
    if kind == "link":
        host.folder.symlink_to(target)
    elif kind == "theirs":
        os.chown(target, 65534, 65534)
    program = host.start()
    assert program.connect() == OWN_LABEL
    assert "set FLOWGAP_PIN_DIR" in program.finish()[0]
    assert list(target.iterdir()) == []


@pytest.mark.root
def test_containers_with_the_same_addresses_do_not_share_paths(host):
    for _ in range(2):
        program = host.start(before=["unshare", "--net"])
        program.connect()
        program.finish()
    assert host.probes() == 2
