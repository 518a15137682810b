"""Maps the paths to a host, for `flowgap paths` and `flowgap.find_paths`."""

import time
from dataclasses import dataclass
from functools import partial

from hostagent.pin.findings import Finding, examine, moved
from hostagent.pin.probe import MAX_PORTS, Path, probe
from native.base.errors import BadInput, blaming
from native.base.units import DURATION

_MIN_TIMEOUT_MS, _MAX_TIMEOUT_MS = 500, 600_000
_NCCL_MAX_QPS = 128
# Two checks follow the mapping. Each probes a few ports again, in a fifth of the time.
_CHECK = {"max_ports": 32, "max_probes": 1024}
_FLOWLET_GAP_MS = 100  # before them, so that a switch which balances flowlets chooses anew
_OTHER_QP_BITS = 0x155


@dataclass(frozen=True)
class PathMap:
    """The paths from `source` to `destination`. docs/guides/pinning.md describes the fields."""

    destination: str
    source: str
    interface: str | None
    paths: list[Path]
    lost_ports: list[int]
    uplinks: int
    probes: int
    answers: int
    findings: list[Finding]
    nccl: dict[str, str]


def find_paths(
    address: str,
    *,
    source: str | None = None,
    interface: str | None = None,
    device: str | None = None,
    gid_index: int | None = None,
    ports: int = 512,
    timeout: str = "5s",
    tclass: int = 0,
    qp: int = 0,
) -> PathMap:
    """Sends probes toward a host, and gives the paths to it with the source ports of each."""
    from hostagent.pin.ends import find_ends, interface_index  # it loads pyroute2, which is slow

    _check_range("ports", ports, 1, MAX_PORTS)
    _check_range("tclass", tclass, 0, 255)
    _check_range("qp", qp, 0, 2**24 - 1)
    with blaming("timeout"):
        time_ms = DURATION.parse(str(timeout)) // 10**6
        if not _MIN_TIMEOUT_MS <= time_ms <= _MAX_TIMEOUT_MS:
            raise BadInput(f"use from {_MIN_TIMEOUT_MS}ms to {_MAX_TIMEOUT_MS // 1000}s")
    ends = find_ends(str(address), source and str(source), interface, device, gid_index)
    send = partial(
        probe,
        str(ends.destination),
        str(ends.source) if ends.source else None,
        interface=interface_index(ends.interface),
        traffic_class=tclass,
    )
    check_ms = time_ms // 5
    mapped = send(qp=qp, min_ports=ports, timeout_ms=time_ms - 2 * check_ms - _FLOWLET_GAP_MS)
    runs, findings, pinnable = [mapped], examine(mapped), len(mapped.paths) > 1
    if pinnable:
        time.sleep(_FLOWLET_GAP_MS / 1000)
        for number, explain in (qp, _unstable), (qp ^ _OTHER_QP_BITS, _hashes_qp):
            runs.append(send(qp=number, hop_count=mapped.hop_count, timeout_ms=check_ms, **_CHECK))
            changed, compared = moved(mapped, runs[-1])
            if changed:
                findings, pinnable = (
                    [explain(f"{changed} of {compared} source ports"), *findings],
                    False,
                )
                break
    uplinks = len({path.hops[:2] for path in mapped.paths if len(path.hops) > 1})
    return PathMap(
        str(ends.destination),
        mapped.source,
        ends.interface,
        mapped.paths,
        sorted(port.number for port in mapped.ports if port.outcome == "lost"),
        uplinks,
        sum(run.probes for run in runs),
        sum(run.answers for run in runs),
        findings,
        _nccl_settings(uplinks) if pinnable and uplinks > 1 else {},
    )


def _check_range(name: str, value: int, least: int, most: int) -> None:
    if not isinstance(value, int) or not least <= value <= most:
        raise BadInput(f"{name}: use a whole number from {least} to {most:,}, not {value!r}")


def _unstable(share: str) -> Finding:
    return Finding(
        "unstable",
        f"{share} took another path when probed again. The switches spray packets or balance "
        "flowlets, or routes are changing, so a source port does not decide a QP's path.",
    )


def _hashes_qp(share: str) -> Finding:
    return Finding(
        "hashes_qp",
        f"{share} took another path when the destination QP changed. The switches hash the QP "
        "number, so this table is valid only for the QP that was probed.",
    )


def _nccl_settings(uplinks: int) -> dict[str, str]:
    """Each connection has a QP for every uplink, and sends on all of them at once."""
    return {
        "NCCL_IB_QPS_PER_CONNECTION": str(min(uplinks, _NCCL_MAX_QPS)),
        "NCCL_IB_SPLIT_DATA_ON_QPS": "1",
    }
