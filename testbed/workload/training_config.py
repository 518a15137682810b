"""The [workload.training] table of a scenario."""

from typing import Annotated

from pydantic import Field, StrictBool

from native.base.settings import Duration, Size
from testbed.topology.config import Count
from testbed.topology.network import MAX_HOSTS
from testbed.workload.job_config import NcclConfig

MAX_COLLECTIVE_BYTES = 2**40

Degree = Annotated[Count, Field(le=MAX_HOSTS)]
Bytes = Annotated[Size, Field(le=MAX_COLLECTIVE_BYTES)]


class TrainingConfig(NcclConfig):
    scale: Annotated[float, Field(gt=0, le=1)] = 1.0
    """A factor for all sizes and compute times, so that you can try a large job quickly."""
    tp: Degree = 1
    """The number of GPUs in a tensor-parallel group. They are consecutive in `hosts`."""
    pp: Degree = 1
    """The number of pipeline stages."""
    dp: Degree | None = None
    """The number of data-parallel replicas. The default is as many as fit on `hosts`."""
    ep: Degree = 1
    """The number of replicas that share one set of experts. It must divide `dp`."""
    layers: Annotated[Count, Field(le=10**4)] = 1
    """The number of layers in each pipeline stage."""
    microbatches: Annotated[Count, Field(le=10**4)] = 1
    """The number of microbatches that each replica processes in one iteration."""
    forward: Duration = 0
    """The compute time of one layer's forward pass, for one microbatch."""
    backward: Duration | None = None
    """The compute time of one layer's backward pass, for one microbatch. The default is twice
    `forward`."""
    tp_bytes: Bytes | None = None
    """The size of each tensor-parallel all-reduce. A layer has two of them in each pass."""
    ep_bytes: Bytes | None = None
    """The size of each all-to-all among the experts. A layer has two of them in each pass."""
    pp_bytes: Bytes | None = None
    """The bytes that a GPU sends to the next stage for each microbatch. It gets as many back in the
    backward pass."""
    dp_bytes: Bytes | None = None
    """The size of one GPU's gradients, which the replicas all-reduce once in each iteration."""
    expert_dp_bytes: Bytes = 0
    """The size of the gradients of one GPU's experts. The `dp`/`ep` replicas that have those
    experts all-reduce them."""
    dp_overlap: StrictBool = False
    """Whether gradients are reduced layer by layer during the last backward pass, instead of after
    it."""


# The keys that describe the model and its parallelism. A workload file of SimAI replaces them.
MODEL_KEYS = TrainingConfig.model_fields.keys() - NcclConfig.model_fields.keys() - {"scale"}
