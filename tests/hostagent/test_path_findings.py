"""The parts of `flowgap paths` that send nothing: its findings, and its reading of addresses."""

import random

import pytest

from flowgap import BadInput, find_paths
from hostagent.pin import ends, paths
from hostagent.pin.findings import examine
from hostagent.pin.probe import Path, Port, Probed


def probed(seed, weights, losses=None, count=512):
    """Two tiers, whose hash is a die."""
    dice, losses = random.Random(seed), losses or [0] * len(weights)
    ports = [
        Port(number, ("near", f"s{spine}", "far"), "mapped", dice.random() >= losses[spine])
        for number, spine in enumerate(dice.choices(range(len(weights)), weights, k=count))
    ]
    ways = sorted({port.hops for port in ports})
    found = [Path(hops, [port.number for port in ports if port.hops == hops]) for hops in ways]
    return Probed("a", found, ports, 3, True, True, 0, 0)


@pytest.mark.parametrize("spines", [2, 5, 32])
@pytest.mark.parametrize("loss", [0, 0.3, 0.98])
def test_a_fair_hash_and_a_limit_on_icmp_draw_no_finding(spines, loss):
    for seed in range(8):
        assert examine(probed(seed, [1] * spines, [loss] * spines)) == []


@pytest.mark.parametrize("seed", range(8))
def test_a_double_weight_and_each_lossy_spine_are_named(seed):
    uneven, *losses = examine(probed(seed, [1, 2, 1, 1], [0.6, 0, 0, 0.25]))
    assert uneven.kind == "uneven" and "ports to s1 and" in uneven.text
    assert [finding.text.split()[3] for finding in losses] == ["s0", "s3"]


@pytest.fixture
def no_probes(monkeypatch):
    monkeypatch.setattr(paths, "probe", lambda *_, **__: pytest.fail("a probe would be sent"))


@pytest.fixture
def mlx5(tmp_path, monkeypatch):
    """The table that a ConnectX has: each address as RoCE v1 and v2, and then empty entries."""
    addresses = ["fe80:0000:0000:0000:0000:0000:0000:0001", "0000:" * 5 + "ffff:c000:0201"]
    rows = [(at, kind, "eth2") for at in addresses for kind in ("IB/RoCE v1", "RoCE v2")]
    rows += [("2001:db8::1", "RoCE v2", "eth2.5"), ("0000:" * 7 + "0000",)]
    for index, row in enumerate(rows):
        for folder, text in zip(("gids", "gid_attrs/types", "gid_attrs/ndevs"), row, strict=False):
            file = tmp_path / "mlx5_0/ports/1" / folder / str(index)
            file.parent.mkdir(parents=True, exist_ok=True)
            file.write_text(f"{text}\n")
    monkeypatch.setattr(ends, "RDMA_DEVICES", tmp_path)


@pytest.mark.parametrize(
    ("peer", "device", "index", "expected"),
    [
        ("192.0.2.2", "mlx5_0", None, ("192.0.2.2", "192.0.2.1", "eth2")),
        (" ::FFFF:c000:0202\n", "mlx5_0:1", 3, ("192.0.2.2", "192.0.2.1", "eth2")),
        ("[2001:db8::2]", "mlx5_0", None, ("2001:db8::2", "2001:db8::1", "eth2.5")),
    ],
)
def test_a_device_gives_the_source_and_the_interface(mlx5, peer, device, index, expected):
    found = ends.find_ends(peer, None, None, device, index)
    assert (str(found.destination), str(found.source), found.interface) == expected


@pytest.mark.parametrize(
    ("address", "options", "message"),
    [
        *((text, {}, "not a host's address") for text in ["", "10.1", "010.0.0.1", "10.0.0.0/8"]),
        *((text, {}, "of one host") for text in ["224.0.0.1", "::", "0.0.0.0", "255.255.255.255"]),
        ("192.0.2.2:4791", {}, "not a host's address"),
        ("fe80::2%eth0", {}, "has a zone"),
        ("192.0.2.2", {"interface": "nowhere0"}, "no interface 'nowhere0'"),
        ("192.0.2.2", {"source": "2001:db8::1", "interface": "lo"}, "of the same kind"),
        ("192.0.2.2", {"device": "mlx5_1"}, "did you mean 'mlx5_0'"),
        ("192.0.2.2", {"device": "mlx5_0", "gid_index": 2}, "no RoCEv2 GID at index 2"),
        ("192.0.2.2", {"device": "mlx5_0:2"}, "no RoCEv2 GID"),
        ("192.0.2.2", {"device": "mlx5_0", "source": "192.0.2.1"}, "but not both"),
        ("192.0.2.2", {"gid_index": 3}, "belongs to a device"),
        ("192.0.2.2", {"ports": 2049}, "ports: "),
        ("192.0.2.2", {"tclass": 256}, "tclass: "),
        ("192.0.2.2", {"qp": -1}, "qp: "),
        ("192.0.2.2", {"timeout": "1h"}, "timeout: use from"),
        ("192.0.2.2", {"timeout": 5}, "a number and a unit"),
    ],
)
def test_bad_input_is_refused_before_any_probe(mlx5, no_probes, address, options, message):
    with pytest.raises(BadInput, match=message):
        find_paths(address, **options)
