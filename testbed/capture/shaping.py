"""Applies a policy to a capture, with an agent in front of each host that sends data in it."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, BinaryIO

from hostagent.binding import FABRIC, Agent, Cut
from hostagent.config import AgentConfig, make_agent
from native.base.declarations import combined
from native.base.errors import BadInput
from native.base.units import DURATION
from native.binding.capture import ETHERNET, PCAP_ERA, Capture, write_header
from native.binding.node import NEVER, Link, Stats
from native.binding.packet import MAX_FRAME, Pool
from testbed.capture.shaper import Shaper, drive
from testbed.capture.survey import Host, Survey

MAX_HOSTS = 4096
MAX_BUFFERS = 2**16
# A stand-in is a packet that the driver makes up for one that is missing from the capture.
MAX_STAND_INS = 10**7  # and this many more for each packet that was captured:
STAND_INS_PER_PACKET = 100
# What is kept of a frame that will not be written: its headers, and all of an agent's message.
_UNWRITTEN_SNAP = 288
_STRIPING = (
    "stripe needs an agent at the receiver, and a recording has none. So a flow is striped from "
    "its first ACK on, as if such an agent had answered, and its source ports are drawn at random. "
    "This shows what the policy sends, not what it would gain; use `flowgap run` for that"
)


@dataclass(frozen=True)
class Shaped:
    """What the agents did, by their hosts' addresses. Times are nanoseconds."""

    agents: dict[str, Stats]
    cuts: list[Cut]
    flowlets_before: int
    flowlets: int
    warnings: list[str]
    counters: dict[str, int]  # the policy's own

    def summary(self) -> dict[str, Any]:
        return {
            "flowlets_before": self.flowlets_before,
            "flowlets": self.flowlets,
            "counters": self.counters,
            **agent_summary([vars(stats) for stats in self.agents.values()]),
        }


def agent_summary(agents: list[dict[str, int]]) -> dict[str, Any]:
    """Several agents' statistics as one. The mean delay is over all data packets."""
    counts = ("data_packets", "gaps_injected", "gaps_given_up", "gaps_masked", "packets_delayed")
    total = {name: sum(stats[name] for stats in agents) for name in counts}
    delay = {
        "mean": sum(stats["delay_total"] for stats in agents) / max(total["data_packets"], 1),
        "max": max((stats["delay_max"] for stats in agents), default=0),
    }
    return total | {"added_delay_us": {name: value / 1000 for name, value in delay.items()}}


def cut_report(cut: Cut) -> dict[str, Any]:
    named = {"src": cut.src, "dst": cut.dst, "qp": cut.qp, "psn": cut.psn}
    return named | {"gap_us": cut.gap / 1000, "delay_us": cut.delay / 1000}


def learn_thresholds(capture: Capture, survey: Survey, config: AgentConfig) -> dict[str, int]:
    """Each host's HF2T threshold, from its gaps. Empty if the settings give one or need none."""
    if not config.learns_threshold:
        return {}
    pool = _pool(survey, snap=_UNWRITTEN_SNAP)
    watching = config.model_copy(update={"policy": "off"})
    agents = {host.address: _agent(host, watching, pool) for host in _senders(survey)}
    drive(capture, [Shaper(pool, agents, survey, list_cuts=False)])
    percent = config.parameter("percentile")
    # With no gaps, or with timestamps so coarse that most gaps are 0, a host has no threshold.
    found = {address: agent.gap_percentile(percent) for address, agent in agents.items()}
    return {address: threshold for address, threshold in found.items() if threshold}


def shape(
    capture: Capture,
    survey: Survey,
    config: AgentConfig,
    output: BinaryIO | None = None,
    rate: int | None = None,
    seed: int = 0,
    train: bool = False,
) -> Shaped:
    """`survey` is the capture's, at the same timeout. `output` gets a pcap file.

    Each host's link runs at `rate`, or else at the highest rate that the host was seen to reach,
    which slows only a backlog. To `train` is to learn T from the first gaps, not from all.
    """
    if survey.timeout != config.timeout:
        raise ValueError("the survey is for another timeout")
    thresholds = {} if train else learn_thresholds(capture, survey, config)
    trial = Trial(survey, config, thresholds, output, rate, seed)
    drive(capture, [trial.shaper])
    return trial.shaped()


class Trial:
    """The agents for one setting. The arguments are as for `shape`."""

    def __init__(
        self,
        survey: Survey,
        config: AgentConfig,
        thresholds: Mapping[str, int],
        output: BinaryIO | None = None,
        rate: int | None = None,
        seed: int = 0,
        list_cuts: bool = True,
    ) -> None:
        self.config, self._survey, self._writes = config, survey, output is not None
        pool = _pool(survey, MAX_FRAME if output else _UNWRITTEN_SNAP)
        self._agents: dict[str, Agent] = {}
        for index, host in enumerate(_senders(survey)):
            learned = thresholds.get(host.address)
            own = config.model_copy(update={"threshold": learned}) if learned else config
            self._agents[host.address] = agent = _agent(host, own, pool, seed + index)
            agent.set_link(FABRIC, Link(rate or _link_rate(host)))

        # An ERF record has a time of its own, which would contradict the new one.
        self._mixed = survey.contents.mixed_links or survey.contents.has_erf
        if output:
            write_header(output, ETHERNET if self._mixed else survey.contents.link_type)
        self.shaper = Shaper(pool, self._agents, survey, output, not self._mixed, list_cuts)

    def shaped(self) -> Shaped:
        """Call it once the capture has been driven through `shaper`."""
        survey, config, agents = self._survey, self.config, self._agents
        driven = self.shaper.result()
        drops = sum(sum(agent.counters().drops.values()) for agent in agents.values())
        stalls = sum(flow.stall_flowlets for flow in survey.flows)
        furthest = DURATION.approximate(driven.furthest_back)
        warnings = {
            f"{stalls:,} of the flowlets follow a sender's wait for an ACK timeout or after an RNR "
            "NAK, and are no use for balancing; `flowgap analyze` says more": stalls,
            f"{driven.backward:,} timestamps are out of order, and were moved up by at most "
            f"{furthest}; sort with `reordercap`": driven.backward,
            f"{driven.unheld:,} RoCEv2 packets were not shaped: they are larger than a jumbo "
            "frame, or every buffer was in use": driven.unheld,
            f"{drops:,} packets were dropped, as the link is far too slow; raise its rate": drops,
            f"it {'has ERF records' if survey.contents.has_erf else 'mixes link types'}, so all "
            "packets were written as Ethernet frames": self._mixed and self._writes,
            "a pcap file's clock wraps in 2106, so later packets were written 136 years earlier": (
                self._writes and survey.totals.latest >= PCAP_ERA
            ),
        }
        return Shaped(
            agents={address: agent.stats() for address, agent in agents.items()},
            cuts=driven.cuts,
            flowlets_before=sum(flow.flowlets for flow in survey.flows),
            flowlets=driven.flowlets,
            warnings=[f"{survey.name}: {text}" for text, applies in warnings.items() if applies]
            + ([_STRIPING] if config.algorithm.stripes else open_loop_warnings(config)),
            counters=combined(
                config.algorithm.counters, [at.algorithm_counters() for at in agents.values()]
            ),
        )


def open_loop_warnings(config: AgentConfig) -> list[str]:
    if not config.algorithm.closed_loop:
        return []
    return [
        f"{config.policy} waits for ACKs, but recorded ACKs do not react when it delays packets. "
        "This shows where it might pause a flow, not what it would gain; use `flowgap run` for that"
    ]


def _senders(survey: Survey) -> list[Host]:
    hosts = [host for host in survey.hosts if host.flows]
    if len(hosts) > MAX_HOSTS:
        raise BadInput(
            f"{survey.name}: {len(hosts):,} hosts send data, over the limit of {MAX_HOSTS:,}; "
            "keep some of them with `tcpdump -r`"
        )
    return hosts


def _pool(survey: Survey, snap: int) -> Pool:
    """A pool sized to the capture, but never so small that an agent reacts to its filling up."""
    missing = survey.uncaptured_packets + survey.unexplained_packets
    if missing > MAX_STAND_INS + STAND_INS_PER_PACKET * survey.contents.packets:
        raise BadInput(
            f"{survey.name}: lacks {missing:,} packets and has only {survey.contents.packets:,}, "
            "too few to show what an agent would do; capture again without sampling"
        )
    return Pool(min(MAX_BUFFERS, 4 * (survey.contents.packets + missing) + 16), snap=snap)


def _agent(host: Host, config: AgentConfig, pool: Pool, seed: int = 0) -> Agent:
    # Its tables also hold the QPs that only send ACKs, and the source ports that flows move to.
    sized = config.model_copy(update={"max_flows": 4 * host.flows + 1024})
    return make_agent(sized, pool, seed, keep=NEVER)  # so that every gap counts, however long


def _link_rate(host: Host) -> int:
    """A rate just above the host's peak, or 0, which sets no limit, if the peak is not known."""
    return 0 if host.peak_rate in (0, math.inf) else math.ceil(host.peak_rate) + 1
