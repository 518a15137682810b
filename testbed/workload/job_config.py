"""An entry of [[workload.jobs]]."""

from collections.abc import Mapping
from typing import Annotated, Any, Self

from pydantic import Field, StrictBool, model_validator

from native.base.errors import BadInput
from native.base.settings import Duration, Settings, Size, matching, one_of
from native.base.units import DURATION
from testbed.topology.config import Count
from testbed.topology.network import Topology

# By collective: how many times (n - 1)/n of its size each of n ranks sends. Else it sends it all.
PASSES = {"allreduce": 2, "allgather": 1, "reducescatter": 1, "alltoall": 1, "sendrecv": None}
MAX_JOB_SIZE = 64 * 2**30
MAX_JOBS = 1024
MAX_QPS = 128  # of a connection, as in NCCL
_JOB_NAME = matching(
    "[A-Za-z0-9][A-Za-z0-9_-]{0,63}",
    "use up to 64 ASCII letters, digits, '-' and '_', and begin with a letter or a digit",
)


class NcclConfig(Settings):
    """What a job of one collective and a training job have in common."""

    hosts: tuple[str, ...] | None = None
    """The job's hosts, in the order of their ranks. An entry is a host, a server, a range or a
    pattern, such as `"h3"`, `"h0-h7"`, `"gpu-[00-07]"` or `"gpu-1*"`. The default is all hosts.
    Jobs may share hosts."""
    host_order: Annotated[str, one_of(("given", "leaf"))] = "given"
    """With `given`, the ranks follow the order of `hosts`. With `leaf`, the servers are first
    sorted by their leaves, so that a ring crosses the spines less often."""
    channels: Annotated[Count, Field(le=64)] = 2
    """The number of connections from a NIC to each of its peers. They share the data equally."""
    qps: Annotated[Count, Field(le=MAX_QPS)] = 1
    """The number of QPs in each connection, like `NCCL_IB_QPS_PER_CONNECTION`."""
    split_data: StrictBool = False
    """Whether each slice of data is split over all QPs of its connection, like
    `NCCL_IB_SPLIT_DATA_ON_QPS=1`. Otherwise the slices use the QPs in turn."""
    iterations: Annotated[Count, Field(le=10**6)] = 1
    """The number of times that the job repeats its work."""
    start: Duration = 0
    """The time at which the first iteration begins."""
    skew: Duration = 0
    """The most by which a rank starts late. Each rank gets a random delay between 0 and this, and
    begins every iteration that much late. The wait for the last rank counts in the job's time."""
    pxn: StrictBool = True
    """Whether data for another rail moves to that rail inside the sender's server (NCCL's PXN).
    `false` is like `NCCL_PXN_DISABLE=1`."""

    def ranks(self, network: Topology) -> list[int]:
        """The index of each rank's host."""
        ranks = dict.fromkeys(range(len(network.hosts)) if self.hosts is None else ())
        for entry in self.hosts or ():
            for index in network.names.hosts(entry):
                if index in ranks:
                    name = network.hosts[index].name
                    raise BadInput(f"hosts: {name} is listed twice; a host is one rank of a job")
                ranks[index] = None
        if len({network.server_of[rank] for rank in ranks}) < 2:
            wanted = "GPUs of two servers" if network.servers.gpus > 1 else "two hosts"
            raise BadInput(f"hosts: nothing would cross the network; list at least {wanted}")
        if self.host_order == "given":
            return list(ranks)
        # A server's GPUs stay together, and in their order.
        servers: dict[int, list[int]] = {}
        for rank in ranks:
            servers.setdefault(network.server_of[rank], []).append(rank)
        place = {leaf: number for number, leaf in enumerate(network.leaves)}
        by_leaf = sorted(servers.values(), key=lambda own: place[network.hosts[own[0]].leaf])
        return [rank for own in by_leaf for rank in own]


class JobConfig(NcclConfig):
    name: Annotated[str, _JOB_NAME] = "allreduce"
    """The job's name, made of letters, digits, `-` and `_`. The default is the name of the
    collective."""
    collective: Annotated[str, one_of(tuple(PASSES))] = "allreduce"
    """The collective operation that the ranks repeat."""
    size: Annotated[Size, Field(ge=1, le=MAX_JOB_SIZE)] = 32 * 2**20
    """The size of the collective, as in the size column of nccl-tests."""
    warmup: Count | None = None
    """The number of iterations at the start that are left out of the job's time and bandwidths."""
    compute: Duration = 0
    """The time for which a rank computes, and sends nothing, between two iterations."""

    @model_validator(mode="before")
    @classmethod
    def _name_after_collective(cls, table: Any) -> Any:
        name = isinstance(table, Mapping) and str(table.get("collective")).lower()
        return {"name": name, **table} if name in PASSES else table

    @model_validator(mode="after")
    def _check_length(self) -> Self:
        limit = DURATION.parse(DURATION.limit)
        if (self.iterations - 1) * self.compute > limit:
            raise BadInput(f"computes for over {DURATION.limit}; lower 'iterations' or 'compute'")
        if self.iterations * self.skew > limit:
            raise BadInput(f"waits for over {DURATION.limit}; lower 'iterations' or 'skew'")
        if self.warmup and self.warmup >= self.iterations:
            raise BadInput("'warmup' leaves no iteration to time; raise 'iterations'")
        return self

    def bus_factor(self, ranks: int) -> float:
        """nccl-tests' ratio of bus bandwidth to algorithm bandwidth."""
        passes = PASSES[self.collective]
        return passes * (ranks - 1) / ranks if passes else 1.0
