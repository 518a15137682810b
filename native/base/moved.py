"""Keeps the import paths of earlier releases working, with a DeprecationWarning."""

import sys
import warnings
from collections.abc import Callable
from functools import wraps
from importlib import import_module
from importlib.machinery import ModuleSpec
from importlib.util import find_spec
from pkgutil import resolve_name
from types import ModuleType
from typing import Any, ParamSpec, TypeVar

_P = ParamSpec("_P")
_T = TypeVar("_T")

MOVED = {
    "hostagent.analysis": "hostagent.capture.analysis",
    "hostagent.cli": "flowgap.cli",
    "hostagent.cli.agent": "flowgap.cli.agent",
    "hostagent.cli.analyze": "flowgap.cli.analyze",
    "hostagent.cli.arguments": "flowgap.cli.capture_options",
    "hostagent.cli.shape": "flowgap.cli.shape",
    "hostagent.cli.tables": "flowgap.cli.agent_tables",
    "hostagent.gap_plot": "hostagent.capture.gap_plot",
    "hostagent.shaping": "hostagent.capture.shaping",
    "hostagent.tradeoff": "hostagent.capture.tradeoff",
    "native.agent": "native.binding.agent",
    "native.binding": "native.binding.extension",
    "native.build": "native.binding.build",
    "native.capture": "native.binding.capture",
    "native.connections": "native.binding.connections",
    "native.console": "native.base.console",
    "native.control": "native.daemon.control",
    "native.daemon": "native.daemon.daemon",
    "native.daemon_config": "native.daemon.config",
    "native.daemon_options": "flowgap.cli.daemon_options",
    "native.daemon_report": "native.daemon.report",
    "native.dpdk_port": "native.binding.dpdk_port",
    "native.endpoint": "native.binding.endpoint",
    "native.errors": "native.base.errors",
    "native.feeder": "native.binding.feeder",
    "native.files": "native.base.files",
    "native.histogram": "native.binding.histogram",
    "native.icrc": "native.binding.icrc",
    "native.interfaces": "native.base.interfaces",
    "native.loop": "native.binding.loop",
    "native.metrics": "native.daemon.metrics",
    "native.node": "native.binding.node",
    "native.overrides": "native.base.overrides",
    "native.packet": "native.binding.packet",
    "native.port": "native.binding.port",
    "native.ports": "native.daemon.ports",
    "native.scapy_port": "native.binding.scapy_port",
    "native.service": "native.daemon.service",
    "native.settings": "native.base.settings",
    "native.shaper": "native.binding.shaper",
    "native.simulator": "native.binding.simulator",
    "native.survey": "native.binding.survey",
    "native.switch": "native.binding.switch",
    "native.traffic": "native.binding.traffic",
    "native.units": "native.base.units",
    "native.worker": "native.daemon.worker",
    "native.xdp_port": "native.binding.xdp_port",
    "softswitch.cli": "flowgap.cli",
    "softswitch.cli.switch": "flowgap.cli.switch",
    "testbed.bench.stand": "testbed.bench.harness",
    "testbed.cli": "flowgap.cli",
    "testbed.cli.bench": "flowgap.cli.bench",
    "testbed.cli.compare": "flowgap.cli.compare",
    "testbed.cli.control": "flowgap.cli.control",
    "testbed.cli.demo": "flowgap.cli.demo",
    "testbed.cli.doctor": "flowgap.cli.doctor",
    "testbed.cli.lab": "flowgap.cli.lab",
    "testbed.cli.options": "flowgap.cli.options",
    "testbed.cli.perf": "flowgap.cli.perf",
    "testbed.cli.replay": "flowgap.cli.replay",
    "testbed.cli.report": "flowgap.cli.report",
    "testbed.cli.run": "flowgap.cli.run",
    "testbed.cli.sweep": "flowgap.cli.sweep",
    "testbed.cli.tune": "flowgap.cli.tune",
    "testbed.cli.vm": "flowgap.cli.vm",
    "testbed.columns": "native.base.columns",
    "testbed.demo": "testbed.study.demo",
    "testbed.display": "testbed.run.display",
    "testbed.distributions": "testbed.workload.distributions",
    "testbed.endpoint_config": "testbed.scenario.endpoint",
    "testbed.events": "testbed.scenario.events",
    "testbed.fabric": "testbed.run.fabric",
    "testbed.flow_file": "testbed.workload.file",
    "testbed.flows": "testbed.workload.flows",
    "testbed.ideal": "testbed.run.ideal",
    "testbed.lab.site": "testbed.lab.sandbox",
    "testbed.results": "testbed.run.results",
    "testbed.runner": "testbed.run.runner",
    "testbed.scenario": "testbed.scenario.scenario",
    "testbed.summary": "testbed.run.summary",
    "testbed.topology": "testbed.topology.network",
    "testbed.topology_config": "testbed.topology.config",
    "testbed.topology_file": "testbed.topology.file",
    "testbed.traces": "testbed.run.traces",
    "testbed.traffic": "testbed.run.traffic",
    "testbed.workload_config": "testbed.workload.config",
    "testbed.workloads": "testbed.workload.generators",
    "testbed.vm.packages": "testbed.lab.packages",
    # Names that did not go with their module, or that changed.
    "testbed.bench.stand:Stand": "testbed.bench.harness:Harness",
    "testbed.bench.stand:new_stand": "testbed.bench.harness:new_harness",
    "testbed.bench.stand:new_stands": "testbed.bench.harness:new_harnesses",
    "testbed.cli.options:expanded": "testbed.scenario.shorthands:expanded",
    "testbed.lab.site:Site": "testbed.lab.sandbox:Sandbox",
    "testbed.lab.site:new_site": "testbed.lab.sandbox:new_sandbox",
}


def formerly(**renamed: str) -> Callable[[Callable[_P, _T]], Callable[_P, _T]]:
    """Lets a function take a parameter by its old name too, given as old="new"."""

    def decorate(function: Callable[_P, _T]) -> Callable[_P, _T]:
        @wraps(function)
        def call(*arguments: Any, **named: Any) -> _T:
            return function(*arguments, **{renamed.get(key, key): at for key, at in named.items()})

        vars(call)["renamed"] = renamed
        return call

    return decorate


def _follow(old: str) -> ModuleType:
    """The module that an old path leads to, with its old names."""
    # Python skips importlib's frames, so this blames the user's line.
    warnings.warn(f"{old} is now {MOVED[old]}", DeprecationWarning, stacklevel=3)
    module = import_module(MOVED[old])
    for path, target in MOVED.items():
        if path.startswith(f"{old}:"):
            setattr(module, path.partition(":")[2], resolve_name(target))
    return module


class Importer:
    """Comes first on sys.meta_path. An old path gives the new module itself, not a copy."""

    def find_spec(self, name: str, *_: object) -> ModuleSpec | None:
        return ModuleSpec(name, self) if name in MOVED and not _is_package_now(name) else None  # type: ignore[arg-type]

    def create_module(self, spec: ModuleSpec) -> None:
        return None

    def exec_module(self, module: ModuleType) -> None:
        sys.modules[module.__name__] = _follow(module.__name__)


def _is_package_now(name: str) -> bool:
    return MOVED[name].startswith(f"{name}.")


def former_module(package: str) -> Callable[[str], object]:
    """The `__getattr__` of a package that has the name of a module which moved into it."""

    def find(name: str) -> object:
        # Tools probe for dunder names, and `from package import module` asks here first.
        if name.startswith("_") or find_spec(f"{package}.{name}"):
            raise AttributeError(f"module '{package}' has no attribute '{name}'")
        return getattr(_follow(package), name)

    return find
