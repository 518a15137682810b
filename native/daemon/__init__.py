"""What the agent's and the switch's daemons share: threads, ports, control and metrics."""

from native.base.moved import former_module

__getattr__ = former_module(__name__)
