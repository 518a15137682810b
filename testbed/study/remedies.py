"""What an operator can change, and what each change needs."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import product

from hostagent.config import PIN, default_repath
from native.base.errors import BadInput, blaming
from native.base.units import DURATION, counted
from native.binding import algorithms
from testbed.run.ideal import IdlePaths
from testbed.scenario.agent import cables_named
from testbed.scenario.scenario import Scenario
from testbed.scenario.shorthands import expanded, option_keys
from testbed.study.comparison import OFF
from testbed.study.host_order import hosts_by_leaf
from testbed.study.pinning import even_qps, weak_uplinks

MODES = ("ecmp", "letflow", "quality")  # the balancers that commercial switches offer
QPS = (1, 2, 4, 8, 16)
# What a change can require, as bits in rising order of effort. Their sum ranks a change, since each
# outweighs all the lower ones together.
NCCL, ORDER, PINNING, SWITCH, AGENT = 1, 2, 4, 8, 16
NEEDS = {
    NCCL: "NCCL variable",
    ORDER: "host order",
    PINNING: "flowgap pin",
    SWITCH: "switch setting",
    AGENT: "agents in the cable",
}

Options = dict[str, str]  # as the command line names them


@dataclass(frozen=True)
class Setting:
    balancer: str
    timeout: int
    policy: str = OFF
    qps: int | None = None  # of every job; None leaves each its own
    split: bool = False  # every job splits its data over its QPs; False leaves each as it is
    avoid: tuple[str, ...] = ()  # what pinning leaves out
    by_leaf: bool = False  # every job's hosts are sorted by their leaves

    @property
    def has_agent(self) -> bool:
        return self.policy not in (OFF, PIN)

    @property
    def variables(self) -> list[str]:
        """NCCL's, as assignments."""
        qps = [f"NCCL_IB_QPS_PER_CONNECTION={self.qps}"] if self.qps else []
        return qps + ["NCCL_IB_SPLIT_DATA_ON_QPS=1"] * self.split

    @property
    def switching(self) -> str:
        """Such as "letflow, 16us timeout"."""
        return self.balancer + f", {DURATION.format(self.timeout)} timeout" * self.flowlets

    @property
    def avoided(self) -> str:
        """Short enough for a table."""
        first, *others = self.avoid or [""]
        return first + f" and {len(others):,} more" * bool(others)

    @property
    def flowlets(self) -> bool:
        return algorithms.find("balancer", self.balancer).per_flowlet


class Remedies:
    """The settings to try on a scenario. An empty list stands for the usual values."""

    def __init__(
        self,
        scenario: Scenario,
        policies: Sequence[str] = (),
        timeouts: Sequence[int] = (),
        modes: Sequence[str] = (),
        qps: Sequence[int] = (),
    ) -> None:
        self.scenario, self._timeouts = scenario, timeouts
        self.present = Setting(scenario.switch.balancer, scenario.switch.timeout)
        with blaming("--policy"):
            policies = [algorithms.find("policy", name).name for name in policies]
        with blaming("--mode"):
            modes = [algorithms.find("balancer", name).name for name in modes]
        self._policies = [at for at in policies or algorithms.names("policy") if at != OFF]
        if not self._policies:
            raise BadInput("there is no policy to try; name one, such as --policy drain")
        self._modes = list(dict.fromkeys([self.present.balancer, *(modes or MODES)]))
        self._own_qps = own = {job.qps for job in scenario.workload.all_jobs}
        self._can_split = not all(job.split_data for job in scenario.workload.all_jobs)
        if qps and not own:
            raise BadInput(f"--qps applies to [[workload.jobs]], and {scenario.name} has none")
        self._asked_qps = qps
        self._host_lists = hosts_by_leaf(scenario)
        self._qps = [at for at in qps or QPS if own and own != {at}]

    def single(self) -> list[Setting]:
        """The fabric as it stands with the agent off, and then one change at a time.

        Pinning comes with the QPs that suit it, which are seldom the best without it.
        """
        present = self.present
        found = [present]
        for mode in self._modes:
            switch = replace(present, balancer=mode)
            times = self._timeouts_of(switch) if switch.flowlets else [present.timeout]
            found += [replace(switch, timeout=at) for at in times]
        found += [replace(present, qps=at) for at in self._qps]
        if self._can_split and self._own_qps != {1}:
            found.append(replace(present, split=True))
        if self._host_lists:
            found.append(replace(present, by_leaf=True))
        found += self._pinned()
        found += [
            replace(present, policy=policy, timeout=timeout)
            for policy, timeout in product(self._policies, self._timeouts_of(present))
            if policy != PIN
        ]
        return list(dict.fromkeys(found))

    def combined(self, ranked: Sequence[Setting]) -> Iterator[Setting]:
        """The best of each kind of single change, in pairs. `ranked` begins with the best."""
        qps = next((at.qps for at in ranked if at.qps and at.policy == OFF), None)
        policy = next((at.policy for at in ranked if at.has_agent), None)
        in_place = [at for at in ranked if not at.by_leaf]
        switches = [at for at in in_place if at.policy == OFF and not at.variables]
        # Sorted hosts leave fewer flows on the spines, and those can still collide.
        for policy_too in (OFF, PIN) if self._host_lists else ():
            for best in [at for at in in_place if at.policy == policy_too][:1]:
                yield replace(best, by_leaf=True)
        if qps:
            yield replace(switches[0], qps=qps)
            yield self._split_over(self.present, qps)
        if qps and policy:
            yield replace(next(at for at in ranked if at.policy == policy), qps=qps)
        # A flowlet mode that gains nothing by itself may be what an agent's gaps need.
        for mode in self._modes if policy else ():
            for best in [at for at in switches if at.balancer == mode][:1]:
                yield replace(best, policy=policy or OFF)

    def needs(self, setting: Setting) -> dict[int, str]:
        present, found = self.present, {}
        equipped, hosts = len(self.scenario.agent_hosts), len(self.scenario.network.hosts)
        some = "" if equipped == hosts else f" on {equipped:,} of {hosts:,} hosts"
        if setting.variables:
            found[NCCL] = ", ".join(setting.variables)
        if setting.by_leaf:
            found[ORDER] = "the hosts sorted by leaf"
        if setting.policy == PIN:
            found[PINNING] = f"flowgap pin{some}"
        if setting.balancer != present.balancer or (
            setting.flowlets and setting.timeout != present.timeout
        ):
            found[SWITCH] = "a switch setting"
        if setting.has_agent:
            found[AGENT] = f"agents{some}" if some else "an agent on each host"
        return found

    def lines(self, setting: Setting) -> list[str]:
        """What to put in a job's shell script. A setting that needs agents has more to it."""
        needs, lines = self.needs(setting), []
        if SWITCH in needs:
            lines.append(f"# First set the switches' load balancing to {setting.switching}.")
        for hosts in self._host_lists if setting.by_leaf else ():
            lines += ["# Give the job its hosts in this order:", f"#   {hosts}"]
        lines += [f"export {variable}" for variable in setting.variables]
        if setting.avoid:
            network = self.scenario.described_network
            cables = (at for entry in setting.avoid for at in cables_named(entry, network))
            lines += [
                "# ADDRESSES are the IP addresses at both ends of each link below, with commas",
                "# between them. Or shut the links down, and leave out --avoid.",
                *(f"#   {' to '.join(network.ends_of(cable))}" for cable in dict.fromkeys(cables)),
            ]
        if PINNING in needs:
            avoid = "--avoid ADDRESSES " * bool(setting.avoid)
            lines.append(f"flowgap pin {avoid}-- COMMAND  # COMMAND is your program, on every host")
        return lines

    def effort(self, setting: Setting) -> int:
        return sum(self.needs(setting))

    def options(self, setting: Setting) -> Options:
        options = {"policy": setting.policy, "timeout": DURATION.format(setting.timeout)}
        same_mode = setting.balancer == self.present.balancer
        # It is always named, since a daemon that is given these options cannot see the balancer.
        if setting.has_agent:
            kept = same_mode and setting.flowlets
            options["repath"] = (
                self.scenario.agent.repath if kept else default_repath(setting.flowlets)
            )
        if not same_mode:
            options["balancer"] = setting.balancer
        if setting.qps:
            options["qps"] = str(setting.qps)
        if setting.split:  # every option here has a value, which --split-data has not
            options["set"] = f"{option_keys('split_data')[0]}=true"
        if setting.by_leaf:
            options["host-order"] = "leaf"
        if setting.avoid:
            options["avoid"] = ",".join(setting.avoid)
        return options

    def name(self, setting: Setting) -> str:
        name = setting.policy + f" at {DURATION.format(setting.timeout)}" * (setting.policy != PIN)
        if setting.balancer != self.present.balancer:
            name += f" on {setting.balancer}"
        if setting.qps:
            name += f" with {counted(setting.qps, 'QP')}"
        name += ", split" * setting.split + ", hosts sorted by leaf" * setting.by_leaf
        return name + f", avoiding {setting.avoided}" * bool(setting.avoid)

    def applied(self, setting: Setting) -> Scenario:
        changes: dict[str, object] = dict(self.options(setting))
        if setting.qps:
            changes["qps"] = setting.qps
        if changes.pop("set", None):
            changes["split_data"] = True
        return self.scenario.changed(expanded(changes))

    def _pinned(self) -> Iterator[Setting]:
        """Pinning alone and with a QP on each path, and both again without the weak uplinks."""
        if PIN not in self._policies or "ecmp" not in self._modes:
            return
        given = self.scenario.agent.avoid
        for avoid in [given] if given else dict.fromkeys([(), weak_uplinks(self.scenario.network)]):
            alone = replace(self.present, balancer="ecmp", policy=PIN, avoid=avoid)
            scenario = self.applied(alone)
            if scenario.pins and (even := even_qps(scenario)):
                yield alone
                for qps in (self._asked_qps or even) if self._own_qps else ():
                    yield self._split_over(alone, qps)

    def _split_over(self, setting: Setting, qps: int) -> Setting:
        """With each slice on that many QPs at once. It names only what the jobs lack."""
        changed = None if self._own_qps == {qps} else qps
        return replace(setting, qps=changed, split=self._can_split and qps > 1)

    def _timeouts_of(self, switch: Setting) -> Sequence[int]:
        own = self.present.timeout
        if self._timeouts or not switch.flowlets:
            return self._timeouts or [own]
        if self.present.flowlets:
            return [max(own // 4, 1), own, 4 * own]
        # The switches have no flowlet timeout yet. One below the fabric's RTT would reorder packets
        # on most moves, so start at the next power of two above it, in microseconds.
        rtt = IdlePaths(self.scenario.network, self.scenario.endpoint.mtu).longest_rtt
        least = 1000 << int(rtt / 1000).bit_length()
        return [least, 4 * least, 16 * least]
