"""The [workload] table of a scenario."""

from collections import Counter
from collections.abc import Collection
from graphlib import CycleError, TopologicalSorter
from itertools import chain, count
from pathlib import Path
from typing import Annotated, Any, Self

from pydantic import AfterValidator, Field, StrictBool, model_validator

from native.base.errors import BadInput, known_name, suggestion
from native.base.settings import Duration, Settings, Size, one_of
from native.base.units import DURATION
from testbed.topology.config import Count
from testbed.workload.job_config import MAX_JOBS, JobConfig, NcclConfig
from testbed.workload.training_config import TrainingConfig

_KIND_KEYS: dict[str, set[str]] = {
    "flows": set(),
    "poisson": {"distribution", "cdf", "load", "duration"},
    "incast": {"size", "senders"},
    "permutation": {"size"},
    "allreduce": {"size"},
    "alltoall": {"size"},
}
_LONGEST = DURATION.parse(DURATION.limit)
DISTRIBUTIONS = ("websearch", "hadoop", "storage")
OPERATIONS = ("write", "send", "read")
START_UNITS = {"s": 1e9, "ms": 1e6, "us": 1e3, "ns": 1.0, "ps": 1e-3}  # in nanoseconds
MAX_TURNS = 16
MAX_GROUPS = 1024
MAX_FLOW_SIZE = 2**31  # InfiniBand's limit for one message

FlowSize = Annotated[Size, Field(ge=1, le=MAX_FLOW_SIZE)]
Weight = Annotated[int, Field(ge=1, le=10_000, strict=True)]


def _check_operations(given: Any) -> Any:
    listed = isinstance(given, list | tuple)
    if listed and not 1 <= len(given) <= MAX_TURNS:
        raise BadInput(f"list 1 to {MAX_TURNS} operations")
    names = tuple(known_name(str(name), OPERATIONS) for name in (given if listed else [given]))
    return names if listed else names[0]


# One name, or several that a flow's messages take in turn.
Operations = Annotated[Any, AfterValidator(_check_operations)]


def name_of_rest(kind: str, taken: Collection[str]) -> str:
    """The name of the group for flows that name none. A suffix avoids a user's group names."""
    name = "other" if kind == "flows" else kind
    return next(at for at in chain([name], (f"{name}_{n}" for n in count(2))) if at not in taken)


class GroupConfig(Settings):
    """Flows that are reported apart, and that the `palos` scheduler serves as one tenant."""

    name: Annotated[str, Field(min_length=1, max_length=64)]
    """The group's name. The flows that name no group form one more group, which is named after
    `workload.kind`, or `other`."""
    weight: Weight = 1
    """The group's share of a host's link under the scheduler `palos`, relative to the other
    groups."""


class FlowConfig(Settings):
    src: str
    """The host that posts the messages (the requester). The data of a READ travels from `dst` to
    `src`."""
    dst: str
    """The host at the other end (the responder)."""
    size: FlowSize
    """The size of each message."""
    operation: Operations | None = None
    """The RDMA operation of this flow. The default is `workload.operation`."""
    start: Duration = 0
    """The time at which the first message is posted."""
    qps: Count = 1
    """The number of identical flows to make, each on its own QP."""
    messages: Annotated[Count, Field(le=2**30)] = 1
    """The number of messages. The sender keeps about 1 MiB of them posted, and at least two."""
    interval: Duration = 0
    """The time from posting one message to posting the next."""
    backlogged: StrictBool = False
    """Whether the flow keeps sending messages until `workload.duration`."""
    group: str | None = None
    """The name of the flow's group in `workload.groups`."""
    weight: Weight = 1
    """The flow's share under the scheduler `palos`, relative to the other QPs of its group."""
    latency_sensitive: StrictBool = False
    """Whether the scheduler `palos` serves this flow first. Under any scheduler, the result then
    gives the latency of the flow's messages in its group's figures."""
    name: Annotated[str, Field(min_length=1, max_length=64)] | None = None
    """A name by which other flows can refer to this one in `after`."""
    after: tuple[str, ...] = ()
    """The names of the flows that must end before this one starts. It cannot be combined with
    `backlogged` or `interval`."""
    compute: Duration = 0
    """An extra wait between the end of the flows in `after` and the start of this one."""


class WorkloadConfig(Settings):
    kind: Annotated[str, one_of(tuple(_KIND_KEYS))] = "flows"
    """The traffic pattern to generate. With `flows` nothing is generated, and only the flows and
    jobs that you list are run."""
    file: Path | None = None
    """A file of flows: CSV, or a flow file of HPCC, conweave-ns3, ns3-rdma or htsim. It replaces
    `kind`, `flows` and `groups`. A workload file of SimAI or AICB also replaces the model in
    `training`."""
    start_unit: Annotated[str, one_of(tuple(START_UNITS))] | None = None
    """The unit of the start times in `file`, if its header gives none. The default is seconds, or
    picoseconds in a file of htsim."""
    size_unit: FlowSize | None = None
    """The unit of the sizes in `file` or `cdf`, such as `"1460B"` if they count packets. The
    default is the unit in the file's header, or else one byte."""
    distribution: Annotated[str, one_of(DISTRIBUTIONS)] = "websearch"
    """The distribution of flow sizes for the kind `poisson`. `websearch` was published with DCTCP
    (SIGCOMM 2010), `hadoop` with Facebook's traffic study (SIGCOMM 2015) and `storage` with HPCC
    (SIGCOMM 2019)."""
    cdf: Path | None = None
    """A file with your own distribution of flow sizes, in place of `distribution`."""
    load: Annotated[float, Field(gt=0, le=1)] = 0.5
    """For the kind `poisson`: the payload that each host offers, as a fraction of its link's
    rate."""
    duration: Annotated[Duration, Field(gt=0)] = 10**7
    """The time during which Poisson flows start and backlogged flows keep sending."""
    size: FlowSize = 10**6
    """The size of each flow for the kinds `incast`, `permutation` and `alltoall`. For `allreduce`,
    the size of the data that is reduced."""
    operation: Operations = "write"
    """The RDMA operation: `write`, `send` or `read`. With a list of up to 16 operations, a flow's
    messages use them in turn."""
    senders: Count | None = None
    """The number of senders in an incast. By default every host except the receiver sends one
    flow."""
    flows: tuple[FlowConfig, ...] = ()
    """Flows that you list one by one. They run in addition to those that `kind` generates."""
    groups: Annotated[tuple[GroupConfig, ...], Field(max_length=MAX_GROUPS - 1)] = ()
    """Groups of flows. A result gives separate figures for each group, and the scheduler `palos`
    treats each as one tenant."""
    jobs: Annotated[tuple[JobConfig, ...], Field(max_length=MAX_JOBS)] = ()
    """Collectives that make the traffic that NCCL would. They run in addition to all other
    traffic."""
    training: TrainingConfig | None = None
    """A training job with tensor, pipeline, data and expert parallelism. It runs in addition to all
    other traffic."""

    @model_validator(mode="after")
    def _check_flows(self) -> Self:
        names = [group.name for group in self.groups]
        for key in "groups", "jobs", "flows":
            counts = Counter(each.name for each in getattr(self, key) if each.name)
            if twice := next((name for name, times in counts.items() if times > 1), None):
                raise BadInput(f"{key}: '{twice}' is listed twice; give each its own name")
        for index, flow in enumerate(self.flows):
            if flow.group is not None and flow.group not in names:
                remedy = suggestion(flow.group, names) if names else "list it in workload.groups"
                raise BadInput(f"flows[{index}]: there is no group '{flow.group}'; {remedy}")
            if flow.src == flow.dst:
                raise BadInput(f"flows[{index}]: src and dst are both {flow.src}; name two hosts")
            if flow.backlogged and flow.messages > 1:
                raise BadInput(f"flows[{index}]: give 'messages' or 'backlogged', not both")
            if flow.messages * flow.interval > _LONGEST:
                raise BadInput(f"flows[{index}]: lasts over {DURATION.limit}; shorten 'interval'")
            if flow.backlogged and flow.start >= self.duration:
                raise BadInput(
                    f"flows[{index}]: a backlogged flow must start before workload.duration ends; "
                    "lengthen workload.duration"
                )
        return self

    @model_validator(mode="after")
    def _check_order(self) -> Self:
        named = {flow.name: flow for flow in self.flows if flow.name}
        for index, flow in enumerate(self.flows):
            if flow.after and (flow.backlogged or flow.interval):
                raise BadInput(
                    f"flows[{index}]: 'after' cannot be combined with 'backlogged' or 'interval'"
                )
            if flow.compute and not flow.after:
                raise BadInput(
                    f"flows[{index}]: 'compute' is a wait that needs 'after'; "
                    "to delay this flow, use 'start'"
                )
            for name in flow.after:
                if name not in named:
                    remedy = suggestion(name, named) if named else "give one that 'name'"
                    raise BadInput(f"flows[{index}]: there is no flow '{name}'; {remedy}")
                if named[name].backlogged:
                    raise BadInput(
                        f"flows[{index}]: waits for '{name}', which is backlogged and has no end; "
                        "give that flow 'messages' instead"
                    )
        try:
            TopologicalSorter({name: flow.after for name, flow in named.items()}).prepare()
        except CycleError as error:
            circle = ", ".join(error.args[1][1:][:10])
            raise BadInput(f"flows: these wait for each other: {circle}; drop an 'after'") from None
        return self

    @property
    def unused_keys(self) -> set[str]:
        """The keys that this kind ignores, though backlogged flows do read `duration`."""
        keys = set().union(*_KIND_KEYS.values())
        if self.file:
            return keys | {"kind", "flows", "groups"}
        return keys - _KIND_KEYS[self.kind]

    @property
    def all_jobs(self) -> tuple[NcclConfig, ...]:
        """The training job comes last."""
        return (*self.jobs, self.training) if self.training else self.jobs

    @property
    def all_groups(self) -> tuple[GroupConfig, ...]:
        """Indexed by a flow's group. The last is for the flows that name none."""
        rest = name_of_rest(self.kind, [group.name for group in self.groups])
        return (*self.groups, GroupConfig(name=rest))

    def group_index(self, name: str | None) -> int:
        names = [group.name for group in self.groups]
        return len(names) if name is None else names.index(name)
