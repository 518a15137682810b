"""A scenario: the network, its settings and its traffic, from a built-in name or a TOML file."""

from collections.abc import Iterable, Mapping
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Self

from pydantic import Field, StrictInt, StrictStr, model_validator

from hostagent.config import PIN, AgentConfig
from hostagent.removed_parameters import without_removed
from native.base.declarations import Algorithm
from native.base.errors import BadInput, blaming, suggestion
from native.base.files import at_home
from native.base.guard import note_input
from native.base.overrides import overridden
from native.base.settings import Duration, Settings, read_toml, validate
from native.binding.algorithms import of_kind
from softswitch.config import SwitchConfig
from testbed.scenario.agent import Deployment
from testbed.scenario.defaults import with_defaults, without_defaults
from testbed.scenario.endpoint import EndpointConfig
from testbed.scenario.events import Event
from testbed.scenario.training import for_training_too
from testbed.scenario.unused_keys import (
    is_resolved,
    keys_in,
    refuse_unused,
    unused_among,
    warn_of_unused,
)
from testbed.topology.config import TopologyConfig
from testbed.topology.network import BIG_SWITCH, Host, Topology
from testbed.workload.config import WorkloadConfig
from testbed.workload.iteration import described

if TYPE_CHECKING:
    from testbed.workload.flows import Flows
    from testbed.workload.schedule import Schedule

FORMAT = 1
BUILT_INS = Path(__file__).with_name("built_in")
FILE_KEYS = (("topology", "file"), ("workload", "file"), ("workload", "cdf"))


class Scenario(Settings):
    format: int = FORMAT
    """The version of the file format."""
    name: str = "scenario"
    """The name that results show. The default for a file is the file's name."""
    seed: Annotated[int, Field(ge=0, lt=2**63, strict=True)] = 1
    """The seed of all random choices, such as the workload, the source ports and the switches'
    hashes."""
    seeds: Annotated[int, Field(ge=1, strict=True)] | None = None
    """The number of seeds that `compare` runs, unless you give `--seeds`."""
    time_limit: Annotated[Duration, Field(gt=0)] | None = None
    """The simulated time at which the run ends, even if some flows have not finished."""
    topology: TopologyConfig = Field(default_factory=TopologyConfig)
    """The network."""
    agent: Deployment = Field(default_factory=Deployment)
    """The settings of each host's agent."""
    switch: SwitchConfig = Field(default_factory=SwitchConfig)
    """The settings of every switch."""
    endpoint: EndpointConfig = Field(default_factory=EndpointConfig)
    """The settings of each host's NIC."""
    workload: WorkloadConfig = Field(default_factory=WorkloadConfig)
    """The traffic."""
    events: tuple[Event, ...] = ()
    """Changes that happen during the run, such as a link that fails."""
    trace: tuple[StrictInt | StrictStr, ...] = ()
    """The flows whose rates are recorded for a report. An entry is a flow's row in the result
    (`17`), a group (`"backup"`), a source host (`"h0"`) or both ends (`"h0:h6"`). At most 16 flows
    are kept, and the slowest are preferred. By default all flows are recorded if there are at most
    16, and otherwise four of the slowest."""

    def __repr__(self) -> str:
        chosen = ", ".join(f"{at.kind} {at.name}" for at in self.algorithms)
        return f"<Scenario {self.name!r}, {len(self.network.hosts):,} hosts, {chosen}>"

    __str__ = __repr__

    @model_validator(mode="after")
    def _check_network_and_events(self) -> Self:
        with blaming("topology"):
            network = self.network
        self._check_bonds()
        with blaming("agent.hosts"):
            self.agent.chosen(network, self.seed)
        with blaming("agent.avoid"):
            self.agent.avoided(self.described_network)
        groups = [group.name for group in self.workload.groups]
        for index, event in enumerate(self.events):
            with blaming(f"events[{index}]"):
                if event.link:
                    self.described_network.between(*event.link)
                elif event.group not in groups:
                    remedy = suggestion(str(event.group), groups) if groups else "list it"
                    raise BadInput(f"there is no group '{event.group}' in the workload; {remedy}")
        for index, job in enumerate(self.workload.jobs):
            with blaming(f"workload.jobs[{index}]"):
                job.ranks(network)
        if training := self.workload.training:
            with blaming("workload.training"):
                hosts = len(training.ranks(network))
                if not self.workload.file:
                    described(training, hosts)
        with blaming("trace"):
            for name in self.trace:
                if isinstance(name, str) and name not in (
                    at.name for at in self.workload.all_groups
                ):
                    self.traced_ends(name)
        return self

    def _check_bonds(self) -> None:
        switch, bonded = self.switch, self.network.bonded
        setting = "switch.recovery: lightning" if switch.recovery == "lightning" else None
        if switch.algorithm.leaf_to_leaf:
            setting = f"switch.balancer: {switch.balancer}"
        if bonded and setting:
            raise BadInput(
                f"{setting} needs all of a host's traffic, both ways, on one link, and "
                f"{bonded[0].name} has two links; choose another value for this key"
            )

    def traced_ends(self, name: str) -> list[Host]:
        """The source, and perhaps the destination, that an entry of `trace` names."""
        return [self.network.host(end) for end in name.split(":", 1)]

    @cached_property
    def described_network(self) -> Topology:
        """The network without regard to `topology.one_switch`. Events and flows name its parts."""
        return self.topology.build()

    @cached_property
    def network(self) -> Topology:
        described = self.described_network
        return described.on_one_switch() if self.topology.one_switch else described

    def stored_network(self) -> dict[str, Any]:
        """What a result keeps of a topology file, so that it can run again when that is gone.

        A graph has no ids, so it cannot stand in for a file by whose ids a flow file names hosts.
        """
        network = self.described_network
        own_ids = self.workload.file and network.host_ids[-1] >= len(network.hosts)
        return network.as_graph() if self.topology.file and not own_ids else {}

    def on_one_switch(self) -> "Scenario":
        """The ideal to judge a fabric by: the same hosts and traffic, with no path to choose."""
        return self.changed({"topology.one_switch": True, "agent.policy": "off"})

    @property
    def events_in_force(self) -> list[Event]:
        """With `topology.one_switch`, a link's event applies only to an unbonded host's link.

        A link's ends have the network's own names, however the user wrote them.
        """
        spelt = self.described_network.names.spelt
        events = [
            event.model_copy(update={"link": event.link and tuple(map(spelt, event.link))})
            for event in self.events
        ]
        if not self.topology.one_switch:
            return events
        hosts = {host.name for host in self.described_network.hosts if not host.bonded}
        return [
            event.model_copy(update={"link": (*own, BIG_SWITCH)}) if own else event
            for event in events
            if (own := hosts.intersection(event.link or ())) or not event.link
        ]

    @cached_property
    def agent_hosts(self) -> frozenset[str]:
        """The names of the hosts that have an agent."""
        return self.agent.chosen(self.network, self.seed)

    @property
    def ports_choose_paths(self) -> bool:
        """Whether a QP's source port decides its path, so that it can be pinned."""
        return self.switch.balancer == "ecmp" and not self.switch.hashes_qp

    @property
    def pins(self) -> bool:
        """Whether the hosts of `agent_hosts` pin their QPs. In the control they do not."""
        return self.agent.policy == PIN and self.agent.repath != "none" and self.ports_choose_paths

    def agent_of(self, host: Host) -> AgentConfig:
        """A host without an agent has one that is off, so that the wires are the same."""
        if host.name in self.agent_hosts:
            return self.agent
        return self.agent.model_copy(update={"policy": "off", "resequence": False})

    def agent_seed(self, host: Host, link: int = 0) -> int:
        return self.seed * len(self.network.hosts) % 2**63 + host.index + (link << 62)

    def flows(self) -> "Flows":
        return self.schedule().flows

    def schedule(self) -> "Schedule":
        # numpy is slow to import, and a lab needs none.
        from testbed.workload.generators import make_schedule

        with blaming(f"{self.name}: workload"):
            schedule = make_schedule(self.workload, self.described_network, self.seed)
            if not len(schedule.flows):
                raise BadInput(
                    "there are no flows; list some in workload.flows, give --flows FILE, or set "
                    "workload.kind (for poisson, with a higher load or a longer duration)"
                )
        return schedule

    @cached_property
    def backlogged(self) -> bool:
        """Whether some flow goes on until `workload.duration`."""
        from testbed.workload.flows import BACKLOGGED

        if not (file := self.workload.file):
            return any(flow.backlogged for flow in self.workload.flows)
        # A pipe can be read only once, and the run needs it.
        return file.is_file() and bool((self.flows()["messages"] == BACKLOGGED).any())

    @property
    def files(self) -> list[Path]:
        """The other files that it reads."""
        return [path for table, key in FILE_KEYS if (path := getattr(getattr(self, table), key))]

    @property
    def algorithms(self) -> list[Algorithm]:
        return [table.algorithm for table in (self.agent, self.switch, self.endpoint)]

    @property
    def plugins(self) -> list[Algorithm]:
        """The plug-ins that it chooses or has settings for."""
        tables = self.agent, self.switch, self.endpoint
        return [
            algorithm
            for table in tables
            for algorithm in of_kind(table.kind)
            if algorithm.sha256
            and (algorithm is table.algorithm or algorithm.name in (table.model_extra or ()))
        ]

    def resolved(self) -> dict[str, Any]:
        """Every setting, in the form that `scenario_from` reads back."""
        return self.model_dump(mode="json")

    @cached_property
    def given(self) -> Mapping[str, Any]:
        """The keys that the user gave, in a file and in changes. `resolve` records them."""
        return self.model_dump(mode="json", exclude_unset=True)

    def changed(self, overrides: Mapping[str, Any], shared: bool = False) -> "Scenario":
        """The same as if these overrides had been given when it was loaded."""
        return resolve(self.given, self.name, overrides, shared)


def built_ins() -> dict[str, Path]:
    return {path.stem: path for path in sorted(BUILT_INS.glob("*.toml"))}


def scenario_path(name: str | Path, also_known: Iterable[str] = ()) -> Path:
    """A built-in's name wins over a file's. Write ./name for the file.

    `also_known` has other names that the caller takes, to suggest for one that is misspelt.
    """
    known = built_ins()
    if isinstance(name, str) and name in known:
        return known[name]
    path = Path(name)
    if not path.exists() and str(name) == path.stem:
        if isinstance(name, str) and name.lower() in known:
            return known[name.lower()]
        remedy = suggestion(path.stem, [*known, *also_known])
        raise BadInput(f"'{name}' is neither a file nor a built-in scenario; {remedy}")
    return path


def load_scenario(
    name: str | Path, overrides: Mapping[str, Any] | None = None, shared: bool = False
) -> Scenario:
    """`overrides` maps keys such as "agent.policy" to values as a user would write them.

    A path in the file is relative to the file, and one in `overrides` to the working directory.
    """
    path = scenario_path(name)
    table = {"name": path.stem} | read_toml(path)
    typed = not is_resolved(table)  # a resolved scenario has every key, whether it is used or not
    table = without_removed(table, str(name) if typed else None)
    _anchor_paths(table, path.parent)
    scenario = scenario_from(table, str(name), overrides, shared)
    unused = unused_among(keys_in(table), scenario) if typed else {}
    if unused and overrides:
        # An option may replace a file's keys, so name only those that the file alone ignores.
        suspects, unused = unused, {}
        with suppress(BadInput):
            unused = unused_among(suspects, resolve(table, str(name)))
    for key, reason in unused.items():
        warn_of_unused(str(name), key, reason)
    return scenario


def changed_table(table: Mapping[str, Any], overrides: Mapping[str, Any]) -> dict[str, Any]:
    """A copy with the overrides applied, and with its paths made absolute."""
    changed = overridden(table, for_training_too(table, overrides))
    _anchor_paths(changed, Path.cwd())
    return changed


def scenario_from(
    table: Mapping[str, Any],
    source: str,
    overrides: Mapping[str, Any] | None = None,
    shared: bool = False,
) -> Scenario:
    """From a table that a user wrote, or from the resolved one that a result holds."""
    if is_resolved(table):
        table = overridden(without_defaults(without_removed(table)), {})
        _keep_single_links(table["topology"])
        if "workload.file" not in (overrides or ()):
            _keep_picoseconds(table["workload"])
    return resolve(table, source, overrides, shared)


def resolve(
    table: Mapping[str, Any],
    source: str,
    overrides: Mapping[str, Any] | None = None,
    shared: bool = False,
) -> Scenario:
    """Applies the overrides to the given keys, fills in the defaults, and checks the result.

    `shared` overrides serve other scenarios too, so some may have no effect on this one.
    """
    given = changed_table(table, overrides or {})
    if given.get("format", FORMAT) != FORMAT:
        raise BadInput(
            f"{source}: format: this flowgap reads format {FORMAT}, not {given['format']!r}; "
            f"upgrade flowgap, or write format = {FORMAT}"
        )
    blamed = f"{source} with its options" if overrides else source
    scenario = validate(Scenario, with_defaults(given), blamed)
    vars(scenario)["given"] = given  # the model is frozen, and this is no setting
    for path in scenario.files:  # they are read later, and perhaps by another process
        note_input(path)
    if overrides and not shared:
        with blaming(source):
            refuse_unused([(overrides, scenario)])
    return scenario


def _keep_single_links(topology: dict[str, Any]) -> None:
    """A run that was saved before there were `planes` ignored `dual_homed` on rails."""
    if "planes" not in topology and topology["kind"] == "rails":
        topology["dual_homed"] = False


def _keep_picoseconds(workload: dict[str, Any]) -> None:
    """A run that was saved before there was a `start_unit` read a matrix in picoseconds."""
    if str(workload.get("file")).lower().endswith(".cm"):
        workload.setdefault("start_unit", "ps")


def _anchor_paths(scenario: dict[str, Any], folder: Path) -> None:
    for name, key in FILE_KEYS:
        table = scenario.get(name)
        if isinstance(table, dict) and isinstance(table.get(key), str | Path):
            table[key] = str((folder / at_home(table[key])).absolute())
